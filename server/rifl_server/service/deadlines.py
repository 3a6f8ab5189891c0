"""Closing rounds at their deadlines. Time in which sites could not reach the coordinator does not count."""

import time
from datetime import datetime
from typing import Any

from sqlalchemy import Select, select

from rifl_server.service import lifecycle
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import audit, studies

GAP_SECONDS = 5  # between two looks at the clock; more means that it jumped, or that this process was frozen


class Deadlines:
    def __init__(self, db: Database) -> None:
        self._db, self._faults = db, db.faults
        self._last_look: float | None = None

    def enforce(self) -> None:
        """Call more often than GAP_SECONDS."""
        now, started, faults = time.time(), time.monotonic(), self._db.faults
        if self._last_look is None or now - self._last_look > GAP_SECONDS or faults != self._faults:
            self._db.forget()
            with self._db.write() as tx:
                _make_up_for_absence(tx, self._last_look or _last_activity(tx), now)
        else:
            self._close_overdue(now)
        self._last_look, self._faults = now + time.monotonic() - started, faults

    def _close_overdue(self, now: float) -> None:
        overdue: Select[Any] = select(studies.c.id).where(
            studies.c.state == "open", studies.c.deadline <= now
        )
        with self._db.read() as tx:
            if tx.scalar(overdue.limit(1)) is None:
                return
        with self._db.write() as tx:
            lifecycle.advance(tx, tx.scalars(overdue).all(), overdue=True)


def _last_activity(tx: Transaction) -> float:
    newest = tx.execute(select(audit.c.at).order_by(audit.c.number.desc()).limit(1)).scalar_one()
    return datetime.fromisoformat(newest).timestamp()


def _make_up_for_absence(tx: Transaction, since: float, now: float) -> None:
    """A round that fell due meanwhile, or soon will, gets back the time that it had left."""
    lifecycle.new_epoch(tx)
    pressing = (studies.c.state == "open") & (studies.c.deadline < now + lifecycle.GRACE_SECONDS)
    for study_id, deadline in tx.execute(select(studies.c.id, studies.c.deadline).where(pressing)).all():
        seconds = lifecycle.give_time(tx, lifecycle.plan_of(tx, study_id), deadline - since)
        tx.record("coordinator", "study.postponed", study_id, f"after an absence, for {seconds:.0f} s")
