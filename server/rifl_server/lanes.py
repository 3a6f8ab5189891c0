"""Running analyses. Each size has a lane with its own worker, so that small ones never wait for large."""

import logging
import threading
import time
from contextlib import suppress

from rifl.errors import UnreachableError
from rifl_server.service import jobs
from rifl_server.store.database import Database
from rifl_server.worker import StuckError, Worker

log = logging.getLogger(__name__)

RENEWAL_SECONDS = 1  # at most; it is also how soon a cancelled analysis stops
START_SECONDS, OVERRUN = 120, 10  # of processor time: to compile kernels, and as a multiple of the estimate


class Lane:
    """The quickest keeps its worker warm. The others start one for each analysis, and so free its memory."""

    def __init__(self, db: Database, number: int, claim_seconds: float) -> None:
        self._db, self.number, self._claim_seconds = db, number, claim_seconds
        self.wake, self._stopping = threading.Event(), threading.Event()
        self._worker = Worker(warm=True) if number == 0 else None
        self._renewed_at = 0.0

    def drain(self) -> None:
        while not self._stopping.is_set():
            if self._worker and not self._worker.alive:
                log.warning("A worker ended. Another takes its place, and any analysis that it held.")
                self._worker.close()
                self._worker = Worker(warm=True)
            if (claim := jobs.claim(self._db, self._claim_seconds, self.number)) is None:
                return
            self._worker = self._worker or Worker()
            try:
                self._run(self._worker, claim)
            finally:
                if self.number:
                    self.close()

    def stop(self) -> None:
        self._stopping.set()
        self.wake.set()

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def _run(self, worker: Worker, claim: jobs.Claim) -> None:
        """Each attempt gets more patience, in case the machine is merely slow."""
        self._renewed_at = time.monotonic()
        patience = claim.attempt * self._claim_seconds
        budget = claim.attempt * (START_SECONDS + OVERRUN * claim.estimated_seconds)
        try:
            outcome = worker.run(claim.job, lambda: self._is_wanted(claim), patience, budget)
        except StuckError as stuck:
            log.warning("The worker of study %s was ended. %s", claim.study_id, stuck)
            outcome = None
        if outcome:
            jobs.finish(self._db, claim, outcome)
        else:
            jobs.release(self._db, claim)

    def _is_wanted(self, claim: jobs.Claim) -> bool:
        if self._stopping.is_set():
            return False
        if time.monotonic() - self._renewed_at > min(RENEWAL_SECONDS, self._claim_seconds / 3):
            self._renewed_at = time.monotonic()
            with suppress(UnreachableError):  # the analysis goes on while the database is away
                return jobs.renew(self._db, claim, self._claim_seconds)
        return True
