"""The one way in. Nothing from the coordinator is stored or acted on until it verifies."""

import logging

from rifl import rounds
from rifl.errors import TrustError
from rifl.results.findings import Findings, SiteCopy
from rifl.wire import keys
from rifl.wire.documents import Envelope
from rifl.wire.messages import Authority, Closure, Delivery, Inbox, Receipt, Task
from rifl.wire.outbound import Acknowledgement, Answer, Enrolment, KeyChange
from rifl_agent.release import gate
from rifl_agent.storage.ledger import Entry
from rifl_agent.storage.site import Request, Site
from rifl_agent.sync import returning
from rifl_agent.sync.faults import Faults

log = logging.getLogger(__name__)

DISPUTED = "disputed-result"


def receive(site: Site, inbox: Inbox) -> None:
    """Take in all that verifies; then raise the first fault, if anything did not."""
    with Faults() as faults, site.store.transaction():
        identity = site.identity
        current = keys.follow(inbox.keys, identity.coordinator_keys[-1])
        chain = (*(key for key in identity.coordinator_keys if key not in current), *current)
        if chain != identity.coordinator_keys:
            site.store.set_identity(identity.model_copy(update={"coordinator_keys": chain}))
        for entry in site.store.outbox():
            if entry.kind == Acknowledgement.KIND or (inbox.site_key and new_key_of(entry) == inbox.site_key):
                settle(site, entry)  # a result that is offered again is acknowledged again below
        tasks: dict[str, Envelope] = {}
        for receipt in inbox.receipts:
            with faults.noted():
                take_receipt(site, receipt)
        if inbox.authority:
            with faults.noted():
                _take_authority(site, inbox.authority)
        for closure in inbox.closures:
            with faults.noted():
                _keep(site, Closure.KIND, closure.to_bytes(), keys.verify(closure, Closure, chain[-1]).study)
        with faults.noted():
            returning.return_what_is_lacking(site, inbox)
        for task in inbox.tasks:
            with faults.noted():
                tasks |= _take_task(site, task)
        for delivery in inbox.deliveries:
            with faults.noted():
                _take_result(site, delivery)
        site.store.set_tasks(tasks)


def receive_delivery(site: Site, delivery: Delivery) -> None:
    """One that was too large for the inbox."""
    with Faults() as faults, site.store.transaction(), faults.noted():
        _take_result(site, delivery)


def new_key_of(entry: Entry) -> str | None:
    if entry.kind == Enrolment.KIND:
        return entry.envelope.unverified(Enrolment).public_key
    return entry.envelope.unverified(KeyChange).new_key if entry.kind == KeyChange.KIND else None


def settle(site: Site, entry: Entry) -> None:
    """The coordinator has accepted this document."""
    site.store.unqueue(entry)
    if key := new_key_of(entry):
        site.store.set_identity(site.identity.model_copy(update={"key": key}))


def take_receipt(site: Site, envelope: Envelope) -> None:
    receipt = keys.verify(envelope, Receipt, *site.identity.coordinator_keys)
    answers = site.ledger.find(Answer.KIND, receipt.study, receipt.round)
    if not answers or answers[0].envelope.digest != receipt.answer:
        raise TrustError("The receipt is for an answer that this site did not send.")
    _keep(site, Receipt.KIND, envelope.to_bytes(), receipt.study, receipt.round)
    settle(site, answers[0])


def _take_authority(site: Site, envelope: Envelope) -> None:
    identity = site.identity
    new = keys.verify(envelope, Authority, identity.coordinator_keys[-1])
    earlier = (entry.envelope.unverified(Authority).number for entry in site.ledger.find(Authority.KIND))
    if new.certificate != identity.authority and new.number >= max(earlier, default=0):
        site.ledger.append("received", Authority.KIND, envelope.to_bytes())
        site.store.set_identity(identity.model_copy(update={"authority": new.certificate}))
        log.info("Now trusting the coordinator's new certificate authority.")


