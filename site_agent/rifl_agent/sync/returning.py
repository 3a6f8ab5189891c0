"""Giving a restored coordinator back what it signed. Answers follow by themselves, when it asks again."""

from collections.abc import Sequence

from rifl.results.findings import SiteCopy
from rifl.wire.documents import MARK_LENGTH, Envelope
from rifl.wire.messages import Closure, Holding, Inbox, Receipt, Task
from rifl.wire.outbound import Records
from rifl_agent.release import gate
from rifl_agent.storage.site import Site


def return_what_is_lacking(site: Site, inbox: Inbox) -> None:
    """Call inside a transaction, before the inbox replaces the open tasks."""
    lacking = dict.fromkeys(inbox.records_wanted, False)
    if inbox.holdings is not None:
        open_studies = {request.study_hash for request in site.requests()}
        for study in sorted({*open_studies, *site.ledger.studies(Receipt.KIND, Closure.KIND, SiteCopy.KIND)}):
            holding = inbox.holdings.get(study[:MARK_LENGTH])
            if holding is None or _holds_more(site, study, holding):
                lacking[study] = holding is None
    for study, is_unknown in lacking.items():
        return_records(site, study, with_plan=is_unknown)


def return_records(site: Site, study: str, *, with_plan: bool = False) -> None:
    tasks = _signed_here(site, Task.KIND, study) if with_plan else []
    if with_plan and not tasks:
        return  # it never reached this site as a task, or it is another coordinator's
    closure = _furthest(_signed_here(site, Closure.KIND, study))
    copies = (
        [] if closure and closure.unverified(Closure).result else _signed_here(site, SiteCopy.KIND, study)
    )
    receipts = {receipt.digest: receipt for receipt in _signed_here(site, Receipt.KIND, study)}
    records = Records(
        study=study,
        site=site.identity.site,
        plan=tasks[-1].unverified(Task).plan if tasks else None,
        receipts=tuple(receipts.values()),
        closure=closure,
        site_copy=copies[0] if copies else None,
    )
    gate.return_records(site, records)


def _holds_more(site: Site, study: str, holding: Holding) -> bool:
    receipts = (envelope.unverified(Receipt) for envelope in _signed_here(site, Receipt.KIND, study))
    if any(receipt.answer[:MARK_LENGTH] not in holding.answers for receipt in receipts):
        return True
    furthest = _furthest(_signed_here(site, Closure.KIND, study))
    closure = furthest.unverified(Closure) if furthest else None
    if closure and closure.result:
        return closure.result[:MARK_LENGTH] != holding.result
    if copies := _signed_here(site, SiteCopy.KIND, study):
        return copies[0].unverified(SiteCopy).result[:MARK_LENGTH] != holding.result
    return closure is not None and len(closure.rounds) >= holding.round


def _furthest(closures: Sequence[Envelope]) -> Envelope | None:
    """Of equals, the first: it is the one that a later one would contradict."""
    return max(closures, key=lambda envelope: len(envelope.unverified(Closure).rounds), default=None)


def _signed_here(site: Site, kind: str, study: str) -> list[Envelope]:
    """A folder may have served another consortium before, whose documents are not this one's to see."""
    envelopes = [entry.envelope for entry in site.ledger.find(kind, study)]
    trusted = site.identity.coordinator_keys if envelopes else ()
    return [envelope for envelope in envelopes if envelope.signatures[0].keyid in trusted]
