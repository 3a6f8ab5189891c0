"""Finding studies, and how far each has come, without reading their rosters."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, func, select

from rifl.wire.api import StudyInfo
from rifl_server.service.access import Actor
from rifl_server.service.lifecycle import TAKING_ANSWERS, WAITING
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import assignments, studies

Order = Literal["newest", "oldest", "name", "deadline"]

PAGE = 25
NAMED = 3

_ORDERS: dict[Order, tuple[ColumnElement[Any], ...]] = {
    "newest": (),
    "oldest": (studies.c.number,),
    "name": (func.lower(studies.c.name),),
    "deadline": (studies.c.state.not_in(TAKING_ANSWERS), studies.c.deadline),
}


@dataclass(frozen=True)
class Listed:
    study: StudyInfo
    awaited: int
    names: list[str]
    """Of the awaited sites, if they are few."""
    has_answers: bool


def find(
    db: Database,
    actor: Actor,
    *,
    search: str = "",
    state: str = "",
    mine: bool = False,
    awaiting: str = "",
    order: Order = "newest",
    page: int = 1,
) -> tuple[list[Listed], int]:
    """A page of them, and how many there are in all. `awaiting` is a site for which they wait."""
    text = studies.c.name + "\n" + studies.c.created_by + "\n" + studies.c.id + "\n" + studies.c.hash
    wanted: list[ColumnElement[bool]] = [text.icontains(word, autoescape=True) for word in search.split()]
    if actor.studies:
        wanted.append(studies.c.id.in_(actor.studies))
    if state:
        wanted.append(studies.c.state == state)
    if mine:
        wanted.append(studies.c.created_by == actor.name)
    with db.read() as tx:
        if awaiting:  # read once, for both the count and the page
            own = select(assignments.c.study).where(WAITING, assignments.c.site == awaiting)
            wanted.append(studies.c.id.in_(tx.scalars(own).all()))
        query = studies.select().where(*wanted).order_by(*_ORDERS[order], studies.c.number.desc())
        total = tx.execute(select(func.count()).select_from(studies).where(*wanted)).scalar_one()
        rows = tx.execute(query.limit(PAGE).offset((page - 1) * PAGE)).mappings().all()
        return _listed(tx, [StudyInfo.model_validate(row) for row in rows]), total


def _listed(tx: Transaction, found: list[StudyInfo]) -> list[Listed]:
    ids = [study.id for study in found]
    waiting = select(assignments.c.study, func.count()).where(WAITING, assignments.c.study.in_(ids))
    awaited = Counter(dict(tx.execute(waiting.group_by(assignments.c.study)).all()))
    answer = select(assignments.c.site).where(
        assignments.c.state == "answered", assignments.c.study == studies.c.id
    )
    answered = set(tx.scalars(select(studies.c.id).where(studies.c.id.in_(ids), answer.exists())))

    def named(study: StudyInfo) -> list[str]:
        if not 0 < awaited[study.id] <= NAMED:
            return []
        return [*tx.scalars(select(assignments.c.site).where(WAITING, assignments.c.study == study.id))]

    return [Listed(study, awaited[study.id], named(study), study.id in answered) for study in found]
