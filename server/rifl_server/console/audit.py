"""The audit log."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from rifl.wire.api import AuditFilter
from rifl_server.console.forms import entries
from rifl_server.console.forms.parts import Field, choice
from rifl_server.console.forms.reading import Reading
from rifl_server.console.pages import ROWS, render
from rifl_server.console.sessions import SignedIn
from rifl_server.service import access, audit_search
from rifl_server.web.routing import Db

_NEWEST = 2**31 - 1

router = APIRouter()


@router.get("/audit")
def audit_log(
    request: Request, db: Db, session: SignedIn, before: Annotated[int, Query(ge=1, le=_NEWEST)] = _NEWEST
) -> Response:
    session.actor.require("operator")
    actions = audit_search.actions(db)
    kinds = {f"Any {kind} action": f"{kind}." for kind in (action.partition(".")[0] for action in actions)}
    parts = [
        Field("search", "Any text"),
        Field("site", "Site", hint="Its whole name"),
        Field("person", "Person", hint="Their whole name"),
        choice("action", "Action", "Any", kinds | {action: action for action in actions}),
        Field("since", "From", hint="YYYY-MM-DD, in UTC"),
        Field("until", "To", hint="That day included"),
    ]
    given = entries.sent(parts, request.query_params)[0]
    reading = Reading(parts, given)
    wanted = reading.as_a(AuditFilter)
    found = access.audit_log(db, session.actor, wanted, before=before, limit=ROWS + 1) if wanted else []
    return render(
        request,
        "audit.html",
        422 if reading.faults else 200,
        parts=parts,
        given=given,
        faults=reading.faults,
        entries=found[:ROWS],
        older=len(found) > ROWS,
        newest=before == _NEWEST,
    )
