"""Writing a study, in a form or as a file. The draft is in the page: nothing is stored until it is sent."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fastapi import APIRouter, Request, Response

from rifl.console.guards import require_form_token
from rifl.errors import InputError, RefusedError
from rifl.schema import StudyId
from rifl.study.drafts import feasibility_of
from rifl.study.study import Study
from rifl.wire.api import StudyStatus
from rifl_server.console import planning
from rifl_server.console.forms import entries, text
from rifl_server.console.forms import study as fields
from rifl_server.console.forms.parts import Entries
from rifl_server.console.forms.text import Document
from rifl_server.console.pages import redirect, render
from rifl_server.console.sessions import MOST_FIELDS, Session, SignedIn, Unverified
from rifl_server.service import access, lifecycle, membership, studies
from rifl_server.store.database import Database
from rifl_server.web.routing import Db

router = APIRouter()

_ROOMY = MOST_FIELDS * 3 // 4  # the rest is for sites, and rows yet to be added


@dataclass
class _File:
    text: str
    faults: dict[str, str] = field(default_factory=dict)

    def study(self) -> Study | None:
        if len(self.text) > text.LONGEST:
            raise InputError(
                f"The study is over {text.LONGEST:,} characters. Send it with `rifl study create`."
            )
        return Study.from_text(self.text)

    def blame(self, cause: str) -> None:
        self.faults["text"] = cause

    def as_text(self) -> str | None:
        return self.text

    def switched(self) -> "_Form | _File":
        try:
            return _Form.of(text.read(self.text))
        except ValueError as error:
            self.blame(str(error))
            return self


class _Form:
    def __init__(self, given: Entries) -> None:
        self.entries, self._reading = given, fields.read(given)
        self.faults: dict[str, str] = {}

    @classmethod
    def of(cls, document: Document) -> "_Form":
        given = fields.entries_of(document)
        if entries.size(fields.STUDY, given) > _ROOMY or len(given["further"]) > text.LONGEST:
            raise ValueError("This study is too large for the form. Edit it as a file.")
        given.setdefault("model.covariates", [] if document.get("name") else [{}, {}])
        return cls(given)

    def study(self) -> Study | None:
        self.faults = self._reading.faults
        return self._reading.as_a(Study)

    def blame(self, cause: str) -> None:
        self._reading.blame(cause)

    def as_text(self) -> str | None:
        """None if an entry cannot be read, since the file would then lack it."""
        self.faults = self._reading.faults
        return None if self.faults else text.written(self._reading.document)

    def switched(self) -> "_Form | _File":
        return self if (written := self.as_text()) is None else _File(written)


@router.get("/studies/new")
def new_study(request: Request, db: Db, session: SignedIn, copy: StudyId | None = None) -> Response:
    session.actor.require_creator()
    if copy is None:
        return _page(request, db, _Form.of({"majority": {"undecided": True}}))
    study = studies.plan(db, session.actor, copy).study
    document = study.model_dump(mode="json", exclude_defaults=True, exclude={"repeats"})
    try:
        draft: _Form | _File = _Form.of(document)
    except ValueError:
        draft = _File(json.dumps(document, ensure_ascii=False))
    return _page(request, db, draft, copied=study)


@router.get("/studies/file")
def new_file(request: Request, db: Db, session: SignedIn) -> Response:
    session.actor.require_creator()
    return _page(request, db, _File(""))


@router.post("/studies/new")
def edit_study(request: Request, db: Db, session: SignedIn, form: Unverified) -> Response:
    session.actor.require_creator()
    given, focus = entries.sent(fields.STUDY, form)
    typed = form.get("text", "").removeprefix("\ufeff").replace("\r\n", "\n")
    draft, action = _File(typed) if "text" in form else _Form(given), form.get("do", "create")
    shown: dict[str, Any] = {"focus": focus}
    try:
        require_form_token(form, session.form_token)
    except RefusedError:  # a draft can outlast a session, and must not be lost with it
        draft.faults[""] = "This form was from an earlier session, so nothing was done. Check it, and go on."
        return _page(request, db, draft, form, status=403)
    if action == "switch":
        draft = draft.switched()
    elif action == "download" and (written := draft.as_text()) is not None:
        name = "study.json" if written.lstrip().startswith("{") else "study.toml"
        return Response(written, 200, {"content-disposition": f'attachment; filename="{name}"'}, "text/plain")
    elif action in ("preview", "feasibility", "create"):
        try:
            study = draft.study()
            if study and action == "preview":
                shown |= _preview(study, form, draft.faults)
            elif study and action == "feasibility":
                shown["feasibility"] = _send(db, session, feasibility_of(study), form)
            elif study:
                return redirect(f"/studies/{_send(db, session, study, form).id}")
        except (InputError, RefusedError) as error:
            draft.blame(str(error))
    return _page(request, db, draft, form, **shown)


def _preview(study: Study, form: Mapping[str, str], faults: dict[str, str]) -> dict[str, Any]:
    from rifl.report.briefing import briefing  # it brings the report

    given, forecast = entries.sent(fields.FORECAST, form)[0], None
    if any(given.values()):
        forecast, wrong = planning.forecast(given, study.alpha)
        faults |= wrong
    return {"study": study, "briefing": briefing(study), "forecast": forecast}


def _send(db: Database, session: Session, study: Study, form: Mapping[str, str]) -> StudyStatus:
    """However often one page sends one study, it is created once."""
    if study.majority.undecided:
        raise InputError(
            "majority: choose it before anyone sees a result. The preview can show what each would buy."
        )
    key = access.digest(form["draft"] + lifecycle.fingerprint(study)) if "draft" in form else None
    return studies.create(db, session.actor, study, key)[0]


def _page(
    request: Request,
    db: Database,
    draft: _Form | _File,
    form: Mapping[str, str] | None = None,
    status: int = 422,
    **shown: Any,
) -> Response:
    context = {
        **dict.fromkeys(("focus", "copied", "study", "forecast", "feasibility")),
        **shown,
        "draft": draft,
        "is_file": isinstance(draft, _File),
        "draft_id": (form or {}).get("draft") or secrets.token_hex(8),
        "fields": fields,
        "sizes": entries.sent(fields.FORECAST, form or {})[0],
        "enrolled": [site.name for site in membership.list_sites(db) if not site.revoked_at],
    }
    response = render(request, "new_study.html", status if draft.faults else 200, **context)
    response.headers["cache-control"] = "private, no-cache"  # so that Back brings the draft back
    return response
