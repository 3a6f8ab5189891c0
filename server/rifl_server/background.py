"""What a replica does unasked: watching the database, meeting deadlines, and running analyses."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module

from rifl.errors import RiflError, UnreachableError
from rifl_server.service import inbox, lifecycle, results, uploads
from rifl_server.settings import ServerSettings
from rifl_server.store.database import AUDIT_HEAD, Database
from rifl_server.worker import Worker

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
        self._wake_events = [threading.Event() for _ in range(settings.workers)]
        self._workers: list[Worker] = []
        self._head: object = None
        self._cursors: dict[str, str] = {}

    def start(self) -> None:
        self._workers = [Worker() for _ in self._wake_events]
        self._watch()
        self.repeat(self._watch, WATCH_SECONDS, self._db.changed)
        self.repeat(partial(lifecycle.enforce_deadlines, self._db), 0.5)
        self.repeat(partial(uploads.delete_expired, self._db), 60)
        for index, wake in enumerate(self._wake_events):
            self.repeat(partial(self._analyse, index), 1, wake)
        # Checking an answer needs this module, and the first study should not wait for it.
        self._spawn(partial(import_module, "rifl.analyses.regression"))

    def stop(self) -> None:
        self._stopping.set()
        for event in (self._db.changed, *self._wake_events):
            event.set()
        for worker in self._workers:
            worker.kill()
        for thread in self._threads:
            thread.join(timeout=5)
        for worker in self._workers:
            worker.close()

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
            cursors, pending = inbox.cursors(tx), results.any_pending(tx)
        moved = {key for key, _ in cursors.items() ^ self._cursors.items()}
        self._head, self._cursors = head, cursors
        self._on_change(moved)
        if pending:
            for wake in self._wake_events:
                wake.set()
        time.sleep(DEBOUNCE_SECONDS)

    def _analyse(self, index: int) -> None:
        seconds = self._settings.claim_seconds
        while not self._stopping.is_set():
            if not self._workers[index].alive:
                log.warning("A worker ended. Another takes its place, and any analysis that it held.")
                self._workers[index].close()
                self._workers[index] = Worker()
            if (claim := results.claim(self._db, seconds)) is None:
                return
            if outcome := self._workers[index].run(claim.job, partial(self._renew, claim), every=seconds / 3):
                results.finish(self._db, claim, outcome)
            else:
                results.renew(self._db, claim, 0)

    def _renew(self, claim: results.Claim) -> None:
        with suppress(UnreachableError):  # the analysis goes on while the database is away
            results.renew(self._db, claim, self._settings.claim_seconds)
