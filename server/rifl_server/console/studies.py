"""Pages that list and follow studies, and what can be done to one."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import get_args

from fastapi import APIRouter, Request, Response

from rifl.console.pages import status_of
from rifl.errors import InputError, RefusedError
from rifl.schema import Name, StudyId
from rifl.study.assumptions import Reanalysis
from rifl.wire.api import Extension, Repetition, StudyState, StudyStatus
from rifl_server.console.forms import entries
from rifl_server.console.forms.reading import Reading
from rifl_server.console.forms.study import REANALYSIS
from rifl_server.console.pages import Paged, PageNumber, Search, redirect, render
from rifl_server.console.sessions import SignedIn, Submitted
from rifl_server.service import audit_search, following, jobs, names, studies, study_search
from rifl_server.service.lifecycle import PUBLISHED, TAKING_ANSWERS
from rifl_server.web.routing import Db

router = APIRouter()

_ONE_AT_A_TIME = threading.Lock()  # so that the second of two clicks sees what the first did
_MOVED_ON = (
    "This was done already, or the study has moved on since the page was shown. Nothing more was changed."
)


@router.get("/")
def list_studies(
    request: Request,
    db: Db,
    session: SignedIn,
    search: Search = "",
    state: Search = "",
    mine: bool = False,
    awaiting: Search = "",
    order: study_search.Order = "newest",
    page: PageNumber = 1,
) -> Response:
    found, total = study_search.find(
        db, session.actor, search=search, state=state, mine=mine, awaiting=awaiting, order=order, page=page
    )
    listed = Paged(found, total, page, study_search.PAGE)
    return render(request, "studies.html", studies=listed, states=get_args(StudyState))


@router.get("/studies/{study_id}")
def show_study(
    request: Request,
    db: Db,
    _: SignedIn,
    study_id: StudyId,
    search: Search = "",
    state: Search = "",
    page: PageNumber = 1,
) -> Response:
    return _study_page(request, db, study_id, search=search, state=state, page=page)


@router.get("/studies/{study_id}/protocol")
def show_protocol(request: Request, db: Db, session: SignedIn, study_id: StudyId) -> Response:
    from rifl.report.briefing import briefing  # it brings the report

    study = studies.plan(db, session.actor, study_id).study
    return render(request, "protocol.html", study_id=study_id, study=study, briefing=briefing(study))


@router.get("/studies/{study_id}/reanalyse")
def new_reanalysis(request: Request, db: Db, _: SignedIn, study_id: StudyId) -> Response:
    return _reanalysis_page(request, db, study_id, {}, {})


@router.post("/studies/{study_id}/reanalyse")
def reanalyse(request: Request, db: Db, session: SignedIn, form: Submitted, study_id: StudyId) -> Response:
    reading = Reading(REANALYSIS, entries.sent(REANALYSIS, form)[0])
    if reanalysis := reading.as_a(Reanalysis):
        try:
            jobs.reanalyse(db, session.actor, study_id, reanalysis)
        except (InputError, RefusedError) as error:
            reading.blame(str(error), ("label",) if "this label" in str(error) else ())
        else:
            return redirect(f"/studies/{study_id}")
    return _reanalysis_page(request, db, study_id, form, reading.faults)


@router.post("/studies/{study_id}/repeat")
def repeat_study(request: Request, db: Db, session: SignedIn, form: Submitted, study_id: StudyId) -> Response:
    key = f"console: {study_id} after {form['versions'][:9]!a}" if "versions" in form else None
    return _act(
        request, db, study_id, form, lambda: studies.repeat(db, session.actor, study_id, Repetition(), key)[0]
    )


@router.post("/studies/{study_id}/close")
def close_round(request: Request, db: Db, session: SignedIn, form: Submitted, study_id: StudyId) -> Response:
    return _act(request, db, study_id, form, lambda: studies.close(db, session.actor, study_id))


@router.post("/studies/{study_id}/extend")
def extend_round(request: Request, db: Db, session: SignedIn, form: Submitted, study_id: StudyId) -> Response:
    def extend() -> StudyStatus:
        extension = Extension.parse({"deadline": form.get("deadline", "").strip()}, "The extension")
        return studies.extend(db, session.actor, study_id, extension)

    return _act(request, db, study_id, form, extend)


@router.post("/studies/{study_id}/cancel")
def cancel_study(
    request: Request, db: Db, session: SignedIn, form: Submitted, study_id: StudyId, label: Name | None = None
) -> Response:
    return _act(
        request, db, study_id, form, lambda: jobs.cancel(db, session.actor, study_id, label or PUBLISHED)
    )


@router.post("/studies/{study_id}/retry")
def retry_analysis(
    request: Request, db: Db, session: SignedIn, form: Submitted, study_id: StudyId, label: Name | None = None
) -> Response:
    return _act(
        request, db, study_id, form, lambda: jobs.retry(db, session.actor, study_id, label or PUBLISHED)
    )


@router.post("/studies/{study_id}/resume")
def resume_study(request: Request, db: Db, session: SignedIn, form: Submitted, study_id: StudyId) -> Response:
    return _act(request, db, study_id, form, lambda: studies.resume(db, session.actor, study_id))


def _act(
    request: Request, db: Db, study_id: str, form: Mapping[str, str], act: Callable[[], StudyStatus]
) -> Response:
    """A form that must not act twice says at which `stage` it saw the study."""
    try:
        with _ONE_AT_A_TIME:
            now = _stage(studies.status(db, request.state.session.actor, study_id))
            if form.get("stage", now) != now:
                raise RefusedError(_MOVED_ON, 409)
            return redirect(f"/studies/{act().id}")
    except (InputError, RefusedError) as error:
        return _study_page(request, db, study_id, error, form)


def _stage(study: StudyStatus) -> str:
    state = "open" if study.state in TAKING_ANSWERS else study.state
    return f"{state} {study.round} {study.deadline.timestamp()}"


def _study_page(
    request: Request,
    db: Db,
    study_id: str,
    error: InputError | RefusedError | None = None,
    form: Mapping[str, str] | None = None,
    *,
    search: str = "",
    state: str = "",
    page: int = 1,
) -> Response:
    from rifl.report.wording.attendance import nobody_in  # it brings the report

    actor = request.state.session.actor
    study, sought = studies.status(db, actor, study_id), names.plain(search)
    sites = following.participants(db, study)
    shown = [
        s for s in sites if state in ("", s.state) and (not sought or sought in names.plain(s.member.name))
    ]
    return render(
        request,
        "study.html",
        status_of(error) if error else 200,
        study=study,
        protocol=studies.plan(db, actor, study_id).study,
        stage=_stage(study),
        sites=Paged.of(shown, page),
        counts=Counter(site.state for site in sites),
        awaited=sorted(study.waiting_for, key=names.in_order),
        round=following.open_round(db, study) if study.state in TAKING_ANSWERS else None,
        cancelled=study.state == "cancelled" and audit_search.latest(db, "study.cancelled", study_id),
        nobody=actor.answers and nobody_in(study),
        may_manage=actor.may("analyst" if actor.name == study.created_by else "operator"),
        error=error and str(error),
        typed=form or {},
    )


def _reanalysis_page(
    request: Request, db: Db, study_id: str, form: Mapping[str, str], faults: Mapping[str, str]
) -> Response:
    actor = request.state.session.actor
    name = studies.plan(db, actor, study_id).name
    actor.require("analyst")
    context = {"study_id": study_id, "name": name, "parts": REANALYSIS, "faults": faults}
    given = entries.sent(REANALYSIS, form)[0]
    return render(request, "reanalysis.html", 422 if faults else 200, given=given, **context)
