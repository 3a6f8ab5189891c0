"""A result as a page, and its downloads."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from rifl.report.result import Result
from rifl.schema import Name, StudyId
from rifl_server.console.pages import render
from rifl_server.console.sessions import SignedIn
from rifl_server.service import results, studies
from rifl_server.service.access import digest
from rifl_server.service.lifecycle import PUBLISHED
from rifl_server.web.routing import Db

router = APIRouter(prefix="/studies/{study_id}")

_MEDIA_TYPES = {
    "csv": "text/csv",
    "html": "text/html",
    "json": "application/json",
    "pdf": "application/pdf",
    "png": "image/png",
    "svg": "image/svg+xml",
}


def _payload(db: Db, _: SignedIn, study_id: StudyId, label: Name | None = None) -> str:
    return results.payload(db, study_id, label or PUBLISHED)


Payload = Annotated[str, Depends(_payload)]


@router.get("/result")
def show_result(request: Request, payload: Payload, study_id: StudyId) -> Response:
    from rifl.report.page import sections

    context = sections(Result.model_validate_json(payload), digest(payload))
    return render(request, "result.html", study_id=study_id, **context)


@router.get("/study.json")
def download_study(db: Db, _: SignedIn, study_id: StudyId) -> Response:
    study = studies.plan(db, study_id).study
    return _attachment(study.model_dump_json(indent=2, exclude_none=True), study_id, "study.json")


@router.get("/result.json")
def download_result(payload: Payload, study_id: StudyId) -> Response:
    return _attachment(payload, study_id, "result.json")


@router.get("/bundle.json")
def download_bundle(db: Db, _: SignedIn, study_id: StudyId, label: Name | None = None) -> Response:
    return _attachment(results.bundle(db, study_id, label or PUBLISHED).to_bytes(), study_id, "bundle.json")


@router.get("/report.html")
def download_report(payload: Payload, study_id: StudyId) -> Response:
    page = Result.model_validate_json(payload).to_html(digest=digest(payload))
    return _attachment(page, study_id, "report.html")


@router.get("/{table}.csv")
def download_table(payload: Payload, study_id: StudyId, table: Literal["targets", "sites"]) -> Response:
    text = Result.model_validate_json(payload).to_csv(sites=table == "sites")
    return _attachment(text.encode("utf-8-sig"), study_id, f"{table}.csv")  # Excel needs the mark for UTF-8


@router.get("/figure")
def download_figure(
    payload: Payload,
    study_id: StudyId,
    kind: Literal["targets", "forest", "sensitivity", "votes", "scores", "sites"],
    format: Literal["svg", "pdf", "png"],
    target: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    plot = getattr(Result.model_validate_json(payload), f"plot_{kind}")
    drawing = plot(target) if kind in ("forest", "sensitivity", "votes") else plot()
    return _attachment(drawing.to_bytes(format), study_id, f"{kind}.{format}")


def _attachment(content: str | bytes, study_id: str, name: str) -> Response:
    """The file's name holds no text of a user's."""
    headers = {"Content-Disposition": f'attachment; filename="{study_id}-{name}"'}
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])
