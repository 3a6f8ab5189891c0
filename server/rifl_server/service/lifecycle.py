"""A study's life cycle, from round to round. Each function is a part of the caller's transaction."""

import hashlib
import secrets
import time
from collections.abc import Collection

from sqlalchemy import Select, bindparam, func, select

from rifl import rounds
from rifl.rounds import Answers
from rifl.study.assumptions import Reanalysis
from rifl.study.durations import duration
from rifl.study.features import required
from rifl.study.study import Study
from rifl.wire import feature_list
from rifl.wire.documents import Envelope
from rifl.wire.messages import Plan
from rifl.wire.outbound import Answer
from rifl_server.service import cost
from rifl_server.store.database import Transaction
from rifl_server.store.tables import (
    assignments,
    coordinator,
    members,
    plans,
    results,
    site_keys,
    sites,
    studies,
)

PUBLISHED = ""  # the label of the result that sites receive
TAKING_ANSWERS = ("open", "stalled")
WITH_RESULT = ("published", "disputed")
GRACE_SECONDS = 120
WAITING = assignments.c.state == "waiting"

_ABSENT = {"state": "absent", "answer": None, "mark": None}
_NEW_CURSOR = sites.update().where(sites.c.name.in_(bindparam("names"))).values(cursor=bindparam("new"))
_ROUND_STATE = select(
    studies.c.id,
    studies.c.state,
    studies.c.round,
    select(assignments.c.site).where(WAITING, assignments.c.study == studies.c.id).exists().label("waiting"),
).where(studies.c.id.in_(bindparam("ids")))


def plan_payload(tx: Transaction, study_id: str) -> str:
    payload: str = tx.execute(select(plans.c.payload).where(plans.c.study == study_id)).scalar_one()
    return payload


def plan_of(tx: Transaction, study_id: str) -> Plan:
    return tx.cached(("plan", study_id), lambda: Plan.read(plan_payload(tx, study_id)))


def signed_answers(tx: Transaction, study_id: str) -> tuple[str, ...]:
    """Their envelopes as JSON, by round and site."""
    query = select(assignments.c.round, assignments.c.site, assignments.c.answer).where(
        assignments.c.study == study_id
    )
    rows = tx.execute(query.where(assignments.c.digest.is_not(None)))
    return tuple(answer for _, _, answer in sorted(map(tuple, rows)))


def marks(tx: Transaction, study_id: str, closed: int) -> tuple[tuple[str, ...], ...]:
    """Of the answers in each closed round."""
    query = select(assignments.c.round, assignments.c.mark).where(assignments.c.study == study_id)
    rows = tx.execute(query.where(assignments.c.digest.is_not(None))).all()
    return tuple(tuple(sorted(mark for at, mark in rows if at == done + 1)) for done in range(closed))


def before_round(tx: Transaction, study_id: str, round: int) -> Answers:
    """The answers of the closed rounds, for a round whose opening is committed."""
    return tx.cached(("transcript", study_id, round), lambda: _transcript(tx, study_id, round - 1))


def new_cursor() -> str:
    return secrets.token_hex(8)  # not a counter, which would repeat after a restore


def new_epoch(tx: Transaction) -> None:
    """Each site's next inbox is then as on connecting."""
    tx.execute(coordinator.update().values(epoch=secrets.token_hex(4)))


def notify(tx: Transaction, names: Collection[str]) -> None:
    """Mark these sites' inboxes as changed."""
    tx.execute(_NEW_CURSOR, {"names": list(names), "new": new_cursor()})


def notify_roster(tx: Transaction, study_id: str) -> None:
    notify(tx, tx.scalars(select(members.c.site).where(members.c.study == study_id)).all())


def set_state(tx: Transaction, study_id: str, state: str, **values: object) -> None:
    tx.execute(studies.update().where(studies.c.id == study_id).values(state=state, **values))


def begin(tx: Transaction, plan: Plan, payload: str, request_key: str | None = None) -> str:
    """Store a frozen study and open its first round. Returns its hash."""
    study, study_hash = plan.study, hashlib.sha256(payload.encode()).hexdigest()
    row = {
        "id": plan.id,
        "number": (tx.scalar(select(func.max(studies.c.number))) or 0) + 1,
        "hash": study_hash,
        "series": tx.scalar(series_of(study.repeats)) or study.repeats or study_hash,
        "name": study.name,
        "analysis": study.analyses[0].kind,
        "rounds": len(study.schedule),
        "created_by": plan.asked_by or "coordinator",
        "created_at": plan.created_at.timestamp(),
        "fingerprint": fingerprint(study),
        "features": feature_list.join(required(study)),
        "request_key": request_key,
    }
    tx.execute(studies.insert(), row | {"state": "open", "round": 1, "deadline": 0})
    tx.execute(plans.insert(), {"study": plan.id, "payload": payload})
    fresh = {"study": plan.id, "acknowledged": False, "awaited": False, "disputes": False}
    tx.execute(members.insert(), [fresh | {"site": site} for site in plan.roster])
    open_round(tx, plan, 1, rounds.asked(study, plan.roster, []))
    return study_hash


def series_of(study_hash: str | None) -> Select[str]:
    return select(studies.c.series).where(studies.c.hash == study_hash)


def fingerprint(study: Study) -> str:
    return hashlib.sha256(study.model_dump_json(exclude_defaults=True).encode()).hexdigest()


