"""Signing in, and the checks that stand before every page and form."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from rifl.console import guards, rate_limit
from rifl.errors import InputError, RefusedError
from rifl.wire.api import Profile
from rifl_server.console.pages import redirect, render
from rifl_server.service import access
from rifl_server.service.access import Actor
from rifl_server.store.database import Database
from rifl_server.web import body_limits
from rifl_server.web.routing import Db

COOKIE = "__Host-rifl-session"  # the prefix stops other hosts and plain HTTP from setting it
# Lax, so that a link in an e-mail opens its page. Another site's forms still come without the cookie.
_COOKIE_RULES: dict[str, Any] = {"secure": True, "httponly": True, "samesite": "lax"}
_SIGN_IN_BYTES = 2**15
MOST_FIELDS = 10_000

router = APIRouter()


@dataclass(frozen=True)
class Session:
    actor: Actor
    secret: str = field(repr=False)

    @property
    def form_token(self) -> str:
        return guards.form_token(self.secret)


def _session(request: Request, db: Db) -> Session:
    secret = request.cookies.get(COOKIE)
    if not secret or not (actor := access.signed_in(db, secret)):
        raise guards.SignedOutError
    request.state.caller = actor.name
    request.app.state.requests.hit(actor.token_id)
    request.state.session = session = Session(actor, secret)
    return session


SignedIn = Annotated[Session, Depends(_session)]


def _origins(request: Request) -> tuple[str, str]:
    return request.app.state.url, f"https://{request.url.netloc}"


async def _unverified(request: Request, _: SignedIn) -> dict[str, str]:
    return await guards.form_fields(
        request, _origins(request), most_bytes=body_limits.SMALL_BODY_BYTES, most_fields=MOST_FIELDS
    )


Unverified = Annotated[dict[str, str], Depends(_unverified)]
"""A form whose token is yet to be checked. Until then it may only be shown again."""


async def _submitted(session: SignedIn, fields: Unverified) -> dict[str, str]:
    guards.require_form_token(fields, session.form_token)
    return fields


async def _credentials(request: Request) -> dict[str, str]:
    return await guards.form_fields(request, _origins(request), most_bytes=_SIGN_IN_BYTES)


Submitted = Annotated[dict[str, str], Depends(_submitted)]


@router.get("/sign-in")
def sign_in_page(request: Request, db: Db, then: str = "/") -> Response:
    if (secret := request.cookies.get(COOKIE)) and access.signed_in(db, secret):
        return redirect(guards.own_page(then))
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
    return enter(request, db, secret, then)


def enter(request: Request, db: Database, secret: str, then: str) -> Response:
    """A browser's earlier session ends, since it could no longer sign out of it."""
    if earlier := request.cookies.get(COOKIE):
        access.sign_out(db, earlier)
    response = redirect(guards.own_page(then))
    response.set_cookie(COOKIE, secret, max_age=access.SESSION_SECONDS, **_COOKIE_RULES)
    return response


@router.post("/sign-out")
def sign_out(db: Db, session: SignedIn, _: Submitted) -> Response:
    access.sign_out(db, session.secret)
    response = redirect("/sign-in")
    response.delete_cookie(COOKIE, **_COOKIE_RULES)
    return response


def _sign_in_page(request: Request, then: str, error: str | None = None) -> Response:
    offered = request.app.state.settings.oidc_issuer is not None
    return render(
        request, "sign_in.html", 401 if error else 200, then=then, error=error, single_sign_on=offered
    )
