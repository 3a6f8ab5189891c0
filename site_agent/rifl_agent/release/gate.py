"""The one way out. Every document that leaves is made here and written to the ledger first.

`rifl.wire.outbound` lists the documents, and `rifl.disclosure.summaries` the numbers in them.
"""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rifl import limits, rounds
from rifl.disclosure.rules import rules_of
from rifl.errors import UnreachableError
from rifl.wire import keys
from rifl.wire.documents import Document
from rifl.wire.outbound import Acknowledgement, Answer, Delay, Enrolment, KeyChange, Note, Notice, Records
from rifl_agent.data.reading import require_settled
from rifl_agent.release import approval, similar, waiting
from rifl_agent.release.drafting import Draft, Drafter
from rifl_agent.storage.ledger import Entry
from rifl_agent.storage.site import Request, Site
from rifl_agent.storage.store import PastRelease

log = logging.getLogger(__name__)


CHANGED = "The data, or the site's settings, have changed since a person approved the answer."
_MENDABLE = ("bad_data", "invalid_time")


@dataclass(frozen=True)
class Preview:
    """The answer that would leave, and what a person needs to judge it."""

    answer: Answer
    drafts: Sequence[Draft]
    tally: similar.Tally
    data: str  # what an approval binds


def answer(site: Site, request: Request) -> None:
    """Answer a round, once, if the site has decided to. Until then, say why it has not."""
    standing, name, study = approval.standing(site, request), request.header.name, request.study_hash
    if standing in ("awaiting approval", "held"):
        with site.store.transaction():
            return _notify(site, request, "awaiting_approval")
    if standing == "upgrade needed" or (standing != "declined" and not waiting.is_due(site, request)):
        return None
    before, outage = "", None
    if standing == "declined":
        drafts = [Draft(analysis).decline("not_approved") for analysis in request.plan.study.analyses]
    else:
        before = waiting.circumstances(site, request)
        try:
            drafts = _drafts(site, request, settled=True)
        except UnreachableError as error:
            drafts, outage = [], error
    with site.store.transaction():
        if _has_moved_on(site, request, standing):  # another process acted during the fit
            return None
        if outage:
            log.warning('Cannot answer "%s" yet. %s', name, outage)
            return _wait(site, request, before, (), outage)
        ready = _preview(site, request, drafts)
        faulty = _to_mend(site, request, ready)
        if standing != "declined" and (hold := _hold(site, request, ready, faulty=bool(faulty))):
            site.store.hold_task(study, hold)
            log.warning('Holding "%s" for `rifl-agent approve`. %s', name, hold)
            return _notify(site, request, "awaiting_approval")
        if faulty:
            log.warning('"%s" needs attention (%s). %s', name, faulty[0].reply.refusal, _see(request))
            return _wait(site, request, before, faulty)
        _remember(site, request, ready)
        site.store.queue(_record(site, ready.answer, _study_key(site, request)))
        site.store.finish_task(study)
    for draft in drafts:
        if draft.reply.refusal:
            log.warning('Declined "%s" (%s). %s', draft.analysis.name, draft.reply.refusal, _see(request))
    if not ready.answer.refusal:
        log.info('Answered round %d of "%s".', request.task.round, name)
    return None


def withdraw_notices(site: Site) -> None:
    """Those of rounds that are answered or closed. No receipt takes a carried notice off the queue."""
    if notices := [entry for entry in site.store.outbox() if entry.kind == Notice.KIND]:
        still_open = {(request.study_hash, request.task.round) for request in site.requests()}
        for entry in notices:
            if (entry.study, entry.round) not in still_open:
                site.store.unqueue(entry)


def preview(site: Site, request: Request) -> Preview:
    return _preview(site, request, _drafts(site, request))


def enrolment(site: Site, secret: str) -> Entry:
    """The same invitation always gives the same enrolment, so a lost reply costs nothing."""
    with site.store.transaction():
        for entry in site.ledger.find(Enrolment.KIND):
            if entry.envelope.unverified(Enrolment).secret == secret:
                return entry
        key = site.new_key()
        return _record(site, Enrolment(secret=secret, public_key=key.public), key)


