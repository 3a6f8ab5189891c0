"""Signing in and out, and changing a password."""

import secrets
import threading
import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from rifl.console import guards
from rifl.console.rate_limit import RateLimiter
from rifl.errors import InputError
from rifl_agent.console.pages import OwnSite, pages
from rifl_agent.storage.stewards import Steward, hashed

SESSION_SECONDS = 12 * 3600
TRIES_A_MINUTE, TRIES_IN_ALL = 5, 30  # that fail, for one name and for all names
_FIELD_BYTES, _FIELDS = 2**15, 5000  # a page of mappings has a field for each code

router = APIRouter()


@dataclass(frozen=True)
class Session:
    steward: Steward  # as they were at signing in, so that a new password or their removal ends it
    site: str
    form_token: str
    ends: float


class Sessions:
    """In memory: a restart signs everyone out."""

    def __init__(self) -> None:
        self.open: dict[str, Session] = {}
        self.failures, self.all_failures = RateLimiter(TRIES_A_MINUTE), RateLimiter(TRIES_IN_ALL)
        self.one_at_a_time = threading.Lock()


def _cookie(request: Request) -> str:
    """Cookies know nothing of ports, and one machine may serve several hospitals."""
    prefix = "__Host-" if _is_secure(request) else ""
    return f"{prefix}rifl-steward-{request.scope['server'][1]}"


def _is_secure(request: Request) -> bool:
    return str(request.app.state.address).startswith("https:")


def _session(request: Request, site: OwnSite) -> Session:
    session: Session | None = request.app.state.sessions.open.get(request.cookies.get(_cookie(request)))
    if (
        not session
        or time.time() > session.ends
        or site.store.stewards.named(session.steward.name) != session.steward
    ):
        raise guards.SignedOutError
    request.state.session = session
    return session


SignedIn = Annotated[Session, Depends(_session)]


async def _fields(request: Request, most: int = 5) -> dict[str, str]:
    origins = request.app.state.address, f"{request.url.scheme}://{request.url.netloc}"
    return await guards.form_fields(request, origins, most_bytes=_FIELD_BYTES, most_fields=most)


async def _credentials(request: Request) -> dict[str, str]:
    return await _fields(request)


async def _submitted(request: Request, session: SignedIn) -> dict[str, str]:
    fields = await _fields(request, _FIELDS)
    guards.require_form_token(fields, session.form_token)
    return fields


Submitted = Annotated[dict[str, str], Depends(_submitted)]


@router.get("/sign-in")
def sign_in_page(request: Request, site: OwnSite, then: str = "/") -> Response:
    try:
        _session(request, site)
    except guards.SignedOutError:
        return pages.render(request, "sign_in.html", then=then, name="", error=None)
    return pages.redirect(guards.own_page(then))


@router.post("/sign-in")
def sign_in(
    request: Request, site: OwnSite, form: Annotated[dict[str, str], Depends(_credentials)]
) -> Response:
    name, then = form.get("name", "").strip(), form.get("then", "/")
    if (steward := _checked(request, site, name, form.get("password", ""))) is None:
        cause = "The name or the password is wrong. Whoever runs the agent can give you a new password."
        return pages.render(request, "sign_in.html", 401, then=then, name=name, error=cause)
    return _started(request, site, steward, guards.own_page(then))


@router.post("/sign-out")
def sign_out(request: Request, _: Submitted) -> Response:
    request.app.state.sessions.open.pop(request.cookies[_cookie(request)], None)
    response = pages.redirect("/sign-in")
    response.delete_cookie(_cookie(request), secure=_is_secure(request))
    return response


@router.get("/password")
def password_page(request: Request, _: SignedIn, changed: bool = False) -> Response:
    return pages.render(request, "password.html", changed=changed, error=None)


@router.post("/password")
def change_password(request: Request, site: OwnSite, session: SignedIn, form: Submitted) -> Response:
    try:
        if _checked(request, site, session.steward.name, form.get("old", "")) is None:
            raise InputError("The current password is wrong. Type it again.")
        if form.get("new") != form.get("again"):
            raise InputError("The two new passwords differ. Type them again.")
        steward = session.steward._replace(password=hashed(form.get("new", "")))
    except InputError as error:
        return pages.render(request, "password.html", 422, changed=False, error=str(error))
    site.store.stewards.keep(steward)
    return _started(request, site, steward, "/password?changed=true")


def _checked(request: Request, site: OwnSite, name: str, password: str) -> Steward | None:
    sessions: Sessions = request.app.state.sessions
    with sessions.one_at_a_time:  # so that a burst of guesses is counted, and costs the memory of one
        sessions.failures.check(name.casefold())
        sessions.all_failures.check("")
        if (steward := site.store.stewards.signing_in(name, password)) is None:
            sessions.failures.count(name.casefold())
            sessions.all_failures.count("")
    return steward


def _started(request: Request, site: OwnSite, steward: Steward, then: str) -> Response:
    """It replaces any session that this browser had."""
    sessions: Sessions = request.app.state.sessions
    secret, now = secrets.token_urlsafe(32), time.time()
    for old, session in list(sessions.open.items()):
        if session.ends < now or old == request.cookies.get(_cookie(request)):
            sessions.open.pop(old, None)
    sessions.open[secret] = Session(
        steward, site.identity.site, guards.form_token(secret), now + SESSION_SECONDS
    )
    response = pages.redirect(then)
    # Lax, so that a link in an e-mail opens its page. Every change is a POST with the form's token.
    response.set_cookie(
        _cookie(request), secret, SESSION_SECONDS, secure=_is_secure(request), httponly=True, samesite="lax"
    )
    return response
