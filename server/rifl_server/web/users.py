"""The routes of analysts and operators. Every request carries a token; the service checks its role."""

import asyncio
from datetime import date
from functools import cached_property
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response, params
from fastapi.concurrency import run_in_threadpool
from fastapi.dependencies.utils import get_flat_params
from fastapi.responses import HTMLResponse, PlainTextResponse, StreamingResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from rifl import limits
from rifl.errors import InputError
from rifl.report.result import Result
from rifl.report.safe import file_name
from rifl.schema import Name, StudyId
from rifl.study.assumptions import Reanalysis
from rifl.study.study import Study
from rifl.text import listing
from rifl.wire import api
from rifl.wire.messages import Bundle, Plan
from rifl_server.service import access, jobs, membership, results, studies
from rifl_server.service.lifecycle import PUBLISHED
from rifl_server.web import body_limits
from rifl_server.web.downloads import FileName, file_of
from rifl_server.web.long_poll import ANY_CHANGE
from rifl_server.web.routing import AuthenticatedRoute, Db, json_response, request_body

_bearer = HTTPBearer(scheme_name="token", auto_error=False)


class _TokenRoute(AuthenticatedRoute):
    async def authenticate(self, request: Request) -> None:
        state, credentials = request.app.state, await _bearer(request)
        if credentials is None:
            raise access.not_recognised()
        actor = await run_in_threadpool(access.authenticate, state.database, credentials.credentials)
        request.state.actor, request.state.caller = actor, actor.name
        state.requests.hit(actor.token_id)
        # Ignoring them would answer a misspelt label with another result.
        if unknown := request.query_params.keys() - self._parameters:
            name, known = min(unknown), listing(self._parameters) or "none"
            raise InputError(f"The query parameter {name[:50]!r} is unknown. This route takes {known}.")

    @cached_property
    def _parameters(self) -> list[str]:
        return [p.alias for p in get_flat_params(self.dependant) if isinstance(p.field_info, params.Query)]


class _Csv(Response):
    media_type = "text/csv"


async def _actor(request: Request) -> Any:
    return request.state.actor


async def _label(
    label: Annotated[
        Name | None, Query(description="Of a re-analysis; by default, the published result.")
    ] = None,
) -> str:
    return label or PUBLISHED


CurrentActor = Annotated[access.Actor, Depends(_actor)]
Body = Annotated[bytes, Depends(body_limits.shallow_body)]
ResultLabel = Annotated[str, Depends(_label)]
Limit = Annotated[int, Query(ge=1, le=api.PAGE_SIZE)]

analysts, operators = (
    APIRouter(route_class=_TokenRoute, dependencies=[Depends(_bearer)], tags=[tag])
    for tag in ("Studies", "Consortium")
)


@analysts.post(
    "/v1/studies",
    status_code=201,
    openapi_extra=request_body(Study),
    responses={200: {"model": api.StudyStatus, "description": "It had already been created."}},
)
def create_study(
    db: Db,
    actor: CurrentActor,
    body: Body,
    response: Response,
    idempotency_key: Annotated[Name | None, Header()] = None,
) -> api.StudyStatus:
    """Analyst. A repeated key returns the same study. With no key, so does one's own unfinished twin."""
    actor.require_creator()
    return _created(response, *studies.create(db, actor, Study.parse(body, "The study"), idempotency_key))


@analysts.post(
    "/v1/studies/{id}/repeat",
    status_code=201,
    openapi_extra=request_body(api.Repetition),
    responses={200: {"model": api.StudyStatus, "description": "It had already been created."}},
)
def repeat_study(
    db: Db,
    actor: CurrentActor,
    id: StudyId,
    body: Body,
    response: Response,
    idempotency_key: Annotated[Name | None, Header()] = None,
) -> api.StudyStatus:
    """Analyst. Creates a later version of a study, with the same protocol."""
    repetition = api.Repetition.parse(body, "The repetition")
    return _created(response, *studies.repeat(db, actor, id, repetition, idempotency_key))


def _created(response: Response, status: api.StudyStatus, is_new: bool) -> api.StudyStatus:
    response.status_code = 201 if is_new else 200
    response.headers["location"] = f"/v1/studies/{status.id}"
    return status


