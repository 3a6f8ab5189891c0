"""Signing in, and the checks that stand before every page and form."""

import hmac
import re
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from rifl.console import rate_limit
from rifl.errors import InputError, RefusedError
from rifl.wire.api import Profile
from rifl_server.console.pages import redirect, render
from rifl_server.service import access
from rifl_server.service.access import Actor
from rifl_server.web import body_limits
from rifl_server.web.routing import Db

COOKIE = "__Host-rifl-session"  # the prefix stops other hosts and plain HTTP from setting it
_COOKIE_RULES: dict[str, Any] = {"secure": True, "httponly": True, "samesite": "strict"}
_OWN_PAGE = re.compile(r"(/[a-z0-9]+)+")
_SIGN_IN_BYTES = 2**15

router = APIRouter()


class SignedOutError(Exception):
    """The page needs a session."""


@dataclass(frozen=True)
class Session:
    actor: Actor
    form_token: str
    """Every form returns it. It follows from the session's secret, which no other site can read."""


def _session(request: Request, db: Db) -> Session:
    secret = request.cookies.get(COOKIE)
    if not secret or not (actor := access.signed_in(db, secret)):
        raise SignedOutError
    request.state.caller = actor.name
    request.app.state.requests.hit(actor.token_id)
    request.state.session = session = Session(actor, hmac.digest(secret.encode(), b"form", "sha256").hex())
    return session


SignedIn = Annotated[Session, Depends(_session)]


async def _fields(request: Request, most_bytes: int) -> dict[str, str]:
    """Browsers say where a request began; one that says nothing still needs the form's token."""
    source, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    ours = (None, request.app.state.url, f"https://{request.url.netloc}")
    if source not in ("same-origin", None) or (source is None and origin not in ours):
        raise RefusedError("This request came from another site. Open the console and do it there.", 403)
    form = await request.form(max_files=0, max_fields=10, max_part_size=most_bytes)
    return {name: value for name, value in form.items() if isinstance(value, str)}


async def _submitted(request: Request, session: SignedIn) -> dict[str, str]:
    fields = await _fields(request, body_limits.SMALL_BODY_BYTES)
    if not hmac.compare_digest(fields.pop("form_token", "").encode(), session.form_token.encode()):
        raise RefusedError("This form is from an earlier session. Reload the page and send it again.", 403)
    return fields


async def _credentials(request: Request) -> dict[str, str]:
    return await _fields(request, _SIGN_IN_BYTES)


Submitted = Annotated[dict[str, str], Depends(_submitted)]


@router.get("/sign-in")
def sign_in_page(request: Request, then: str = "/") -> Response:
    return _sign_in_page(request, then)


@router.post("/sign-in")
def sign_in(request: Request, db: Db, form: Annotated[dict[str, str], Depends(_credentials)]) -> Response:
    given, then = form.get("token", "").strip(), form.get("then", "/")
    try:
        token = Profile.parse(given, "The profile").token if given.startswith("{") else given
        secret = access.sign_in(db, token)
    except (RefusedError, InputError):
        request.app.state.failures.check(rate_limit.address(request.scope))
        cause = "This token is wrong, expired or revoked. Check it, or ask the operator for a new one."
        return _sign_in_page(request, then, cause)
    return with_cookie(redirect(own_page(then)), secret)


def own_page(path: str) -> str:
    return path if _OWN_PAGE.fullmatch(path) else "/"


def with_cookie(response: Response, secret: str) -> Response:
    response.set_cookie(COOKIE, secret, max_age=access.SESSION_SECONDS, **_COOKIE_RULES)
    return response


@router.post("/sign-out")
def sign_out(request: Request, db: Db, _: Submitted) -> Response:
    access.sign_out(db, request.cookies[COOKIE])
    response = redirect("/sign-in")
    response.delete_cookie(COOKIE, **_COOKIE_RULES)
    return response


def _sign_in_page(request: Request, then: str, error: str | None = None) -> Response:
    offered = request.app.state.settings.oidc_issuer is not None
    return render(
        request, "sign_in.html", 401 if error else 200, then=then, error=error, single_sign_on=offered
    )
