"""Pages for people and their tokens."""

import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from rifl.errors import InputError, RefusedError
from rifl.wire.api import Id, TokenInfo, TokenRequest
from rifl_server.console.forms import entries
from rifl_server.console.forms.parts import Field, choice
from rifl_server.console.forms.reading import Reading
from rifl_server.console.forms.spellings import CHECK, LIST
from rifl_server.console.pages import Paged, PageNumber, Search, redirect, render
from rifl_server.console.sessions import SignedIn, Submitted
from rifl_server.service import access, credentials, names
from rifl_server.web.routing import Db

Order = Literal["name", "expiry", "newest"]

_ORDERS: dict[Order, Callable[[TokenInfo], Any]] = {
    "name": lambda token: names.in_order(token.name),
    "expiry": lambda token: token.expires_at,
    "newest": lambda token: -token.created_at.timestamp(),
}
_TOKEN = [
    Field("name", "Name", hint="Studies and the audit log carry it"),
    choice("role", "Role", "Analyst", {"Reader": "reader", "Operator": "operator"}),
    choice("valid_for", "Valid for", "90 days", {"1 day": "1d", "30 days": "30d", "A year": "365d"}),
    Field("studies", "Only these studies", LIST, "Their ids; by default all"),
    Field("answers", "As a reader, may see hospitals' own answers", CHECK),
]

router = APIRouter(prefix="/people")


@router.get("")
def list_people(
    request: Request,
    db: Db,
    _: SignedIn,
    search: Search = "",
    state: Search = "active",
    holding: Search = "",
    order: Order = "name",
    page: PageNumber = 1,
) -> Response:
    return _people_page(request, db, {}, {}, search=search, state=state, role=holding, order=order, page=page)


@router.post("")
def create_token(request: Request, db: Db, session: SignedIn, form: Submitted) -> Response:
    session.actor.require("operator")
    reading = Reading(_TOKEN, entries.sent(_TOKEN, form)[0])
    if asked := reading.as_a(TokenRequest):
        try:
            made = credentials.create_token(db, session.actor, session.secret, form.get("once", ""), asked)
        except InputError as error:
            reading.faults["studies"] = str(error)
        else:
            return redirect(f"/people/{made}")
    return _people_page(request, db, form, reading.faults)


@router.get("/{token_id}")
def show_token(request: Request, db: Db, session: SignedIn, token_id: Id) -> Response:
    token, others = _with_its_holders_others(db, session.actor, token_id)
    profile = credentials.profile(db, session.actor, session.secret, token_id)
    context = {"token": token, "others": others, "profile": profile, "once": secrets.token_hex(8)}
    return render(request, "token.html", state_of=_state, **context)


@router.get("/{token_id}/profile.json")
def download_profile(db: Db, session: SignedIn, token_id: Id) -> Response:
    if (profile := credentials.profile(db, session.actor, session.secret, token_id)) is None:
        raise RefusedError("Only the session that made a token can see it. Make another.", 404)
    headers = {"content-disposition": 'attachment; filename="profile.json"'}
    return Response(profile.to_bytes(), 200, headers, "application/json")


@router.post("/{token_id}/revoke")
def revoke_token(db: Db, session: SignedIn, form: Submitted, token_id: Id) -> Response:
    token, others = _with_its_holders_others(db, session.actor, token_id)
    for one in (token, *(others if "all" in form else ())):
        access.revoke_token(db, session.actor, one.id)
    return redirect(f"/people/{token_id}")


def _state(token: TokenInfo) -> str:
    return "revoked" if token.revoked_at else "active" if token.expires_at > datetime.now(UTC) else "expired"


def _with_its_holders_others(db: Db, actor: access.Actor, token_id: str) -> tuple[TokenInfo, list[TokenInfo]]:
    """Those that are active."""
    tokens = {token.id: token for token in access.list_tokens(db, actor)}
    if (token := tokens.pop(token_id, None)) is None:
        raise RefusedError("No token has this id. The People page lists them.", 404)
    return token, [one for one in tokens.values() if one.name == token.name and _state(one) == "active"]


def _people_page(
    request: Request,
    db: Db,
    form: Mapping[str, str],
    faults: Mapping[str, str],
    *,
    search: str = "",
    state: str = "active",
    role: str = "",
    order: Order = "name",
    page: int = 1,
) -> Response:
    sought = names.plain(search)
    shown = [
        token
        for token in access.list_tokens(db, request.state.session.actor)
        if state in ("any", _state(token)) and role in ("", token.role)
        if not sought or sought in names.plain(token.name) or search.strip() == token.id
    ]
    return render(
        request,
        "people.html",
        422 if faults else 200,
        tokens=Paged.of(sorted(shown, key=_ORDERS[order]), page),
        state_of=_state,
        parts=_TOKEN,
        given=entries.sent(_TOKEN, form)[0],
        faults=faults,
        once=secrets.token_hex(8),
    )
