"""A result as a page, and its downloads."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import lru_cache
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from markupsafe import Markup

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


@dataclass(frozen=True)
class _View:
    digest: str | None
    with_answers: bool
    day: date  # a report says when it was made
    result: Result = field(compare=False)


@lru_cache(maxsize=8)
def _laid_out(view: _View) -> dict[str, object]:
    """A result never changes, and its figures are slow to draw."""
    from rifl.report.downloads import files_of
    from rifl.report.exhibits import Section, exhibits_in
    from rifl.report.page import sections, templates

    context = sections(view.result, view.digest)
    exhibits = [
        {"number": one.number, "title": one.title, "stem": one.stem, "files": [*files_of(one)]}
        for one in context["paper"].exhibits
    ]
    folds = (
        part
        for section in context["paper"].supplement
        for part in section.blocks
        if context["paper"].several and isinstance(part, Section) and part.fold
    )
    analyses = {one.heading: first.stem for one in folds for first in islice(exhibits_in(one.blocks), 1)}
    article = Markup(templates.get_template("sections.html").render(context))
    return {"article": article, "exhibits": exhibits, "analyses": analyses}


@router.get("/result")
def show_result(request: Request, session: SignedIn, result: Opened, study_id: StudyId) -> Response:
    laid_out = _laid_out(_View(result.digest, session.actor.answers, datetime.now(UTC).date(), result))
    return render(request, "result.html", study_id=study_id, study=result, **laid_out)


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
