"""A result is disputed once a site shows anything signed here that contradicts it."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import select

from rifl_server.service import lifecycle
from rifl_server.store.database import Transaction
from rifl_server.store.tables import assignments, members, promises, studies


class Promise(NamedTuple):
    kind: Literal["answer", "round", "result"]
    round: int
    digest: str


def of_rounds(marks: Sequence[Sequence[str]]) -> set[Promise]:
    digests = (hashlib.sha256("".join(answers).encode()).hexdigest() for answers in marks)
    return {Promise("round", round, digest) for round, digest in enumerate(digests, start=1)}


def of_result(digest: str) -> Promise:
    return Promise("result", 0, digest)


def keep(tx: Transaction, study_id: str, site: str, shown: Iterable[Promise]) -> set[Promise]:
    """Returns those that are new."""
    own = (promises.c.study == study_id) & (promises.c.site == site)
    known = tx.execute(select(promises.c.kind, promises.c.round, promises.c.digest).where(own))
    if new := set(shown) - {Promise(*row) for row in known}:
        tx.execute(promises.insert(), [{"study": study_id, "site": site, **p._asdict()} for p in new])
    return new


def judge(tx: Transaction, study_id: str) -> None:
    """Every site is then sent the result again, marked as disputed."""
    study = tx.execute(studies.select().where(studies.c.id == study_id)).one()
    shown = tx.execute(promises.select().where(promises.c.study == study_id)).all()
    if not (shown and study.result):
        return
    kept = {of_result(study.result), *of_rounds(lifecycle.marks(tx, study_id, study.round))}
    used = select(assignments.c.round, assignments.c.digest).where(assignments.c.study == study_id)
    kept.update(Promise("answer", *row) for row in tx.execute(used))
    broken = {row.site for row in shown if Promise(row.kind, row.round, row.digest) not in kept}
    roster = members.update().where(members.c.study == study_id)
    newly = roster.where(members.c.site.in_(broken), ~members.c.disputes).values(disputes=True)
    for site in tx.scalars(newly.returning(members.c.site)).all():
        tx.record(site, "study.disputed", study_id, study.result)
    if broken and study.state != "disputed":
        lifecycle.set_state(tx, study_id, "disputed")
        tx.execute(roster.values(acknowledged=False))
        lifecycle.notify_roster(tx, study_id)
