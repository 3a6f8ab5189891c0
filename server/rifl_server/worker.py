"""The process that computes results, so that requests never wait for one. It has no database and no keys.

It reads one job on each line of standard input and answers with one line. It ends when its parent does.
"""

import os
import selectors
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from rifl.conclusion import conclude
from rifl.errors import RiflError
from rifl.schema import Digest, Message
from rifl.study.assumptions import Reanalysis
from rifl.wire.documents import Envelope
from rifl.wire.messages import Plan


class Job(Message):
    plan: Plan
    study_hash: Digest
    answers: tuple[Envelope, ...]
    reanalysis: Reanalysis | None = None


class JobResult(Message):
    payload: str | None = None
    error: str | None = None


def compute(job: Job) -> JobResult:
    try:
        findings = conclude(job.plan, job.study_hash, job.answers, job.reanalysis)
    except RiflError as error:
        return JobResult(error=str(error))
    except Exception:
        traceback.print_exc()
        return JobResult(error="The analysis failed. The operator's log has the cause; the answers are kept.")
    return JobResult(payload=findings.to_bytes().decode())


class Worker:
    """The parent's handle."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, job: Job, meanwhile: Callable[[], object], every: float) -> JobResult | None:
        """None if the process died."""
        jobs, outcomes = self._process.stdin, self._process.stdout
        assert jobs and outcomes
        outcome = None
        try:
            with suppress(BrokenPipeError), selectors.DefaultSelector() as ready:
                jobs.write(job.to_bytes() + b"\n")
                jobs.flush()
                ready.register(outcomes, selectors.EVENT_READ)
                while not ready.select(every):
                    meanwhile()
                if (line := outcomes.readline()).endswith(b"\n"):
                    outcome = JobResult.model_validate_json(line)
        finally:
            if outcome is None:  # or the next job could be given this one's outcome
                self.close()
        return outcome

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        with suppress(BrokenPipeError), self._process:
            pass  # leaving the block closes the pipes


def _warm_up() -> None:
    """Load the compiled kernels now, so that the first result is not late."""
    import numpy as np

    from rifl.summaries import combine

    estimates = np.array([[0.0, 0.1], [0.1, 0.0], [0.0, 0.0], [0.1, 0.1], [2.0, 2.0]])
    combine(estimates, np.tile(np.eye(2) / 100, (5, 1, 1)), n=[500] * 5, seed=0)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    with os.fdopen(os.dup(1), "wb") as outcomes:
        os.dup2(2, 1)  # whatever a library prints goes to the log
        _warm_up()
        for line in sys.stdin.buffer:
            outcomes.write(compute(Job.model_validate_json(line)).to_bytes() + b"\n")
            outcomes.flush()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


if __name__ == "__main__":
    _serve()
