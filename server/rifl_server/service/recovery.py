"""Rebuilding, from the sites' own records, what a restored database has lost.

A study that may have moved on since the back-up is `recovering`. It has no deadline, and sets answers aside
without a receipt. Each site returns what was signed here about it, and sends its answers again. Then:

- A round for which any site holds a closure closes again with exactly those answers. They and the plan's seed
  give the same result.
- Any other round reopens once every site has been heard, and every receipted answer is back.
"""

import time
from collections.abc import Collection

from sqlalchemy import Select, select

from rifl.errors import RefusedError, TrustError
from rifl.results.findings import SiteCopy
from rifl.wire import keys
from rifl.wire.documents import D, Envelope
from rifl.wire.messages import Closure, Plan, Receipt
from rifl.wire.outbound import Answer, Records
from rifl_server.service import disputes, identity, lifecycle, receipts
from rifl_server.service.disputes import Promise
from rifl_server.store.database import Transaction
from rifl_server.store.tables import assignments, members, promises, site_keys, sites, studies

RECOVERING = "recovering"


def after_restore(tx: Transaction) -> None:
    lifecycle.new_epoch(tx)
    in_a_round = studies.c.state.in_((*lifecycle.TAKING_ANSWERS, RECOVERING))
    unfinished = tx.scalars(select(studies.c.id).where(in_a_round)).all()
    for study_id in unfinished:
        _hold(tx, study_id, "a back-up was restored")
    settle(tx, unfinished)


def take_records(tx: Transaction, site: str, records: Records) -> None:
    signers = identity.public_keys(tx)
    shown, closure = _verified(records, site, signers)
    study = tx.execute(studies.select().where(studies.c.hash == records.study)).first()
    if study is None:
        _adopt(tx, site, records, signers[-1])
        study = tx.execute(studies.select().where(studies.c.hash == records.study)).one()
    elif site not in lifecycle.plan_of(tx, study.id).roster:
        raise _not_its_study()
    new = disputes.keep(tx, study.id, site, shown)
    if closure and (not study.closure or len(closure.rounds) > len(Closure.read(study.closure).rounds)):
        tx.execute(
            studies.update().where(studies.c.id == study.id).values(closure=closure.to_bytes().decode())
        )
    if study.state in lifecycle.TAKING_ANSWERS and _shows_a_loss(tx, study.id, study.round, site, new):
        _hold(tx, study.id, f"{site} holds more than is here")  # so the database was restored by other means
    heard = members.update().where(members.c.study == study.id, members.c.site == site, members.c.awaited)
    if tx.execute(heard.values(awaited=False)).rowcount:
        lifecycle.notify(tx, [site])
        tx.record(site, "records.returned", study.id)
    settle(tx, [study.id])
    disputes.judge(tx, study.id)


def settle(tx: Transaction, study_ids: Collection[str] | None = None) -> None:
    """Take these recovering studies, or all, as far as what has come back allows."""
    query = select(studies.c.id, studies.c.round, studies.c.closure).where(studies.c.state == RECOVERING)
    for study_id, round, known in tx.execute(
        query if study_ids is None else query.where(studies.c.id.in_(study_ids))
    ).all():
        closed = Closure.read(known).rounds if known else ()
        if round <= len(closed):
            _close_again(tx, study_id, round, set(closed[round - 1]))
        elif not awaited(tx, study_id):
            reopen(tx, study_id, "coordinator")


def awaited(tx: Transaction, study_id: str) -> set[str]:
    """The sites that have not been heard, or whose receipted answer is not back."""
    enrolled = select(members.c.site).join(sites).where(sites.c.revoked_at.is_(None))
    unheard = enrolled.where(members.c.study == study_id, members.c.awaited)
    promised = select(promises.c.site).where(
        promises.c.study == study_id, promises.c.kind == "answer", promises.c.round == assignments.c.round
    )
    lacking = _waiting(study_id).where(assignments.c.mark.is_(None), assignments.c.site.in_(promised))
    return {*tx.scalars(unheard), *tx.scalars(lacking)}


def reopen(tx: Transaction, study_id: str, actor: str) -> None:
    """Accept all that was set aside, and go on as an open round."""
    _accept(tx, study_id, _waiting(study_id).where(assignments.c.mark.is_not(None)))
    lifecycle.give_time(tx, lifecycle.plan_of(tx, study_id))
    tx.record(actor, "study.recovered", study_id)
    lifecycle.advance(tx, [study_id])


