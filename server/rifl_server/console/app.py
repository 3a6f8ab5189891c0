"""Puts the console together."""

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from rifl.console.guards import new_console
from rifl.errors import UnreachableError
from rifl_server.console import audit, drafting, people, planning, results, sessions, sites, studies
from rifl_server.console.pages import ROOT, pages, render

PARTS = (drafting, studies, planning, results, sites, people, audit)  # all of which need a session


def mount_console(app: FastAPI) -> None:
    console = new_console(pages)
    console.state = app.state
    for part in (sessions, *PARTS):
        console.include_router(part.router)
    if app.state.settings.oidc_issuer:
        from rifl_server.console import single_sign_on  # it brings Authlib

        single_sign_on.install(console, app.state.settings)
    console.add_exception_handler(UnreachableError, _without_database)
    for path in ("/", ROOT):
        app.add_api_route(path, lambda: RedirectResponse(f"{ROOT}/"), include_in_schema=False)
    app.mount(ROOT, console)


def _without_database(request: Request, error: Exception) -> Response:
    request.state.cause = str(error)  # it names the database, so only the log gets it
    return render(request, "error.html", 503, error="The coordinator's database is not available. Try again.")
