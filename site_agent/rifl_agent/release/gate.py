"""The one way out. Every document that leaves is made here and written to the ledger first.

`rifl.wire.outbound` lists what the documents can hold.
"""

import json
import logging
from dataclasses import dataclass

from rifl.analyses import disclosure, rounds
from rifl.analyses.steps import Step
from rifl.errors import InputError
from rifl.wire import keys
from rifl.wire.documents import Document
from rifl.wire.outbound import Acknowledgement, Answer, Enrolment, KeyChange, Note
from rifl_agent.release import approval, differencing
from rifl_agent.release.drafting import Draft, draft
from rifl_agent.storage.ledger import Entry
from rifl_agent.storage.site import Request, Site
from rifl_agent.storage.store import ReleasedCohort

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Proposal:
    """The answer that would leave, and the reason to hold it, if there is one."""

    answer: Answer
    draft: Draft
    cohort: ReleasedCohort | None = None
    hold: str | None = None


def answer(site: Site, request: Request) -> None:
    """Answer a round, once, if the site has decided to."""
    standing = approval.standing(site, request)
    if standing in ("awaiting approval", "held"):
        return
    drafted = _draft(site, request) if standing == "approved" else Draft(refusal="not_approved")
    name = request.plan.study.name
    # A person approved data that were in order, so they should mend this rather than lose the round.
    mendable = drafted.refusal in ("bad_data", "unknown_dataset")
    if mendable and approval.latest_decision(site, request.study_hash):
        raise InputError(f'Cannot answer "{name}": {drafted.detail} Mend that, or `rifl-agent decline`.')
    with site.store.transaction():
        already = site.ledger.find(Answer.KIND, request.study_hash, request.task.round)
        if already or approval.standing(site, request) != standing:  # another process acted during the fit
            return
        proposal = propose(site, request, drafted)
        if proposal.hold and not approval.lifted(site, request.study_hash, proposal.hold):
            site.store.hold_task(request.study_hash, proposal.hold)
            log.warning('Holding "%s" for `rifl-agent approve`. %s', name, proposal.hold)
            return
        if proposal.cohort:
            site.store.keep_cohort(proposal.cohort)
        site.store.queue(_record(site, proposal.answer, _study_key(site, request)))
        site.store.finish_task(request.study_hash)
    if drafted.refusal:
        log.warning('Declined "%s" (%s). %s', name, drafted.refusal, drafted.detail)
    else:
        log.info('Answered round %d of "%s".', request.task.round, name)


def preview(site: Site, request: Request) -> Proposal:
    return propose(site, request, _draft(site, request))


def propose(site: Site, request: Request, drafted: Draft) -> Proposal:
    study, round, name = request.study_hash, request.task.round, site.identity.site
    release, cohort = drafted.release, drafted.cohort
    if release is None or cohort is None:
        return Proposal(Answer(study=study, round=round, site=name, refusal=drafted.refusal), drafted)

    spec, config = request.plan.study, site.config
    record = ReleasedCohort(
        study=study,
        name=spec.name,
        dataset=spec.dataset,
        outcome=cohort.outcome,
        family=spec.model.family,
        criteria=json.dumps([criterion.model_dump(exclude_none=True) for criterion in spec.include]),
        patients=disclosure.patients(cohort.sample),
        basis=cohort.basis,
        members=cohort.members.astype("<u8").tobytes(),
        fingerprint=drafted.fingerprint,
        memory=json.dumps(
            {key: [float(value) for value in values] for key, values in release.memory.items()}
        ),
    )
    first = site.store.cohort(study) is None
    near = list(differencing.neighbours(record, site.store, config.policy.min_difference)) if first else []
    hold = " ".join(neighbour.reason for neighbour in near if neighbour.revealing) or None
    described = first and not near  # two descriptions of nearly the same patients give away the rest
    note = release.shared and Note(study=study, round=round, site=name, content=release.shared)
    message = Answer(
        study=study,
        round=round,
        site=name,
        summary=release.summary,
        flow=cohort.flow if described else None,
        baseline=cohort.baseline if described else (),
        note=keys.sign(note, _study_key(site, request)) if note else None,
    )
    return Proposal(message, drafted, record, hold)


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


def _draft(site: Site, request: Request) -> Draft:
    plan, round, config = request.plan, request.task.round, site.config
    earlier = site.store.cohort(request.study_hash)
    if not rounds.may_answer(plan.study, site.identity.site, round, _contributions(site, request)):
        return Draft(refusal="invalid_request", detail="The study's schedule does not ask this site now.")
    notes = (rounds.open_note(note, plan, request.study_hash, round - 1) for note in request.task.notes)
    step = Step(
        study=plan.study,
        site=site.identity.site,
        round=round,
        seed=plan.seed,
        minimums=config.policy.minimums,
        notes={note.site: note.content for note in notes},
        memory=json.loads(earlier.memory) if earlier else {},
    )
    return draft(step, config, site.folder, earlier.fingerprint if earlier else None)


def _contributions(site: Site, request: Request) -> set[int]:
    entries = site.ledger.find(Answer.KIND, request.study_hash)
    return {entry.round for entry in entries if entry.envelope.unverified(Answer).summary}


def _study_key(site: Site, request: Request) -> keys.Key:
    return site.key(request.plan.roster[site.identity.site])


def _record(site: Site, document: Document, *signers: keys.Key) -> Entry:
    body = keys.sign(document, *signers).to_bytes()
    study, round = getattr(document, "study", ""), getattr(document, "round", 0)
    return site.ledger.append("sent", document.KIND, body, study, round)
