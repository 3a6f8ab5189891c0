"""Pages for the sites and their invitations."""

import secrets
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from rifl.errors import RefusedError
from rifl.schema import Name
from rifl.wire.api import Id, InvitationRequest, SiteName
from rifl_server.console.forms import entries
from rifl_server.console.forms.parts import Field, choice
from rifl_server.console.forms.reading import Reading
from rifl_server.console.forms.spellings import CHECK
from rifl_server.console.pages import Paged, PageNumber, Search, redirect, render
from rifl_server.console.sessions import SignedIn, Submitted
from rifl_server.service import credentials, following, membership, names, study_search
from rifl_server.service.following import SITE_STATES, Member
from rifl_server.web.routing import Db

Order = Literal["state", "name", "seen", "enrolled"]

_ORDERS: dict[Order, Callable[[Member], Any]] = {  # ties stay in the order of their names
    "state": lambda site: SITE_STATES.index(site.state),
    "name": lambda _: 0,
    "seen": lambda site: (not site.is_silent, site.is_silent and site.last_seen),
    "enrolled": lambda site: -site.enrolled_at.timestamp(),
}
_INVITATION = [
    Field("site", "Name"),
    choice("valid_for", "Valid for", "7 days", {"1 day": "1d", "30 days": "30d"}),
    Field("rekey", "Rekey: replace a lost key", CHECK),
]

router = APIRouter()


@router.get("/sites")
def list_sites(
    request: Request,
    db: Db,
    _: SignedIn,
    search: Search = "",
    state: Search = "",
    order: Order = "state",
    page: PageNumber = 1,
) -> Response:
    return _sites_page(request, db, search=search, state=state, order=order, page=page)


@router.post("/sites")
def invite(request: Request, db: Db, session: SignedIn, form: Submitted) -> Response:
    session.actor.require("operator")
    reading = Reading(_INVITATION, entries.sent(_INVITATION, form)[0])
    if asked := reading.as_a(InvitationRequest):
        try:
            made = credentials.invite(db, session.actor, session.secret, form.get("once", ""), asked)
        except RefusedError as error:
            reading.faults["site"] = str(error)
        else:
            return redirect(f"/sites/invitations/{made}")
    return _sites_page(request, db, form, reading.faults)


@router.get("/sites/invitations/{invitation_id}")
def show_invitation(request: Request, db: Db, session: SignedIn, invitation_id: Id) -> Response:
    invitation, text = credentials.invitation(db, session.actor, session.secret, invitation_id)
    return render(request, "invitation.html", invitation=invitation, text=text)


@router.post("/sites/invitations/{invitation_id}/withdraw")
def withdraw(db: Db, session: SignedIn, form: Submitted, invitation_id: Id) -> Response:
    session.actor.require("operator")
    with suppress(RefusedError):  # it is gone or used already, and the next page says which
        membership.withdraw_invitation(db, session.actor, invitation_id)
    return redirect(f"/sites/one?{urlencode({'name': form['site']})}" if "site" in form else "/sites")


@router.get("/sites/one")
def show_site(request: Request, db: Db, session: SignedIn, name: Name) -> Response:
    site = next((member for member in following.members(db) if member.name == name), None)
    waiting, total = study_search.find(db, session.actor, awaiting=name, order="deadline")
    invited = membership.list_invitations(db, session.actor) if session.actor.may("operator") else []
    invitation = next((one for one in invited if one.site == name), None)
    return render(
        request, "site.html", name=name, site=site, waiting=waiting, total=total, invitation=invitation
    )


@router.post("/sites/revoke")
def revoke(db: Db, session: SignedIn, form: Submitted) -> Response:
    membership.revoke_site(db, session.actor, name := SiteName.parse(form, "The site").site)
    return redirect(f"/sites/one?{urlencode({'name': name})}")


def _sites_page(
    request: Request,
    db: Db,
    form: Mapping[str, str] | None = None,
    faults: Mapping[str, str] | None = None,
    *,
    search: str = "",
    state: str = "",
    order: Order = "state",
    page: int = 1,
) -> Response:
    actor, members, sought = request.state.session.actor, following.members(db), names.plain(search)

    def matches(name: str) -> bool:
        return not sought or sought in names.plain(name)

    shown = [site for site in members if state in ("", site.state) and matches(site.name)]
    invited = membership.list_invitations(db, actor) if actor.may("operator") else []
    counts = Counter(site.state for site in members)
    return render(
        request,
        "sites.html",
        422 if faults else 200,
        sites=Paged.of(sorted(shown, key=_ORDERS[order]), page),
        counts={one: counts[one] for one in SITE_STATES if counts[one]},
        invitations=Paged.of([one for one in invited if matches(one.site)], 1),
        parts=_INVITATION,
        given=entries.sent(_INVITATION, form or {})[0],
        faults=faults or {},
        once=secrets.token_hex(8),
    )
