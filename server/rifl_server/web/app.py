"""The application: its routes, and what they share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI

from rifl_server import console
from rifl_server.background import Background
from rifl_server.service import inbox, uploads
from rifl_server.settings import Settings
from rifl_server.store.database import Database
from rifl_server.tls import Tls
from rifl_server.web import people, problems, public, sites
from rifl_server.web.guards import Rate
from rifl_server.web.observing import Metrics, Observer
from rifl_server.web.waiting import Batches, Waiting


def create_app(db: Database, settings: Settings, url: str, tls: Tls | None = None) -> FastAPI:
    waiting = Waiting()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        background = Background(db, settings, lambda moved: loop.call_soon_threadsafe(waiting.wake, moved))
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
    state.database, state.url, state.waiting = db, url, waiting
    state.uploads = Batches(partial(uploads.receive, db))
    state.inboxes = Batches(partial(inbox.collect, db))
    state.requests, state.failures = Rate(settings.requests_per_minute), Rate(settings.failures_per_minute)
    state.metrics = Metrics(db, waiting)

    app.add_middleware(Observer, metrics=state.metrics, failures=state.failures)
    problems.install(app)
    for router in (sites.router, people.analysts, people.operators, public.router):
        app.include_router(router, responses=problems.DOCUMENTED)
    console.mount(app)
    return app
