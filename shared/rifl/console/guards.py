"""What stands before every page and form of a console."""

import hmac
import re
from collections.abc import Awaitable, Callable, Collection
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from rifl.console.pages import Pages, status_of
from rifl.errors import InputError, RefusedError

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
_OWN_PAGE = re.compile(r"(/[a-z0-9][a-z0-9.-]*)+(\?[!-~]*)?")


class SignedOutError(Exception):
    """The page needs a session."""


def new_console(pages: Pages) -> FastAPI:
    """With its headers, its styles and its pages for errors."""

    def ask_to_sign_in(request: Request, _: Exception) -> Response:
        wanted = request.url.path.removeprefix(pages.root) + (
            f"?{request.url.query}" if request.url.query else ""
        )
        if request.method != "GET" or wanted == "/":
            return pages.redirect("/sign-in")
        return pages.redirect(f"/sign-in?{urlencode({'then': wanted})}")

    def explain(request: Request, error: Exception) -> Response:
        match error:
            case RefusedError() | InputError():
                status, cause = status_of(error), str(error)
            case HTTPException() if error.status_code not in (404, 405):
                status, cause = error.status_code, error.detail
            case _:
                status, cause = 404, "There is no such page. Check the address."
        return pages.render(request, "error.html", status, error=cause)

    console = FastAPI(openapi_url=None, redirect_slashes=False)
    console.middleware("http")(_with_headers)
    console.mount("/static/report", StaticFiles(packages=[("rifl.report", "static")]))
    console.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    console.add_exception_handler(SignedOutError, ask_to_sign_in)
    for error in (RefusedError, InputError, RequestValidationError, HTTPException):
        console.add_exception_handler(error, explain)
    return console


def own_page(wanted: str) -> str:
    """Where to go after signing in. It is never another site."""
    return wanted if _OWN_PAGE.fullmatch(wanted) else "/"


def form_token(secret: str) -> str:
    """Every form returns it. It follows from the session's secret, which no other site can read."""
    return hmac.digest(secret.encode(), b"form", "sha256").hex()


async def form_fields(
    request: Request, origins: Collection[str], *, most_bytes: int, most_fields: int = 10
) -> dict[str, str]:
    """Browsers say where a request began; one that says nothing still needs the form's token."""
    source, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if source not in ("same-origin", None) or (source is None and origin not in (None, *origins)):
        raise RefusedError("This request came from another site. Open the console and do it there.", 403)
    form = await request.form(max_files=0, max_fields=most_fields, max_part_size=most_bytes)
    return {name: value for name, value in form.items() if isinstance(value, str)}


def require_form_token(fields: dict[str, str], expected: str) -> None:
    if not hmac.compare_digest(fields.pop("form_token", "").encode(), expected.encode()):
        raise RefusedError("This form is from an earlier session. Reload the page and send it again.", 403)


async def _with_headers(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await respond(request)
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    return response
