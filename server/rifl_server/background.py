"""What a replica does unasked: watching the database, meeting deadlines, and running analyses."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module

from rifl.errors import RiflError
from rifl_server.lanes import Lane
from rifl_server.service import cost, inbox, jobs, uploads
from rifl_server.service.deadlines import Deadlines
from rifl_server.settings import ServerSettings
from rifl_server.store.database import AUDIT_HEAD, Database

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.2  # how soon another replica's change is seen; this replica's own is seen at once
DEBOUNCE_SECONDS = 0.1  # a burst of changes is looked at together


class Background:
    def __init__(
        self, db: Database, settings: ServerSettings, on_change: Callable[[set[str]], object]
    ) -> None:
        """`on_change` gets the keys of the sites whose inbox changed."""
        self._db, self._settings, self._on_change = db, settings, on_change
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._lanes: list[Lane] = []
        self._head: object = None
        self._cursors: dict[str, str] = {}

    def start(self) -> None:
        settings, deadlines = self._settings, Deadlines(self._db)
        deadlines.enforce()  # so that no site is served before the time away is made up
        self._lanes = [
            Lane(self._db, number, settings.claim_seconds)
            for number in range(len(cost.LANES))
            for _ in range(settings.workers)
        ]
        self._watch()
        self.repeat(self._watch, WATCH_SECONDS, self._db.changed)
        self.repeat(deadlines.enforce, 0.5)
        self.repeat(partial(uploads.delete_expired, self._db), 60)
        for lane in self._lanes:
            self.repeat(lane.drain, 1, lane.wake)
        # Checking an answer needs this module, and the first study should not wait for it.
        self._spawn(partial(import_module, "rifl.analyses.regression"))

    def stop(self) -> None:
        self._stopping.set()
        self._db.changed.set()
        for lane in self._lanes:
            lane.stop()
        for thread in self._threads:
            thread.join(timeout=5)
        for lane in self._lanes:
            lane.close()

    def repeat(self, step: Callable[[], object], seconds: float, wake: threading.Event | None = None) -> None:
        """Every so many seconds, and when woken. A fault is logged, and the step tried again."""

        def loop() -> None:
            while not self._stopping.is_set():
                if wake:
                    wake.clear()
                try:
                    step()
                except Exception as error:
                    log.error("%s", error, exc_info=not isinstance(error, RiflError))
                    self._stopping.wait(1)
                if not self._stopping.is_set():
                    (wake or self._stopping).wait(seconds)

        self._spawn(loop)

    def _spawn(self, target: Callable[[], object]) -> None:
        self._threads.append(threading.Thread(target=target, daemon=True))
        self._threads[-1].start()

    def _watch(self) -> None:
        """Every change is in the audit log, so its head tells cheaply whether anything happened."""
        with self._db.read() as tx:
            if (head := tx.execute(AUDIT_HEAD).first()) == self._head:
                return
            cursors, pending = inbox.cursors(tx), jobs.pending_lanes(tx)
        moved = {key for key, _ in cursors.items() ^ self._cursors.items()}
        self._head, self._cursors = head, cursors
        self._on_change(moved)
        for lane in self._lanes:
            if lane.number in pending:
                lane.wake.set()
        time.sleep(DEBOUNCE_SECONDS)