def open_round(tx: Transaction, plan: Plan, round: int, asked: Collection[str]) -> None:
    # After a restore, a roster may hold a key that is yet to be sent again.
    distrusted = set(tx.scalars(select(site_keys.c.key).where(~site_keys.c.trusted)))
    revoked = set(tx.scalars(select(sites.c.name).where(sites.c.revoked_at.is_not(None))))
    states = {s: "absent" if s in revoked or plan.roster[s] in distrusted else "waiting" for s in asked}
    tx.execute(
        assignments.insert(),
        [{"study": plan.id, "round": round, "site": s, "state": states[s]} for s in asked],
    )
    deadline = time.time() + duration(plan.study.deadline).total_seconds()
    set_state(tx, plan.id, "open", round=round, deadline=deadline)
    notify(tx, asked)


def end_round(tx: Transaction, study_id: str) -> None:
    absent = assignments.update().where(WAITING, assignments.c.study == study_id).values(_ABSENT)
    notify(tx, tx.scalars(absent.returning(assignments.c.site)).all())


def close_round(tx: Transaction, study_id: str, round: int, actor: str) -> bool:
    """If the quorum holds, go on to the next round or to the analysis."""
    plan, replied = plan_of(tx, study_id), _replied(tx, study_id, round)
    if not _is_quorum(tx, plan, round, replied):
        return False
    end_round(tx, study_id)
    tx.record(actor, "round.closed", study_id, f"round {round}, {len(replied)} replies")
    last = round == tx.scalar(select(studies.c.rounds).where(studies.c.id == study_id))
    if not last and (asked := rounds.asked(plan.study, plan.roster, _transcript(tx, study_id, round))):
        open_round(tx, plan, round + 1, asked)
    else:
        set_state(tx, study_id, "analysing")
        queue_analysis(tx, plan, plan.asked_by or "")
    return True


def queue_analysis(tx: Transaction, plan: Plan, asked_by: str, reanalysis: Reanalysis | None = None) -> None:
    study = plan.study.reanalysed(reanalysis) if reanalysis else plan.study
    job = {
        "study": plan.id,
        "label": reanalysis.label if reanalysis else PUBLISHED,
        "reanalysis": reanalysis and reanalysis.model_dump_json(),
        "asked_by": asked_by,
        "lane": cost.lane(study, len(plan.roster)),
        "created_at": time.time(),
    }
    tx.execute(
        results.insert(), job | {"state": "pending", "attempts": 0, "claimed_until": 0, "started_at": 0}
    )


def advance(tx: Transaction, study_ids: Collection[str], *, overdue: bool = False) -> None:
    """Close each round that waits for nobody or is `overdue`. Without a quorum, it stalls.

    Only `deadlines` says what is overdue, since it alone knows whether sites have had their time.
    """
    for study in tx.execute(_ROUND_STATE, {"ids": list(study_ids)}).all():
        due = study.state in TAKING_ANSWERS and (overdue or not study.waiting)
        if study.state == "stalled" and study.waiting:
            _reopen_at_quorum(tx, plan_of(tx, study.id), study.round)
        elif due and not close_round(tx, study.id, study.round, "coordinator") and study.state == "open":
            set_state(tx, study.id, "stalled")
            tx.record("coordinator", "study.stalled", study.id, f"round {study.round} has no quorum")


def give_time(tx: Transaction, plan: Plan, seconds: float = 0) -> float:
    """Keep the round open so long from now, between a grace and a whole round. A later deadline stands."""
    seconds = min(max(seconds, GRACE_SECONDS), duration(plan.study.deadline).total_seconds())
    deadline = tx.execute(select(studies.c.deadline).where(studies.c.id == plan.id)).scalar_one()
    set_state(tx, plan.id, "open", deadline=max(deadline, time.time() + seconds))
    notify_roster(tx, plan.id)
    return seconds


def stop_waiting_for(tx: Transaction, site: str) -> None:
    absent = assignments.update().where(WAITING, assignments.c.site == site).values(_ABSENT)
    advance(tx, tx.scalars(absent.returning(assignments.c.study)).all())


def _reopen_at_quorum(tx: Transaction, plan: Plan, round: int) -> None:
    """After an outage sites return together, and the first few must not shut out the rest."""
    if _is_quorum(tx, plan, round, _replied(tx, plan.id, round)):
        grace = give_time(tx, plan)
        tx.record("coordinator", "study.resumed", plan.id, f"round {round} closes within {grace:g} s")


def _replied(tx: Transaction, study_id: str, round: int) -> Collection[str]:
    this_round = select(assignments.c.site).where(
        assignments.c.study == study_id, assignments.c.round == round
    )
    return tx.scalars(this_round.where(assignments.c.digest.is_not(None))).all()


def _is_quorum(tx: Transaction, plan: Plan, round: int, replied: Collection[str]) -> bool:
    return rounds.quorum_holds(plan.study, plan.roster, before_round(tx, plan.id, round), replied)


def _transcript(tx: Transaction, study_id: str, closed: int) -> Answers:
    transcript: list[dict[str, Answer]] = [{} for _ in range(closed)]
    query = select(assignments.c.answer).where(assignments.c.study == study_id, assignments.c.round <= closed)
    for text in tx.scalars(query.where(assignments.c.digest.is_not(None))):
        answer = Envelope.model_validate_json(text).unverified(Answer)
        transcript[answer.round - 1][answer.site] = answer
    return [dict(sorted(answers.items())) for answers in transcript]
