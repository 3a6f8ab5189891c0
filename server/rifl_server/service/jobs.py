"""The queue of analyses: asking for one, taking turns, and publishing each once."""

import secrets
import time
from dataclasses import dataclass

from sqlalchemy import ColumnElement, func, select

from rifl.errors import RefusedError
from rifl.study.assumptions import Reanalysis
from rifl.wire.api import StudyStatus
from rifl_server.service import cost, disputes, lifecycle, studies
from rifl_server.service.access import LOCAL, Actor, digest
from rifl_server.service.lifecycle import PUBLISHED
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import results
from rifl_server.worker import Job, JobResult

ATTEMPTS = 10  # with the pauses between them, they span over 8 minutes
REANALYSES = 100
LONGEST_HOLD_SECONDS = 3600  # a claim or pause that ends later was made by a clock that has since gone back

_PENDING = results.c.state == "pending"
_GAVE_UP = "The analysis keeps ending or hanging its worker. Give the coordinator more memory, then retry it."

_earlier = results.alias()
_LAST_TURN = select(func.max(_earlier.c.started_at)).where(_earlier.c.asked_by == results.c.asked_by)


@dataclass(frozen=True)
class Claim:
    study_id: str
    label: str
    token: str
    attempt: int
    estimated_seconds: float
    job: Job

    @property
    def held(self) -> ColumnElement[bool]:
        """Not once the analysis is cancelled, finished or taken over."""
        return _key(self.study_id, self.label) & _PENDING & (results.c.claim == self.token)


def reanalyse(db: Database, actor: Actor, study_id: str, reanalysis: Reanalysis) -> StudyStatus:
    """Queue a labelled result from the same answers. Repeating the request changes nothing."""
    actor.require("analyst")
    with db.write() as tx:
        if (state := studies.find(tx, actor, study_id)["state"]) not in (*lifecycle.WITH_RESULT, "failed"):
            raise RefusedError(f"The study is {state}. Only a finished study can be re-analysed.", 409)
        plan = lifecycle.plan_of(tx, study_id)
        studies.require_sites(changed := plan.study.reanalysed(reanalysis), plan.roster)
        earlier = tx.scalar(select(results.c.reanalysis).where(_key(study_id, reanalysis.label)))
        if earlier is None:
            cost.require_affordable(changed, len(plan.roster))
            if tx.execute(select(func.count()).where(results.c.study == study_id)).scalar_one() > REANALYSES:
                raise RefusedError(f"A study has at most {REANALYSES} re-analyses. Create a new study.", 409)
            lifecycle.queue_analysis(tx, plan, actor.name, reanalysis)
            tx.record(actor.name, "reanalysis.requested", study_id, reanalysis.model_dump_json())
        elif Reanalysis.model_validate_json(earlier) != reanalysis:
            raise RefusedError("Another re-analysis has this label. Choose a new one.", 409)
        return studies.status_in(tx, actor, study_id)


def cancel(db: Database, actor: Actor, study_id: str, label: str = PUBLISHED) -> StudyStatus:
    """End a study in any round or in its analysis, or end one re-analysis. Repeating it changes nothing."""
    with db.write() as tx:
        state = _state(tx, actor, study_id, label)
        if state == "pending":
            _end(tx, actor.name, study_id, label, "cancelled", f"{actor.name} cancelled the analysis.")
        elif state is None:
            studies.cancel_round(tx, actor, study_id)
        elif state != "cancelled":
            raise RefusedError("The analysis has already ended, so it cannot be cancelled.", 409)
        return studies.status_in(tx, actor, study_id)


def retry(db: Database, actor: Actor, study_id: str, label: str = PUBLISHED) -> StudyStatus:
    """Queue a failed or cancelled analysis again. Repeating it changes nothing."""
    with db.write() as tx:
        state = _state(tx, actor, study_id, label)
        if state is None:
            raise RefusedError("The study never reached its analysis, so there is none to retry.", 409)
        if state in ("failed", "cancelled"):
            again = {"state": "pending", "error": None, "attempts": 0, "claimed_until": 0, "claim": None}
            tx.execute(results.update().where(_key(study_id, label)).values(again))
            if label == PUBLISHED:
                lifecycle.set_state(tx, study_id, "analysing", error=None)
            tx.record(actor.name, "analysis.retried", study_id, label)
        return studies.status_in(tx, actor, study_id)


