"""The site's results, with their files, and its ledger."""

import json
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from rifl.errors import InputError
from rifl.report import downloads
from rifl.report.page import sections
from rifl.report.result import Result
from rifl.report.safe import file_name
from rifl.wire.messages import Task
from rifl_agent.console.pages import OwnSite, StudyHash, pages
from rifl_agent.console.sessions import SignedIn
from rifl_agent.storage.site import Request as StudyRequest
from rifl_agent.storage.site import Site
from rifl_agent.sync import history
from rifl_agent.sync.receiving import DISPUTED

PAGE, _LAST = 100, 2**62
Number = Annotated[int, Path(ge=1, le=_LAST)]

router = APIRouter()


@router.get("/studies/{study}/result")
def show_result(request: Request, site: OwnSite, _: SignedIn, study: StudyHash) -> Response:
    result, disputed = _result(site, study), bool(site.ledger.find(DISPUTED, study))
    context = sections(result, result.digest)
    return pages.render(
        request, "result.html", hash=study, files=downloads.WHOLE, disputed=disputed, **context
    )


@router.get("/studies/{study}/files/{name}")
def download(site: OwnSite, _: SignedIn, study: StudyHash, name: str) -> Response:
    content = _result(site, study).file(name)
    headers = {"Content-Disposition": f'attachment; filename="{file_name(study[:12], None, name)}"'}
    return Response(content, headers=headers, media_type=downloads.MEDIA_TYPES[name.rpartition(".")[2]])


@router.get("/ledger")
def show_ledger(
    request: Request,
    site: OwnSite,
    _: SignedIn,
    kind: str = "",
    study: str = "",
    before: Annotated[int, Query(ge=1, le=_LAST)] = _LAST,
) -> Response:
    entries = site.ledger.latest(PAGE + 1, before=before, kind=kind, study=study)
    tasks = (
        site.ledger.latest(1, before=_LAST, kind=Task.KIND, study=s) for s in {e.study for e in entries} if s
    )
    names = {task.study: StudyRequest.of(task.envelope).header.name for found in tasks for task in found}
    older = entries[PAGE - 1].number if entries[PAGE:] else None
    filters = {"kind": kind, "study": study}
    context = {"entries": entries[:PAGE], "titles": names, "kinds": site.ledger.kinds(), "filters": filters}
    return pages.render(request, "ledger.html", older=older, **context)


@router.get("/ledger/{number}")
def show_entry(request: Request, site: OwnSite, _: SignedIn, number: Number) -> Response:
    entry = site.ledger.entry(number)
    text = entry.text
    with suppress(ValueError):  # a coordinator's refusal is plain text
        text = json.dumps(json.loads(text), indent=2, ensure_ascii=False)
    return pages.render(request, "entry.html", entry=entry, text=text)


def _result(site: Site, study: str) -> Result:
    try:
        copy = history.result(site, study)
    except InputError:
        raise InputError("No result of that study has arrived here yet.") from None
    return Result.of(copy.findings, copy.result)
