"""Computing a result in another process, so that requests never wait. It has no database and no keys."""

import queue
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress

from rifl.conclusion import conclude
from rifl.errors import RiflError
from rifl.schema import Digest, Message
from rifl.study.assumptions import Reanalysis
from rifl.wire.documents import Envelope
from rifl.wire.messages import Plan

LOOK_SECONDS = 0.25
PROGRESS_SECONDS = 0.01  # of processor time; less may be noise


class Job(Message):
    plan: Plan
    study_hash: Digest
    reanalysis: Reanalysis | None = None
    answers: tuple[str, ...] = ()
    """Their envelopes, as JSON."""

    def lines(self) -> Iterator[bytes]:
        """Each answer has its own, so that a large job is never copied whole. An empty one ends it."""
        for line in (self.model_dump_json(by_alias=True, exclude={"answers"}), *self.answers, ""):
            yield f"{line}\n".encode()


class JobResult(Message):
    payload: str | None = None
    error: str | None = None


def compute(job: Job) -> JobResult:
    try:
        answers = [Envelope.model_validate_json(answer) for answer in job.answers]
        findings = conclude(job.plan, job.study_hash, answers, job.reanalysis)
    except RiflError as error:
        return JobResult(error=str(error))
    except Exception:
        traceback.print_exc()
        return JobResult(error="The analysis failed. The operator's log has the cause; it can be retried.")
    return JobResult(payload=findings.to_bytes().decode())


class StuckError(Exception):
    """The worker makes no progress."""


class Worker:
    """The parent's handle on a `worker_process`. Threads read and write its pipes, as Windows requires."""

    def __init__(self, *, warm: bool = False) -> None:
        command = [sys.executable, "-P", "-m", "rifl_server.worker_process", *(["--warm"] if warm else [])]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._outcomes: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._worked = 0.0
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, job: Job, wanted: Callable[[], bool], patience: float, budget: float) -> JobResult | None:
        """None if the process died, or the job is no longer `wanted`.

        It is stuck if it uses no processor time for `patience` seconds, or more than `budget` in all.
        """
        threading.Thread(target=self._send, args=[job], daemon=True).start()
        outcome = None
        try:
            if line := self._wait(wanted, patience, budget):
                outcome = JobResult.model_validate_json(line)
        finally:
            if outcome is None:  # or the next job could be given this one's outcome
                self.close()
        return outcome

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def _wait(self, wanted: Callable[[], bool], patience: float, budget: float) -> bytes:
        start = worked = self._worked
        moved_at = time.monotonic()
        while wanted():
            with suppress(queue.Empty):
                return self._outcomes.get(timeout=LOOK_SECONDS)
            if self._worked > worked + PROGRESS_SECONDS:
                worked, moved_at = self._worked, time.monotonic()
            if time.monotonic() - moved_at > patience:
                raise StuckError(f"It has done nothing for {patience:g} s.")
            if worked - start > budget:
                raise StuckError(f"It has computed for over {budget:.0f} s, far past its estimate.")
        return b""

    def _send(self, job: Job) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # the process has ended, which `_listen` reports
            self._process.stdin.writelines(job.lines())
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if not line.endswith(b"\n"):
                    break
                if line.startswith(b"{"):
                    self._outcomes.put(line)
                else:
                    self._worked = float(line)
        self._outcomes.put(b"")