def pending_lanes(tx: Transaction) -> set[int]:
    return set(tx.scalars(select(results.c.lane).where(_PENDING)))


def claim(db: Database, seconds: float, lane: int | None = None) -> Claim | None:
    """Take an analysis that nobody holds. Unless renewed, the claim lapses after `seconds`.

    Analysts take turns: it is the oldest of the one who has gone longest without.
    """
    now, token = time.time(), secrets.token_hex(8)
    free = select(results.c.study, results.c.label, results.c.reanalysis, results.c.attempts)
    free = free.where(_PENDING, ~results.c.claimed_until.between(now, now + LONGEST_HOLD_SECONDS))
    free = free.order_by(_LAST_TURN.scalar_subquery(), results.c.created_at).limit(1)
    if lane is not None:
        free = free.where(results.c.lane == lane)
    with db.read() as tx:
        if tx.execute(free).first() is None:
            return None
    with db.write() as tx:
        if (found := tx.execute(free).first()) is None:
            return None
        study_id, label, reanalysis, attempts = found
        if attempts >= ATTEMPTS:
            _end(tx, "coordinator", study_id, label, "failed", _GAVE_UP)
            return None
        held = {"attempts": attempts + 1, "claim": token, "started_at": now, "claimed_until": now + seconds}
        tx.execute(results.update().where(_key(study_id, label)).values(held))
    with db.read() as tx:
        job = Job(
            plan=(plan := lifecycle.plan_of(tx, study_id)),
            study_hash=studies.find(tx, LOCAL, study_id)["hash"],
            answers=lifecycle.signed_answers(tx, study_id),
            reanalysis=reanalysis and Reanalysis.model_validate_json(reanalysis),
        )
    return Claim(
        study_id, label, token, attempts + 1, cost.estimate(plan.study, len(plan.roster)).seconds, job
    )


def renew(db: Database, claim: Claim, seconds: float) -> bool:
    """Whether it is still held."""
    with db.write() as tx:
        return bool(
            tx.execute(
                results.update().where(claim.held).values(claimed_until=time.time() + seconds)
            ).rowcount
        )


def release(db: Database, claim: Claim) -> None:
    """Its worker is gone. The pause before the next attempt doubles each time."""
    renew(db, claim, 2 ** (claim.attempt - 1) - 1)


def finish(db: Database, claim: Claim, outcome: JobResult) -> None:
    """The first worker to finish publishes; one whose claim had lapsed and comes later changes nothing."""
    study_id, label, payload = claim.study_id, claim.label, outcome.payload
    with db.write() as tx:
        if payload is None:
            if tx.scalar(select(results.c.study).where(claim.held)):
                _end(tx, "coordinator", study_id, label, "failed", outcome.error or "")
            return
        done = results.update().where(_key(study_id, label), _PENDING).values(state="done", payload=payload)
        if not tx.execute(done).rowcount:
            return
        if label == PUBLISHED:
            lifecycle.set_state(tx, study_id, "published", result=digest(payload))
            lifecycle.notify_roster(tx, study_id)
            tx.record("coordinator", "study.published", study_id, digest(payload))
            disputes.judge(tx, study_id)
        else:
            tx.record("coordinator", "reanalysis.done", study_id, f"{label}: {digest(payload)}")


def _state(tx: Transaction, actor: Actor, study_id: str, label: str) -> str | None:
    """Of an analysis that this person may manage; None if the study has not reached it."""
    actor.require("analyst")
    studies.find(tx, actor, study_id)
    found = tx.execute(select(results.c.state, results.c.asked_by).where(_key(study_id, label))).first()
    if found is None or found.asked_by != actor.name:
        studies.owned(tx, actor, study_id)
    if found is None and label != PUBLISHED:
        raise RefusedError("No re-analysis has this label. The study's status lists them.", 404)
    return found.state if found else None


def _end(tx: Transaction, actor: str, study_id: str, label: str, state: str, cause: str) -> None:
    tx.execute(results.update().where(_key(study_id, label)).values(state=state, error=cause))
    if label == PUBLISHED:
        lifecycle.set_state(tx, study_id, state, error=cause)
        tx.record(actor, f"study.{state}", study_id, cause)
    else:
        tx.record(actor, f"reanalysis.{state}", study_id, f"{label}: {cause}")


def _key(study_id: str, label: str) -> ColumnElement[bool]:
    return (results.c.study == study_id) & (results.c.label == label)