@analysts.get("/v1/studies")
def list_studies(
    db: Db,
    actor: CurrentActor,
    before: StudyId | None = None,
    state: api.StudyState | None = None,
    limit: Limit = 50,
) -> api.StudyPage:
    return studies.page(db, actor, before=before, state=state, limit=limit)


@analysts.get("/v1/studies/{id}")
async def study_status(
    request: Request,
    db: Db,
    actor: CurrentActor,
    id: StudyId,
    wait: Annotated[float, Query(ge=0, le=limits.LONG_POLL_SECONDS)] = 0,
) -> api.StudyStatus:
    """Waits up to `wait` seconds for the study to end or stall, and for its re-analyses to finish."""
    long_polls, deadline = request.app.state.long_polls, asyncio.get_running_loop().time() + wait
    with long_polls.subscribe(ANY_CHANGE) as changed:
        while wait and await run_in_threadpool(studies.is_busy, db, actor, id):
            if not await long_polls.wait(changed, deadline):
                break
    return await run_in_threadpool(studies.status, db, actor, id)


@analysts.get("/v1/studies/{id}/plan")
def study_plan(db: Db, actor: CurrentActor, id: StudyId) -> Plan:
    """The study as frozen, with its roster and seed."""
    return studies.plan(db, actor, id)


@analysts.post("/v1/studies/{id}/cancel")
def cancel_study(db: Db, actor: CurrentActor, id: StudyId, label: ResultLabel) -> api.StudyStatus:
    """The study's analyst, or an operator. A running analysis stops."""
    return jobs.cancel(db, actor, id, label)


@analysts.post("/v1/studies/{id}/retry")
def retry_analysis(db: Db, actor: CurrentActor, id: StudyId, label: ResultLabel) -> api.StudyStatus:
    """The study's analyst, or an operator. Queues a failed or cancelled analysis again."""
    return jobs.retry(db, actor, id, label)


@analysts.post("/v1/studies/{id}/resume")
def resume_study(db: Db, actor: CurrentActor, id: StudyId) -> api.StudyStatus:
    """The study's analyst, or an operator. A recovering study goes on without the records that it lacks."""
    return studies.resume(db, actor, id)


@analysts.post("/v1/studies/{id}/extend", openapi_extra=request_body(api.Extension))
def extend_deadline(db: Db, actor: CurrentActor, id: StudyId, body: Body) -> api.StudyStatus:
    """The study's analyst, or an operator."""
    return studies.extend(db, actor, id, api.Extension.parse(body, "The extension"))


@analysts.post("/v1/studies/{id}/close")
def close_round(db: Db, actor: CurrentActor, id: StudyId) -> api.StudyStatus:
    """The study's analyst, or an operator. The quorum must hold."""
    return studies.close(db, actor, id)


@analysts.post("/v1/studies/{id}/reanalyses", status_code=202, openapi_extra=request_body(Reanalysis))
def reanalyse(db: Db, actor: CurrentActor, id: StudyId, body: Body) -> api.StudyStatus:
    """Analyst. Makes a new, labelled result from the stored answers; the published one never changes."""
    return jobs.reanalyse(db, actor, id, Reanalysis.parse(body, "The re-analysis"))


@analysts.get("/v1/studies/{id}/result", response_model=Result)
def result(db: Db, actor: CurrentActor, id: StudyId, label: ResultLabel) -> Response:
    return Response(results.as_json(db, actor, id, label), media_type="application/json")


@analysts.get("/v1/studies/{id}/result.csv", response_class=_Csv)
def result_as_csv(
    db: Db, actor: CurrentActor, id: StudyId, label: ResultLabel, sites: bool = False
) -> Response:
    """One row for each target or, with `sites`, for each target and site."""
    name = file_name(id, None if label == PUBLISHED else label, "sites.csv" if sites else "targets.csv")
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return _Csv(results.opened(db, actor, id, label).to_csv(sites=sites), headers=headers)


@analysts.get("/v1/studies/{id}/report.html", response_class=HTMLResponse)
def report(db: Db, actor: CurrentActor, id: StudyId, label: ResultLabel) -> Response:
    from rifl.report.page import POLICY  # it brings Matplotlib

    page = results.opened(db, actor, id, label).to_html()
    return HTMLResponse(page, headers={"content-security-policy": POLICY})


