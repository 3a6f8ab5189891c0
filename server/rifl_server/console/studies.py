"""Pages that list, create and follow studies."""

from fastapi import APIRouter, Request, Response

from rifl.errors import InputError, RefusedError
from rifl.schema import Name, StudyId
from rifl.study.study import Study
from rifl.wire.api import Extension, Repetition
from rifl_server.console.pages import redirect, render, status_of
from rifl_server.console.sessions import SignedIn, Submitted
from rifl_server.service import jobs, membership, studies
from rifl_server.service.lifecycle import PUBLISHED
from rifl_server.web.routing import Db

LONGEST_STUDY = 250_000  # TOML is slow to read

router = APIRouter()


@router.get("/")
def list_studies(request: Request, db: Db, session: SignedIn, before: StudyId | None = None) -> Response:
    page = studies.page(db, session.actor, before=before, limit=25)
    unfinished = (study.id for study in page.studies if study.state in studies.UNFINISHED)
    waiting = {study_id: studies.status(db, session.actor, study_id).waiting_for for study_id in unfinished}
    return render(request, "studies.html", page=page, waiting=waiting, before=before)


@router.get("/studies/new")
def new_study(request: Request, session: SignedIn) -> Response:
    session.actor.require_creator()
    return render(request, "new_study.html", text="", error=None)


@router.post("/studies/new")
def create_study(request: Request, db: Db, session: SignedIn, form: Submitted) -> Response:
    session.actor.require_creator()
    text = form.get("text", "").removeprefix("\ufeff").replace("\r\n", "\n")
    try:
        if len(text) > LONGEST_STUDY:
            raise InputError(
                f"The study is over {LONGEST_STUDY:,} characters. Send it with `rifl study create`."
            )
        study, _ = studies.create(db, session.actor, Study.from_text(text))
    except (InputError, RefusedError) as error:
        return render(request, "new_study.html", status_of(error), text=text, error=str(error))
    return redirect(f"/studies/{study.id}")


@router.get("/studies/{study_id}")
def show_study(request: Request, db: Db, session: SignedIn, study_id: StudyId) -> Response:
    study = studies.status(db, session.actor, study_id)
    actor = session.actor
    return render(
        request,
        "study.html",
        study=study,
        last_seen={site.name: site.last_seen for site in membership.list_sites(db)},
        may_manage=actor.may("analyst" if actor.name == study.created_by else "operator"),
    )


@router.post("/studies/{study_id}/repeat")
def repeat_study(db: Db, session: SignedIn, _: Submitted, study_id: StudyId) -> Response:
    study, _is_new = studies.repeat(db, session.actor, study_id, Repetition())
    return redirect(f"/studies/{study.id}")


@router.post("/studies/{study_id}/close")
def close_round(db: Db, session: SignedIn, _: Submitted, study_id: StudyId) -> Response:
    studies.close(db, session.actor, study_id)
    return redirect(f"/studies/{study_id}")


@router.post("/studies/{study_id}/extend")
def extend_round(db: Db, session: SignedIn, form: Submitted, study_id: StudyId) -> Response:
    studies.extend(db, session.actor, study_id, Extension.parse(form, "The extension"))
    return redirect(f"/studies/{study_id}")


@router.post("/studies/{study_id}/cancel")
def cancel_study(
    db: Db, session: SignedIn, _: Submitted, study_id: StudyId, label: Name | None = None
) -> Response:
    jobs.cancel(db, session.actor, study_id, label or PUBLISHED)
    return redirect(f"/studies/{study_id}")


@router.post("/studies/{study_id}/retry")
def retry_analysis(
    db: Db, session: SignedIn, _: Submitted, study_id: StudyId, label: Name | None = None
) -> Response:
    jobs.retry(db, session.actor, study_id, label or PUBLISHED)
    return redirect(f"/studies/{study_id}")


@router.post("/studies/{study_id}/resume")
def resume_study(db: Db, session: SignedIn, _: Submitted, study_id: StudyId) -> Response:
    studies.resume(db, session.actor, study_id)
    return redirect(f"/studies/{study_id}")