def _hold(tx: Transaction, study_id: str, cause: str) -> None:
    lifecycle.set_state(tx, study_id, RECOVERING)
    tx.execute(members.update().where(members.c.study == study_id).values(awaited=True))
    lifecycle.notify_roster(tx, study_id)
    tx.record("coordinator", "study.recovering", study_id, cause)


def _verified(records: Records, site: str, signers: Collection[str]) -> tuple[set[Promise], Closure | None]:
    def opened(envelope: Envelope | None, kind: type[D]) -> D | None:
        """What another key signed proves nothing, but that key may be one that the restore lost."""
        is_ours = envelope and envelope.signatures[0].keyid in signers
        return keys.verify(envelope, kind, *signers) if envelope and is_ours else None

    given = [receipt for envelope in records.receipts if (receipt := opened(envelope, Receipt))]
    closure, copy = opened(records.closure, Closure), opened(records.site_copy, SiteCopy)
    endings = [ending for ending in (closure, copy) if ending]
    if {records.site, *(receipt.site for receipt in given)} != {site}:
        raise TrustError("The records hold another site's receipt or name.")
    if {*(r.study for r in given), *(ending.study for ending in endings)} - {records.study}:
        raise TrustError("The records hold another study's documents.")
    shown = {Promise("answer", receipt.round, receipt.answer) for receipt in given}
    shown.update(disputes.of_result(ending.result) for ending in endings if ending.result)
    return shown | disputes.of_rounds(closure.rounds if closure else ()), closure


def _adopt(tx: Transaction, site: str, records: Records, newest_key: str) -> None:
    """A study made after the back-up. Its roster vouches for sites, so a replaced key may not sign it."""
    if records.plan is None or records.plan.digest != records.study:
        raise _not_its_study()
    plan = keys.verify(records.plan, Plan, newest_key)
    if site not in plan.roster:
        raise _not_its_study()
    now, known = time.time(), set(tx.scalars(select(sites.c.name)))
    for name in sorted(plan.roster.keys() - known):
        row = {"name": name, "key": plan.roster[name], "cursor": "", "features": ""}
        tx.execute(sites.insert(), row | {"enrolled_at": now, "last_seen": plan.created_at.timestamp()})
        tx.execute(site_keys.insert().values(key=plan.roster[name], site=name, trusted=True))
        tx.record("coordinator", "site.recovered", name, plan.roster[name])
    lifecycle.begin(tx, plan, records.plan.payload.decode())
    _hold(tx, plan.id, f"{site} returned its plan")


def _shows_a_loss(tx: Transaction, study_id: str, round: int, site: str, shown: set[Promise]) -> bool:
    unanswered = tx.scalar(_waiting(study_id).where(assignments.c.site == site)) is not None
    return any(
        kind == "result" or at > round or (at == round and (kind == "round" or unanswered))
        for kind, at, _ in shown
    )


def _close_again(tx: Transaction, study_id: str, round: int, marks: set[str]) -> None:
    this_round = (assignments.c.study == study_id) & (assignments.c.round == round)
    if marks <= set(tx.scalars(select(assignments.c.mark).where(this_round))):
        _accept(tx, study_id, _waiting(study_id).where(assignments.c.mark.in_(marks)))
        lifecycle.close_round(tx, study_id, round, "coordinator")
        if tx.scalar(select(studies.c.state).where(studies.c.id == study_id)) == "open":
            lifecycle.set_state(tx, study_id, RECOVERING)
            settle(tx, [study_id])


def _accept(tx: Transaction, study_id: str, chosen: Select[str]) -> None:
    signer = identity.signer(tx)
    for site in tx.scalars(chosen).all():
        own = _waiting(study_id).where(assignments.c.site == site).with_only_columns(assignments.c.answer)
        envelope = Envelope.model_validate_json(tx.execute(own).scalar_one())
        answer = envelope.unverified(Answer)
        receipts.store(tx, [receipts.accepted(signer, study_id, envelope, answer, deferred=True)])


def _waiting(study_id: str) -> Select[str]:
    return select(assignments.c.site).where(lifecycle.WAITING, assignments.c.study == study_id)


def _not_its_study() -> RefusedError:
    return RefusedError(
        "No such study has this site on its roster, and the records hold no plan of one.", 403
    )
