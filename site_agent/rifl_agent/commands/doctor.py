"""Checks a site's set-up in the order in which things go wrong."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from rifl.errors import InputError, RiflError
from rifl.text import listing
from rifl.wire import keys
from rifl_agent.storage.site import Site, is_private
from rifl_agent.sync import mail
from rifl_agent.sync.connection import Connection


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str


def examine(site: Site) -> Iterator[Finding]:
    checks: dict[str, Callable[[Site], str]] = {
        "settings": _settings,
        "folder": _folder,
        "data": _data,
        "ledger": lambda site: f"{site.verify_ledger()[0]} entries, unbroken",
        "key": _key,
        "connection": _connection,
    }
    with suppress(InputError):  # the first check reports it
        if site.config.mail:
            checks["mail"] = _mail
    return (_finding(name, partial(check, site)) for name, check in checks.items())


def _finding(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except RiflError as error:
        return Finding(name, False, str(error))
    except sqlite3.DatabaseError as error:
        return Finding(name, False, f"site.sqlite cannot be read: {error}. Restore it from a back-up.")


def _settings(site: Site) -> str:
    policy = site.config.policy
    permitted, answers = ", ".join(policy.analyses) or "nothing", "EXACT" if policy.exact else "protected"
    return f"permits {permitted}; {answers} answers; {len(policy.approve)} standing rule(s)"


def _folder(site: Site) -> str:
    for path in (site.folder, site.folder / "site.toml", site.folder / "site.sqlite"):
        if not is_private(path):
            raise InputError(f"Other users can open {path}. As its owner, run `chmod go= {path}`.")
    site.require_writable()
    return "only its owner can open it, and it can be written"


def _key(site: Site) -> str:
    site.noise_secret()
    return f'"{site.identity.site}" holds {site.key().public[:16]}'


def _data(site: Site) -> str:
    datasets = site.config.datasets
    for alias, source in datasets.items():
        if source.path and not (site.folder / source.path).is_file():
            raise InputError(f"There is no file {source.path}. Correct `path` in [datasets.{alias}].")
    return f"{', '.join(datasets) or 'no data set'} (try one with `rifl-agent fit STUDY`)"


def _connection(site: Site) -> str:
    with Connection(site) as connection:
        inbox = connection.poll(site.key())
        keys.follow(inbox.keys if inbox else (), site.identity.coordinator_keys[-1])
    return f"{connection.url} is the pinned coordinator, and accepts this site's signature and clock"


def _mail(site: Site) -> str:
    settings = site.config.mail
    assert settings
    if not (everyone := mail.recipients(site, settings)):
        raise InputError("Nobody would get it. Give a steward an --email, or list addresses in `to`.")
    with mail.connection(site, settings) as server:
        server.noop()
    return f"{settings.host} answers; news goes to {listing(sorted(everyone))}"