def change_key(site: Site) -> None:
    with site.store.transaction():
        if not any(entry.kind == KeyChange.KIND for entry in site.store.outbox()):
            old, new = site.key(), site.new_key()
            site.store.queue(_record(site, KeyChange(old_key=old.public, new_key=new.public), old, new))


def acknowledge(site: Site, study_hash: str) -> None:
    """Call inside the transaction that stores the result."""
    key = site.key()
    earlier = site.ledger.find(Acknowledgement.KIND, study_hash)
    if earlier and earlier[-1].envelope.signatures[0].keyid == key.public:
        site.store.queue(earlier[-1])
    else:
        site.store.queue(_record(site, Acknowledgement(study=study_hash, site=site.identity.site), key))


def return_records(site: Site, records: Records) -> None:
    """Call inside a transaction. They hold nothing but documents that the coordinator signed."""
    key = site.key()
    body = keys.sign(records, key).to_bytes()
    earlier = (entry for entry in site.ledger.find(Records.KIND, records.study) if entry.body == body)
    site.store.queue(next(earlier, None) or _record(site, records, key))


def _has_moved_on(site: Site, request: Request, standing: approval.ApprovalState) -> bool:
    answered = site.ledger.find(Answer.KIND, request.study_hash, request.task.round)
    return bool(answered) or approval.standing(site, request) != standing


def _to_mend(site: Site, request: Request, ready: Preview) -> list[Draft]:
    """The drafts whose faults the whole answer should wait for."""
    decision = approval.latest_decision(site, request.study_hash)
    if decision is None and site.config.policy.on_faults == "decline":
        return []
    if decision and decision.data == ready.data:  # the person saw them, and let the rest go
        return []
    # A site that never had the data set has nothing to mend.
    mendable = (*_MENDABLE, "unknown_dataset") if decision else _MENDABLE
    faulty = [draft for draft in ready.drafts if draft.reply.refusal in mendable]
    return [] if not ready.answer.refusal and waiting.is_last_call(site, request) else faulty


def _wait(
    site: Site, request: Request, before: str, faulty: Sequence[Draft], outage: UnreachableError | None = None
) -> None:
    if not waiting.record(site, request, before, outage):
        return
    site.store.hold_task(request.study_hash, approval.NEEDS_ATTENTION)
    # A notice tells of a fault as a refusal would, so it counts as one.
    known = {release.question for release in site.store.releases()}
    site.store.keep_releases(r for r in _releases(site, request, faulty) if r.question not in known)
    at_fault = {column for draft in faulty for column in draft.columns}
    columns = [name for name in request.plan.study.columns_at(site.identity.site) if name in at_fault]
    _notify(site, request, "needs_attention", tuple(columns[: limits.TERMS]))


def _notify(site: Site, request: Request, delay: Delay, columns: tuple[str, ...] = ()) -> None:
    """Call inside a transaction. Only a change is sent."""
    study, round = request.study_hash, request.task.round
    earlier = site.ledger.find(Notice.KIND, study, round)
    if earlier:
        last = earlier[-1].envelope.unverified(Notice)
        if (last.delay, last.columns) == (delay, columns):
            return
        site.store.unqueue(earlier[-1])
    sequence, name = len(earlier) + 1, site.identity.site
    notice = Notice(study=study, round=round, site=name, sequence=sequence, delay=delay, columns=columns)
    site.store.queue(_record(site, notice, site.key()))


