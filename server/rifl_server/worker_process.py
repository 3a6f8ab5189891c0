"""The worker's own side. It reads jobs on standard input, and answers each with one line of JSON.

Its other lines say how much processor time it has used. It ends when its parent no longer reads them.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable

PULSE_SECONDS = 0.25


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    pipe, turn = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # whatever a library prints goes to the log

    def tell(line: bytes) -> None:
        try:
            with turn:
                pipe.writelines((line, b"\n"))
                pipe.flush()
        except OSError:
            os._exit(0)

    threading.Thread(target=_pulse, args=[tell], daemon=True).start()
    from rifl_server.worker import Job, compute  # slow, so only once the pulse runs

    if "--warm" in sys.argv:
        _warm_up()
    lines = (line.decode().rstrip("\n") for line in sys.stdin.buffer)
    for header in lines:
        answers = tuple(iter(lambda: next(lines, ""), ""))
        tell(compute(Job.model_validate_json(header).model_copy(update={"answers": answers})).to_bytes())
    os._exit(0)


def _pulse(tell: Callable[[bytes], None]) -> None:
    while True:
        tell(b"%f" % (time.process_time() - time.thread_time()))
        time.sleep(PULSE_SECONDS)


def _warm_up() -> None:
    """Load the compiled kernels now, so that the first result is not late."""
    import numpy as np

    from rifl.summaries import combine

    estimates = np.array([[0.0, 0.1], [0.1, 0.0], [0.0, 0.0], [0.1, 0.1], [2.0, 2.0]])
    combine(estimates, np.tile(np.eye(2) / 100, (5, 1, 1)), n=[500] * 5, seed=0)


if __name__ == "__main__":
    serve()
