"""The studies, and a steward's decision on one."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from rifl.errors import InputError, RefusedError, RiflError
from rifl.results.findings import SiteCopy
from rifl.wire.outbound import Answer
from rifl_agent.commands import briefing
from rifl_agent.console.pages import OwnSite, StudyHash, pages
from rifl_agent.console.previews import Previews
from rifl_agent.console.sessions import SignedIn, Submitted
from rifl_agent.release import approval, deciding
from rifl_agent.storage.site import Request as StudyRequest
from rifl_agent.storage.site import Site
from rifl_agent.sync import heartbeat, history

PAGE = 50
DECISION_SECONDS = 120  # for which an approval waits, where the check is being made again

router = APIRouter()


@router.get("/")
def list_studies(
    request: Request, site: OwnSite, _: SignedIn, search: str = "", skip: Annotated[int, Query(ge=0)] = 0
) -> Response:
    every = history.studies(site)[::-1]
    requests = {one.study_hash: one for one in site.requests()}
    waiting = [
        (study, requests[study.hash])
        for study in every
        if study.state in approval.FOR_A_PERSON and study.hash in requests
    ]
    words = search.casefold().split()
    others = [
        study
        for study in every
        if study.state not in approval.FOR_A_PERSON
        and all(word in f"{study.name} {study.id} {study.hash} {study.state}".casefold() for word in words)
    ]
    return pages.render(
        request,
        "studies.html",
        waiting=sorted(waiting, key=lambda pair: pair[1].task.deadline),
        others=others[skip : skip + PAGE],
        older=skip + PAGE if others[skip + PAGE :] else None,
        search=search,
        running=heartbeat.is_running(site.folder),
    )


@router.get("/studies/{study}")
def show_study(request: Request, site: OwnSite, _: SignedIn, study: StudyHash) -> Response:
    return _page(request, site, study)


@router.post("/studies/{study}/decision")
def decide(request: Request, site: OwnSite, session: SignedIn, study: StudyHash, form: Submitted) -> Response:
    name, reason, verdict = session.steward.name, form.get("reason", "").strip(), form.get("verdict")
    previews: Previews = request.app.state.previews
    if verdict == "check":
        previews.forget(study)
        return (
            _page(request, site, study, reason=reason)
            if reason
            else pages.redirect(f"/studies/{study}#check")
        )
    earlier, after = (
        approval.decisions(site, study),
        int(seen) if (seen := form.get("after", "")).isdecimal() else 0,
    )
    if earlier[after:] and (earlier[-1].by, earlier[-1].approved) == (name, verdict == "approve"):
        return pages.redirect(f"/studies/{study}")  # the same form, sent again
    try:
        asked = asked_of(site, study)
        if not reason:
            raise InputError("Give a reason. It goes in the ledger beside your name, and does not leave.")
        if verdict == "decline":
            deciding.decline(site, asked, name, reason, after=after)
        elif verdict == "approve":
            preview = previews.of(site, asked, patience=DECISION_SECONDS)
            if preview is None:
                raise InputError("The data are being checked again. Approve once that is done.")
            if preview.data != form.get("data"):
                raise InputError(
                    "The data or settings have changed since you read this. Read the check again."
                )
            if preview.tally.hold and not form.get("despite"):
                raise InputError("The answer is held. To release it all the same, tick the box.")
            deciding.approve(site, asked, preview, name, reason, after=after)
    except RiflError as error:
        return _page(request, site, study, error=str(error), reason=reason)
    return pages.redirect(f"/studies/{study}")


def asked_of(site: Site, study: str) -> StudyRequest:
    try:
        return approval.find_request(site, study, closed_too=True)
    except InputError:
        raise RefusedError("No such study has arrived here. Check the address.", 404) from None


def _page(
    request: Request, site: Site, study: str, *, error: str | None = None, reason: str = ""
) -> Response:
    if not site.ledger.find("task", study) and site.ledger.find(SiteCopy.KIND, study):
        return pages.redirect(f"/studies/{study}/result")  # it ended while the site was away
    asked, (standing,) = asked_of(site, study), history.studies(site, study)
    checks, preview, outage = standing.state in approval.FOR_A_PERSON and asked.understood, None, None
    try:
        preview = request.app.state.previews.of(site, asked) if checks else None
    except RiflError as fault:
        outage = str(fault)
    answers = [entry.envelope.unverified(Answer) for entry in site.ledger.find(Answer.KIND, study)]
    return pages.render(
        request,
        "study.html",
        422 if error else 200,
        study=standing,
        asked=asked,
        is_open=any(one.study_hash == study for one in site.requests()),
        briefing=briefing.of_request(site, asked),
        checks=bool(checks),
        preview=preview,
        outage=outage,
        check=briefing.of_preview(preview, asked, site.config.policy) if preview else [],
        obstacle=preview and deciding.obstacle(preview),
        would_leave=preview and briefing.messages(preview.answer),
        sent=[briefing.messages(answer) for answer in answers],
        decisions=briefing.decisions(site, study),
        running=heartbeat.is_running(site.folder),
        error=error,
        reason=reason,
    )