@analysts.get("/v1/studies/{id}/comparison", responses={200: {"content": {"application/json": {}}}})
def compare_versions(db: Db, actor: CurrentActor, id: StudyId) -> Response:
    """The study's published versions, side by side."""
    return Response(results.compared(db, actor, id).model_dump_json(), media_type="application/json")


@analysts.get("/v1/studies/{id}/files")
def list_files(db: Db, actor: CurrentActor, id: StudyId, label: ResultLabel) -> dict[str, str]:
    """The name of each of the result's files, and what it holds."""
    return results.opened(db, actor, id, label).files()


@analysts.get(
    "/v1/studies/{id}/files/{name}", response_class=Response, responses={200: {"content": {"*/*": {}}}}
)
def download_file(db: Db, actor: CurrentActor, id: StudyId, name: FileName, label: ResultLabel) -> Response:
    """The report for Word, a table as CSV, a figure as SVG, PDF or PNG, or all of them as ZIP."""
    return file_of(results.opened(db, actor, id, label), name)


@analysts.get("/v1/studies/{id}/signed-result", response_model=api.SignedResult)
def signed_result(db: Db, actor: CurrentActor, id: StudyId, label: ResultLabel) -> Response:
    return json_response(results.signed(db, actor, id, label))


@analysts.get("/v1/studies/{id}/bundle", response_model=Bundle)
def bundle(db: Db, actor: CurrentActor, id: StudyId, label: ResultLabel) -> Response:
    """All that `rifl verify` needs to recompute the result offline."""
    return StreamingResponse(results.bundle(db, actor, id, label), media_type="application/json")


@operators.get("/v1/sites")
def list_sites(db: Db) -> list[api.SiteInfo]:
    return membership.list_sites(db)


@operators.post("/v1/sites/revoke", status_code=204, openapi_extra=request_body(api.SiteName))
def revoke_site(db: Db, actor: CurrentActor, body: Body) -> None:
    """Operator. The name is in the body because it may be any text."""
    membership.revoke_site(db, actor, api.SiteName.parse(body, "The request").site)


@operators.post("/v1/invitations", status_code=201, openapi_extra=request_body(api.InvitationRequest))
def invite(db: Db, actor: CurrentActor, body: Body) -> api.NewInvitation:
    """Operator. It replaces any unused invitation for the same site."""
    return membership.invite(db, actor, api.InvitationRequest.parse(body, "The invitation"))


@operators.get("/v1/invitations")
def list_invitations(db: Db, actor: CurrentActor) -> list[api.InvitationInfo]:
    """Operator."""
    return membership.list_invitations(db, actor)


@operators.delete("/v1/invitations/{id}", status_code=204)
def withdraw_invitation(db: Db, actor: CurrentActor, id: api.Id) -> None:
    """Operator."""
    membership.withdraw_invitation(db, actor, id)


@operators.post("/v1/tokens", status_code=201, openapi_extra=request_body(api.TokenRequest))
def create_token(db: Db, actor: CurrentActor, body: Body) -> api.NewToken:
    """Operator."""
    return access.create_token(db, actor, api.TokenRequest.parse(body, "The token"))


@operators.get("/v1/tokens")
def list_tokens(db: Db, actor: CurrentActor) -> list[api.TokenInfo]:
    """Operator."""
    return access.list_tokens(db, actor)


@operators.delete("/v1/tokens/{id}", status_code=204)
def revoke_token(db: Db, actor: CurrentActor, id: api.Id) -> None:
    """Operator."""
    access.revoke_token(db, actor, id)


@operators.get("/v1/audit")
def audit_log(
    db: Db,
    actor: CurrentActor,
    after: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    limit: Limit = api.PAGE_SIZE,
    site: Name | None = None,
    person: Name | None = None,
    action: Name | None = None,
    since: date | None = None,
    until: date | None = None,
    search: Name | None = None,
) -> list[api.AuditEntry]:
    """Operator. The entries whose number is above `after` and that meet every filter, oldest first."""
    wanted = api.AuditFilter(site=site, person=person, action=action, since=since, until=until, search=search)
    return access.audit_log(db, actor, wanted, after=after, limit=limit)


@operators.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
