"""A result as a page, and its downloads."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from rifl.report.result import Result
from rifl.report.safe import file_name
from rifl.schema import Name, StudyId
from rifl_server.console.pages import render
from rifl_server.console.sessions import SignedIn
from rifl_server.service import results, studies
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


def _opened(db: Db, _: SignedIn, study_id: StudyId, label: Name | None = None) -> Result:
    return results.opened(db, study_id, label or PUBLISHED)


Opened = Annotated[Result, Depends(_opened)]


@router.get("/result")
def show_result(request: Request, result: Opened, study_id: StudyId) -> Response:
    from rifl.report.page import sections

    context = sections(result, result.digest)
    return render(request, "result.html", study_id=study_id, **context)


@router.get("/study.json")
def download_study(db: Db, _: SignedIn, study_id: StudyId) -> Response:
    study = studies.plan(db, study_id).study
    return _attachment(study.model_dump_json(indent=2, exclude_none=True), study_id, "study.json")


@router.get("/result.json")
def download_result(result: Opened, study_id: StudyId) -> Response:
    return _attachment(result.model_dump_json(), study_id, "result.json", _label(result))


@router.get("/bundle.json")
def download_bundle(db: Db, _: SignedIn, study_id: StudyId, label: Name | None = None) -> Response:
    return _attachment(
        b"".join(results.bundle(db, study_id, label or PUBLISHED)), study_id, "bundle.json", label
    )


@router.get("/report.html")
def download_report(result: Opened, study_id: StudyId) -> Response:
    page = result.to_html()
    return _attachment(page, study_id, "report.html", _label(result))


@router.get("/{table}.csv")
def download_table(result: Opened, study_id: StudyId, table: Literal["targets", "sites"]) -> Response:
    content = result.to_csv(sites=table == "sites").encode("utf-8-sig")  # Excel needs the mark for UTF-8
    return _attachment(content, study_id, f"{table}.csv", _label(result))


@router.get("/figure")
def download_figure(
    result: Opened,
    study_id: StudyId,
    kind: Literal["targets", "forest", "ladder", "sensitivity", "votes", "scores", "sites"],
    format: Literal["svg", "pdf", "png"],
    target: Annotated[int, Query(ge=0)] = 0,
    analysis: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    plot = getattr(result[analysis], f"plot_{kind}")
    drawing = plot(target) if kind in ("forest", "ladder", "sensitivity", "votes") else plot()
    return _attachment(drawing.to_bytes(format), study_id, f"{kind}.{format}", _label(result))


def _label(result: Result) -> str | None:
    return result.run.label if result.run else None


def _attachment(content: str | bytes, study_id: str, name: str, label: str | None = None) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{file_name(study_id, label, name)}"'}
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])
