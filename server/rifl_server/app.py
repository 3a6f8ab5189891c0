"""The application: its routes, and what they share."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI

from rifl.console.rate_limit import RateLimiter
from rifl_server.background import Background
from rifl_server.console.app import mount_console
from rifl_server.service import inbox, uploads
from rifl_server.settings import ServerSettings
from rifl_server.store.database import Database
from rifl_server.tls import Tls
from rifl_server.web import problems, public, sites, users
from rifl_server.web.batching import Batcher
from rifl_server.web.long_poll import LongPolls
from rifl_server.web.metrics import Metrics
from rifl_server.web.middleware import RequestMiddleware


def create_app(
    db: Database, settings: ServerSettings, url: str, tls: Tls | None, is_crowded: Callable[[], bool]
) -> FastAPI:
    """While `is_crowded`, no connection is kept and no poll waits, so that sites take turns."""
    long_polls = LongPolls()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        background = Background(db, settings, lambda moved: loop.call_soon_threadsafe(long_polls.wake, moved))
        background.start()
        if tls:
            background.repeat(tls.renew, 1)
        yield
        await asyncio.to_thread(background.stop)

    app = FastAPI(
        title="RIFL coordinator",
        version=version("federated-rifl"),
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    state = app.state
    state.database, state.settings, state.url, state.long_polls = db, settings, url, long_polls
    state.uploads = Batcher(partial(uploads.receive, db))
    state.inboxes = Batcher(partial(inbox.collect, db))
    state.requests = RateLimiter(settings.requests_per_minute)
    state.failures = RateLimiter(settings.failures_per_minute)
    state.is_crowded, state.last_ready = is_crowded, None
    state.metrics = Metrics(db, long_polls)

    app.add_middleware(
        RequestMiddleware, metrics=state.metrics, failures=state.failures, is_crowded=is_crowded
    )
    problems.install(app)
    for router in (sites.router, users.analysts, users.operators, public.router):
        app.include_router(router, responses=problems.DOCUMENTED)
    mount_console(app)
    return app