def _drafts(site: Site, request: Request, *, settled: bool = False) -> list[Draft]:
    plan, round, name, study = request.plan, request.task.round, site.identity.site, request.study_hash
    contributions = _contributions(site, request)
    if not rounds.may_answer(plan.study, name, round, contributions):
        detail = "The study's schedule does not ask this site now."
        return [Draft(analysis).decline("invalid_request", detail) for analysis in plan.study.analyses]
    if settled and (source := site.config.datasets.get(plan.study.dataset)):
        require_settled(source, site.folder)
    notes = (rounds.open_note(note, plan, study, round - 1) for note in request.task.notes)
    received = {note.site: note.content for note in notes}
    earlier = site.store.memory(study) if contributions else None
    drafter = Drafter(
        plan.study, name, site.config, site.folder, site.noise_secret(), plan.seed, round, received, earlier
    )
    return drafter.drafts()


def _preview(site: Site, request: Request, drafts: Sequence[Draft]) -> Preview:
    study, round, name, policy = (
        request.study_hash,
        request.task.round,
        site.identity.site,
        site.config.policy,
    )
    for draft in drafts:
        reply = draft.reply
        for part in filter(None, (reply.summary, reply.flow, *reply.baseline, reply.steps, draft.shared)):
            rules_of(type(part))  # raises unless each of its fields declares one
    note = drafts[0].shared and Note(study=study, round=round, site=name, content=drafts[0].shared)
    message = Answer(
        study=study,
        round=round,
        site=name,
        replies=tuple(draft.reply for draft in drafts),
        note=keys.sign(note, _study_key(site, request)) if note else None,
    )
    tally = similar.tally(_releases(site, request, drafts), site.store.releases(), policy.similar_releases)
    if policy.exact:  # there is no noise to wear down
        tally = replace(tally, hold=None, counted=())
    seen = [
        policy.exact,
        policy.minimums.model_dump(),
        *((draft.release and draft.release.question, draft.reply.refusal) for draft in drafts),
    ]
    return Preview(message, drafts, tally, hashlib.sha256(json.dumps(seen).encode()).hexdigest())


def _hold(site: Site, request: Request, ready: Preview, *, faulty: bool) -> str | None:
    """Later rounds run on the first one's data, or not at all."""
    if _contributions(site, request):
        return None
    decision = approval.latest_decision(site, request.study_hash)
    if decision and faulty:  # they will be asked again once it is mended
        return None
    if decision and decision.data == ready.data:
        return None if decision.despite else ready.tally.hold
    return ready.tally.hold if approval.has_standing_rule(site, request) else CHANGED


def _remember(site: Site, request: Request, ready: Preview) -> None:
    known = {release.question for release in site.store.releases()}
    site.store.keep_releases(r for r in _releases(site, request, ready.drafts) if r.question not in known)
    site.store.keep_releases(release._replace(reviewed=True) for release in ready.tally.counted)
    if memory := ready.drafts[0].memory:
        site.store.keep_memory(request.study_hash, memory)


def _releases(site: Site, request: Request, drafts: Sequence[Draft]) -> list[PastRelease]:
    """A study counts in the first round that the site answers. Refusals count too: they are blurred."""
    releases = [] if _contributions(site, request) else [draft.release for draft in drafts if draft.release]
    if (
        drafts and drafts[0].memory
    ):  # a later round's noise depends on the peers' notes, so no study repeats another
        return [release._replace(question=release.question + request.study_hash) for release in releases]
    return releases


def _contributions(site: Site, request: Request) -> set[int]:
    entries = site.ledger.find(Answer.KIND, request.study_hash)
    earlier = (entry for entry in entries if entry.round < request.task.round)
    return {entry.round for entry in earlier if not entry.envelope.unverified(Answer).refusal}


def _see(request: Request) -> str:
    """The cause may quote a cell, so it stays out of the log."""
    return f"`rifl-agent show {request.study_hash[:12]}` says why."


def _study_key(site: Site, request: Request) -> keys.Key:
    return site.key(request.plan.roster[site.identity.site])


def _record(site: Site, document: Document, *signers: keys.Key) -> Entry:
    body = keys.sign(document, *signers).to_bytes()
    study, round = getattr(document, "study", ""), getattr(document, "round", 0)
    return site.ledger.append("sent", document.KIND, body, study, round)
