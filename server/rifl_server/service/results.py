"""Results: asking for one, claiming its analysis, publishing it once, and handing it out."""

import time
from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import ColumnElement, func, select

from rifl.errors import RefusedError
from rifl.report.result import Result
from rifl.results.findings import Findings
from rifl.study.assumptions import Reanalysis
from rifl.wire.api import SignedResult, StudyStatus
from rifl.wire.messages import Bundle, Plan
from rifl_server.service import identity, lifecycle, studies
from rifl_server.service.access import Actor, digest
from rifl_server.service.lifecycle import PUBLISHED
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import results
from rifl_server.worker import Job, JobResult

ATTEMPTS = 20  # an analysis that ends its worker every time must not block the others for ever
REANALYSES = 100

_PENDING = results.c.state == "pending"
_ANY_PENDING = select(results.c.study).where(_PENDING).limit(1)


@dataclass(frozen=True)
class Claim:
    study_id: str
    label: str
    attempt: int
    job: Job


def reanalyse(db: Database, actor: Actor, study_id: str, reanalysis: Reanalysis) -> StudyStatus:
    """Queue a labelled result from the same answers. Repeating the request changes nothing."""
    actor.require("analyst")
    wanted, label = reanalysis.model_dump_json(), reanalysis.label
    with db.write() as tx:
        if (state := studies.find(tx, study_id)["state"]) not in ("published", "failed"):
            raise RefusedError(f"The study is {state}. Only a finished study can be re-analysed.", 409)
        plan = lifecycle.plan_of(tx, study_id)
        studies.require_sites(plan.study.reanalysed(reanalysis), plan.roster)
        earlier = tx.scalar(select(results.c.reanalysis).where(_result_key(study_id, label)))
        if earlier is None:
            if tx.execute(select(func.count()).where(results.c.study == study_id)).scalar_one() > REANALYSES:
                raise RefusedError(f"A study has at most {REANALYSES} re-analyses. Create a new study.", 409)
            lifecycle.queue_analysis(tx, study_id, label, wanted)
            tx.record(actor.name, "reanalysis.requested", study_id, wanted)
        elif Reanalysis.model_validate_json(earlier) != reanalysis:
            raise RefusedError("Another re-analysis has this label. Choose a new one.", 409)
    return studies.status(db, study_id)


def any_pending(tx: Transaction) -> bool:
    return tx.execute(_ANY_PENDING).first() is not None


def claim(db: Database, seconds: float) -> Claim | None:
    """Take the oldest analysis that nobody holds. Unless renewed, the claim lapses after `seconds`."""
    free = select(results.c.study, results.c.label, results.c.reanalysis, results.c.attempts)
    free = free.where(_PENDING, results.c.claimed_until < time.time()).order_by(results.c.created_at).limit(1)
    with db.read() as tx:
        if tx.execute(free).first() is None:
            return None
    with db.write() as tx:
        if (found := tx.execute(free).first()) is None:
            return None
        study_id, label, reanalysis, attempts = found
        if attempts >= ATTEMPTS:
            _finish(tx, study_id, label, None, "The analysis keeps ending its worker. Give it more memory.")
            return None
        held = {"attempts": attempts + 1, "claimed_until": time.time() + seconds}
        tx.execute(results.update().where(_result_key(study_id, label)).values(held))
    with db.read() as tx:
        job = Job(
            plan=lifecycle.plan_of(tx, study_id),
            study_hash=studies.find(tx, study_id)["hash"],
            answers=lifecycle.signed_answers(tx, study_id),
            reanalysis=reanalysis and Reanalysis.model_validate_json(reanalysis),
        )
    return Claim(study_id, label, attempts + 1, job)


def renew(db: Database, claim: Claim, seconds: float) -> None:
    """A claim that was taken over no longer counts, so it cannot release its successor's."""
    still_ours = _PENDING & (results.c.attempts == claim.attempt)
    held = results.update().where(_result_key(claim.study_id, claim.label), still_ours)
    with db.write() as tx:
        tx.execute(held.values(claimed_until=time.time() + seconds))


def finish(db: Database, claim: Claim, outcome: JobResult) -> None:
    """The first worker to finish publishes; one whose claim had lapsed and comes later changes nothing."""
    with db.write() as tx:
        _finish(tx, claim.study_id, claim.label, outcome.payload, outcome.error)


def opened(db: Database, study_id: str, label: str = PUBLISHED) -> Result:
    with db.read() as tx:
        return _opened(stored(tx, study_id, label))


def as_json(db: Database, study_id: str, label: str = PUBLISHED) -> bytes:
    """With every field, and the first analysis's at the top too. What is signed leaves those out."""
    with db.read() as tx:
        return _as_json(stored(tx, study_id, label))


@lru_cache(maxsize=4)
def _opened(payload: str) -> Result:
    return Result.of(Findings.read(payload), digest(payload))


@lru_cache(maxsize=4)
def _as_json(payload: str) -> bytes:
    return _opened(payload).model_dump_json().encode()


def signed(db: Database, study_id: str, label: str = PUBLISHED) -> SignedResult:
    with db.read() as tx:
        signer = identity.signer(tx)
        return SignedResult(keys=signer.chain, result=signer.seal(Findings, stored(tx, study_id, label)))


def bundle(db: Database, study_id: str, label: str = PUBLISHED) -> Bundle:
    with db.read() as tx:
        return assemble_bundle(tx, study_id, label)


def assemble_bundle(tx: Transaction, study_id: str, label: str) -> Bundle:
    signer = identity.signer(tx)
    return Bundle(
        result=signer.seal(Findings, stored(tx, study_id, label)),
        keys=signer.chain,
        plan=signer.seal(Plan, lifecycle.plan_payload(tx, study_id)),
        answers=lifecycle.signed_answers(tx, study_id),
    )


def stored(tx: Transaction, study_id: str, label: str) -> str:
    found = tx.execute(select(results.c.payload, results.c.error).where(_result_key(study_id, label))).first()
    if found and found.payload:
        return str(found.payload)
    state = studies.find(tx, study_id)["state"]
    if found:
        raise RefusedError(found.error or "The analysis is running. Wait for it, then ask again.", 409)
    if label != PUBLISHED:
        raise RefusedError("No re-analysis has this label. The study's status lists them.", 404)
    raise RefusedError(f"The study is {state} and has no result. Its status shows each site's part.", 409)


def _finish(tx: Transaction, study_id: str, label: str, payload: str | None, error: str | None) -> None:
    outcome = {"state": "done" if payload else "failed", "payload": payload, "error": error}
    if not tx.execute(
        results.update().where(_result_key(study_id, label), _PENDING).values(outcome)
    ).rowcount:
        return
    detail = digest(payload) if payload else error or ""
    if label == PUBLISHED:
        state = "published" if payload else "failed"
        lifecycle.set_state(tx, study_id, state, error=error)
        lifecycle.notify_roster(tx, study_id)
        tx.record("coordinator", f"study.{state}", study_id, detail)
    else:
        tx.record("coordinator", f"reanalysis.{outcome['state']}", study_id, f"{label}: {detail}")


def _result_key(study_id: str, label: str) -> ColumnElement[bool]:
    return (results.c.study == study_id) & (results.c.label == label)
