"""Pages for the sites, their invitations, and the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from rifl.errors import InputError, RefusedError
from rifl.wire.api import Id, InvitationRequest, NewInvitation, SiteName
from rifl_server.console.pages import redirect, render, status_of
from rifl_server.console.sessions import SignedIn, Submitted
from rifl_server.service import access, membership
from rifl_server.web.routing import Db

_AUDIT_PAGE = 100
_NEWEST = 2**31 - 1

router = APIRouter()


@router.get("/sites")
def list_sites(request: Request, db: Db, session: SignedIn) -> Response:
    return _sites_page(request, db, session)


@router.post("/sites")
def invite(request: Request, db: Db, session: SignedIn, form: Submitted) -> Response:
    session.actor.require("operator")
    try:
        invitation = membership.invite(db, session.actor, InvitationRequest.parse(form, "The invitation"))
    except (InputError, RefusedError) as error:
        return _sites_page(request, db, session, error=error, typed=form.get("site", ""))
    return _sites_page(request, db, session, invitation)


@router.post("/sites/revoke")
def revoke(db: Db, session: SignedIn, form: Submitted) -> Response:
    membership.revoke_site(db, session.actor, SiteName.parse(form, "The site").site)
    return redirect("/sites")


@router.post("/invitations/{invitation_id}/withdraw")
def withdraw(db: Db, session: SignedIn, _: Submitted, invitation_id: Id) -> Response:
    membership.withdraw_invitation(db, session.actor, invitation_id)
    return redirect("/sites")


@router.get("/audit")
def audit_log(
    request: Request, db: Db, session: SignedIn, before: Annotated[int, Query(ge=1, le=_NEWEST)] = _NEWEST
) -> Response:
    entries = access.audit_log(db, session.actor, before=before, limit=_AUDIT_PAGE)
    return render(request, "audit.html", entries=entries, newest=before == _NEWEST)


def _sites_page(
    request: Request,
    db: Db,
    session: SignedIn,
    invitation: NewInvitation | None = None,
    error: InputError | RefusedError | None = None,
    typed: str = "",
) -> Response:
    return render(
        request,
        "sites.html",
        status_of(error) if error else 200,
        sites=membership.list_sites(db),
        invitations=membership.list_invitations(db, session.actor) if session.actor.may("operator") else [],
        invitation=invitation,
        error=error and str(error),
        typed=typed,
    )