def _take_task(site: Site, envelope: Envelope) -> dict[str, Envelope]:
    identity = site.identity
    task = keys.verify(envelope, Task, identity.coordinator_keys[-1])
    request = Request.of(envelope)  # the task's signature covers its plan
    header, study = request.header, request.study_hash
    if identity.site not in header.roster:
        raise TrustError(f'This site is not on the roster of "{header.name}".')
    site.key(header.roster[identity.site])  # without it, the study cannot be answered
    if plan := request.understood:
        senders = [rounds.open_note(note, plan, study, task.round - 1).site for note in task.notes]
        if len(set(senders)) < len(senders):
            raise TrustError("The request holds two notes from one site.")
    if _keep(site, Task.KIND, envelope.to_bytes(), study, task.round):
        log.info('Asked for round %d of "%s" (%s).', task.round, header.name, study[:12])
        if plan is None:
            log.warning('Upgrade needed: "%s" needs %s.', header.name, request.shortfall)
    if answers := site.ledger.find(Answer.KIND, study, task.round):
        site.store.queue(answers[0])  # the coordinator lacks it: the same bytes go again
        return {}
    return {study: envelope}


def _take_result(site: Site, delivery: Delivery) -> None:
    identity = site.identity
    copy = keys.verify(delivery.site_copy, SiteCopy, identity.coordinator_keys[-1])
    if copy.site != identity.site or copy.findings.run is None or copy.findings.run.hash != copy.study:
        raise TrustError("The result is for another site or study.")
    if delivery.bundle:
        keys.verify(delivery.bundle.result, Findings, *identity.coordinator_keys)
        if delivery.bundle.result.digest != copy.result:
            raise TrustError("The bundle is not that of this result.")
    used = {digest for report in copy.findings.sites if report.name == copy.site for digest in report.answers}
    sent = {entry.envelope.digest: entry for entry in site.ledger.find(Answer.KIND, copy.study)}
    receipts = site.ledger.find(Receipt.KIND, copy.study)
    stored = site.ledger.find(SiteCopy.KIND, copy.study)
    closures = [entry.envelope.unverified(Closure) for entry in site.ledger.find(Closure.KIND, copy.study)]
    if any(closure.disputed and closure.result == copy.result for closure in closures):
        gate.acknowledge(site, copy.study)  # the coordinator knows, and need not offer it again
        return _dispute(site, delivery, copy, "conflicts with what the coordinator signed earlier")
    if not {entry.envelope.unverified(Receipt).answer for entry in receipts} <= used:
        return _dispute(site, delivery, copy, "leaves out an answer for which this site holds a receipt")
    if not used <= set(sent):
        return _dispute(site, delivery, copy, "cites an answer that this ledger, perhaps a back-up, lacks")
    earlier = {entry.envelope.unverified(SiteCopy).result for entry in stored}
    if earlier.union(closure.result for closure in closures) - {None, copy.result}:
        return _dispute(site, delivery, copy, "differs from the one that this site has stored")
    if not stored:
        _keep(site, SiteCopy.KIND, delivery.site_copy.to_bytes(), copy.study)
        log.info('Verified and stored the result of "%s".', copy.findings.name)
    if delivery.bundle:
        _keep(site, "bundle", delivery.bundle.to_bytes(), copy.study)
    for entry in sent.values():
        site.store.unqueue(entry)
    return gate.acknowledge(site, copy.study)


def _dispute(site: Site, delivery: Delivery, copy: SiteCopy, fault: str) -> None:
    """It is offered again until acknowledged, but is a fault only the first time."""
    if _keep(site, DISPUTED, delivery.site_copy.to_bytes(), copy.study):
        returning.return_records(site, copy.study)
        raise TrustError(
            f'The result of "{copy.findings.name}" {fault}. The ledger keeps it. Tell the consortium.'
        )


def _keep(site: Site, kind: str, body: bytes, study: str, round: int = 0) -> bool:
    """Write a document to the ledger unless it is there; say whether it was new."""
    if any(entry.body == body for entry in site.ledger.find(kind, study, round)):
        return False
    site.ledger.append("received", kind, body, study, round)
    return True
