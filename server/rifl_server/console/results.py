"""A result as a page, and its downloads."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from rifl.report.result import Result
from rifl.schema import Name, StudyId
from rifl_server.console.pages import render
from rifl_server.console.sessions import SignedIn
from rifl_server.service import results, studies
from rifl_server.service.lifecycle import PUBLISHED
from rifl_server.web.downloads import FileName, attachment, file_of
from rifl_server.web.routing import Db

router = APIRouter(prefix="/studies/{study_id}")


def _opened(db: Db, session: SignedIn, study_id: StudyId, label: Name | None = None) -> Result:
    return results.opened(db, session.actor, study_id, label or PUBLISHED)


Opened = Annotated[Result, Depends(_opened)]


@router.get("/result")
def show_result(request: Request, result: Opened, study_id: StudyId) -> Response:
    from rifl.report.downloads import files_of
    from rifl.report.page import sections

    context = sections(result, result.digest)
    return render(request, "result.html", study_id=study_id, files_of=files_of, **context)


@router.get("/comparison")
def compare_versions(request: Request, db: Db, session: SignedIn, study_id: StudyId) -> Response:
    blocks = results.compared(db, session.actor, study_id).blocks()
    return render(request, "comparison.html", study_id=study_id, blocks=blocks)


@router.get("/study.json")
def download_study(db: Db, session: SignedIn, study_id: StudyId) -> Response:
    study = studies.plan(db, session.actor, study_id).study
    return attachment(study.model_dump_json(indent=2, exclude_none=True), study_id, None, "study.json")


@router.get("/result.json")
def download_result(result: Opened, study_id: StudyId, label: Name | None = None) -> Response:
    return attachment(result.model_dump_json(), study_id, label, "result.json")


@router.get("/bundle.json")
def download_bundle(db: Db, session: SignedIn, study_id: StudyId, label: Name | None = None) -> Response:
    content = b"".join(results.bundle(db, session.actor, study_id, label or PUBLISHED))
    return attachment(content, study_id, label, "bundle.json")


@router.get("/files/{name}")
def download_file(result: Opened, name: FileName) -> Response:
    return file_of(result, name)
