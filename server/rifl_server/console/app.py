"""Puts the console together, and sets the headers of all that it sends."""

from collections.abc import Awaitable, Callable
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from rifl.errors import InputError, RefusedError, UnreachableError
from rifl_server.console import consortium, planning, results, sessions, studies
from rifl_server.console.pages import ROOT, redirect, render, status_of

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def mount_console(app: FastAPI) -> None:
    console = FastAPI(openapi_url=None, redirect_slashes=False)
    console.state = app.state
    console.middleware("http")(_with_headers)
    for part in (sessions, studies, planning, results, consortium):
        console.include_router(part.router)
    if app.state.settings.oidc_issuer:
        from rifl_server.console import single_sign_on  # it brings Authlib

        single_sign_on.install(console, app.state.settings)
    console.mount("/static/report", StaticFiles(packages=[("rifl.report", "static")]))
    console.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    console.add_exception_handler(sessions.SignedOutError, _ask_to_sign_in)
    for error in (RefusedError, InputError, UnreachableError, RequestValidationError, HTTPException):
        console.add_exception_handler(error, _explain)
    for path in ("/", ROOT):
        app.add_api_route(path, lambda: RedirectResponse(f"{ROOT}/"), include_in_schema=False)
    app.mount(ROOT, console)


async def _with_headers(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await respond(request)
    response.headers.update(HEADERS)
    return response


def _ask_to_sign_in(request: Request, _: Exception) -> Response:
    wanted = request.url.path.removeprefix(ROOT) if request.method == "GET" else "/"
    return redirect("/sign-in" if wanted == "/" else f"/sign-in?{urlencode({'then': wanted})}")


def _explain(request: Request, error: Exception) -> Response:
    match error:
        case RefusedError() | InputError():
            status, cause = status_of(error), str(error)
        case UnreachableError():  # its message names the database, so only the log gets it
            request.state.cause = str(error)
            status, cause = 503, "The coordinator's database is not available. Try again."
        case HTTPException() if error.status_code not in (404, 405):
            status, cause = error.status_code, error.detail
        case _:
            status, cause = 404, "There is no such page. Check the address."
    return render(request, "error.html", status, error=cause)
