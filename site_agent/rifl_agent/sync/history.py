"""The studies and results that a site has seen, read from its ledger."""

import logging
from dataclasses import dataclass

from rifl.errors import InputError
from rifl.results.findings import SiteCopy
from rifl.wire import keys
from rifl.wire.messages import Task
from rifl.wire.outbound import Answer
from rifl_agent.release import approval
from rifl_agent.storage.site import Request, Site
from rifl_agent.sync.receiving import DISPUTED

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyAtSite:
    hash: str
    id: str
    name: str
    state: str
    detail: str = ""


def studies(site: Site, only: str | None = None) -> list[StudyAtSite]:
    """All of them, the oldest first, or the one with this hash."""
    waiting = {request.study_hash: request for request in site.requests()}
    unsent = {entry.study for entry in site.store.outbox()}
    disputed, stored = site.ledger.studies(DISPUTED), site.ledger.studies(SiteCopy.KIND)
    names = {}
    for entry in site.ledger.find(Task.KIND, only):
        header = Request.of(entry.envelope).header
        names[entry.study] = header.id, header.name
    for study in (
        sorted((stored | disputed) - names.keys()) if only is None else ()
    ):  # those that ended while the site was away
        entry, *_ = site.ledger.find(SiteCopy.KIND if study in stored else DISPUTED, study)
        if run := entry.envelope.unverified(SiteCopy).findings.run:
            names[study] = run.id, run.study.name
    states = []
    for study, (study_id, name) in names.items():
        answers = site.ledger.find(Answer.KIND, study)
        state, detail = "closed", _declined(answers[-1].envelope.unverified(Answer)) if answers else ""
        if request := waiting.get(study):
            state, detail = approval.standing(site, request), _obstacle(site, request)
        elif study in disputed:
            state = "result disputed"
        elif study in stored:
            state = "result stored"
        elif answers:
            state = "sending" if study in unsent else "answered"
        states.append(StudyAtSite(study, study_id, name, state, detail))
    return states


def _obstacle(site: Site, request: Request) -> str:
    if request.understood is None:
        return f"It needs {request.shortfall}."
    objections = site.config.policy.objections(request.plan.study, site.identity.site)
    return f"outside policy: {'; '.join(objections)}" if objections else request.hold or ""


def _declined(answer: Answer) -> str:
    refusals = [reply.refusal for reply in answer.replies if reply.refusal]
    share = "" if answer.refusal else f" {len(refusals)} of {len(answer.replies)} analyses"
    return f"declined{share}: {', '.join(dict.fromkeys(refusals))}" if refusals else ""


def result(site: Site, reference: str | None) -> SiteCopy:
    """The newest, or that of one study, with its signature checked again."""
    for entry in reversed(site.ledger.find(SiteCopy.KIND, reference if len(reference or "") == 64 else None)):
        copy = keys.verify(entry.envelope, SiteCopy, *site.identity.coordinator_keys)
        run = copy.findings.run
        if reference is None or (run and approval.refers_to(reference, run.id, run.hash)):
            if site.ledger.find(DISPUTED, copy.study):
                log.warning(
                    "This study is disputed: the coordinator has signed conflicting documents about it."
                )
            return copy
    raise InputError("No such result is stored here yet. `rifl-agent studies` lists what is.")
