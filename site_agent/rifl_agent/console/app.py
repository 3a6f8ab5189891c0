"""Puts the console together, and serves it."""

import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI
from starlette.middleware.trustedhost import TrustedHostMiddleware

from rifl.cli.terminal import say
from rifl.console.guards import new_console
from rifl.errors import InputError
from rifl_agent.console import mappings, records, sessions, settings, studies
from rifl_agent.console.pages import pages
from rifl_agent.console.previews import Previews
from rifl_agent.storage.config import LOOPBACK, Config
from rifl_agent.storage.site import Site


def create(folder: Path) -> FastAPI:
    address, app = Config.read(folder).console.address, new_console(pages)
    app.state.folder, app.state.address = folder, address
    app.state.sessions, app.state.previews = sessions.Sessions(), Previews(folder)
    # Another site's page could otherwise reach this one by pointing its own name at this machine.
    hosts = [*LOOPBACK, urlsplit(address).hostname or ""]
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts, www_redirect=False)
    for part in (sessions, studies, mappings, records, settings):
        app.include_router(part.router)
    return app


def serve(folder: Path) -> None:
    with Site(folder) as site:
        own, name = site.config.console, site.identity.site
        if not site.store.stewards.all():
            raise InputError('Nobody could sign in. First run `rifl-agent steward add "THEIR NAME"`.')
    config = uvicorn.Config(
        create(folder),
        ssl_certfile=own.certificate and folder / own.certificate,
        ssl_keyfile=own.key and folder / own.key,
        log_level="warning",
        server_header=False,
        proxy_headers=False,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise InputError(
            f"Cannot use the console's `certificate` and `key`: {error}. Give both as PEM."
        ) from None
    try:
        listener = socket.create_server((own.host, own.port))
    except OSError as error:
        cause = f"Cannot listen on {own.host}:{own.port}: {error.strerror}"
        raise InputError(f"{cause}. Set another `port` under [console] in site.toml.") from None
    say(f"The console of {name} is at {own.address}")
    uvicorn.Server(config).run([listener])
