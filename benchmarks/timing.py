"""How every benchmark measures and prints."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence


def best_of(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall time in seconds, after one run that warms caches."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def command(arguments: Sequence[object], **options) -> tuple[float, float]:
    """Run a command; return its wall seconds and the peak megabytes of its largest process."""
    # A fresh parent, since a child's peak starts at the size of the process that forked it.
    measure = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    done = subprocess.run(
        [sys.executable, "-c", measure, *map(str, arguments)], capture_output=True, text=True, **options
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, megabytes = map(float, done.stdout.split())
    return seconds, megabytes


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| What | Measured | Beside | Target | Met |\n|---|---|---|---|---|", flush=True)


def row(what: str, measured: str, beside: str = "", target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else "yes" if met else "**no**"
    print(f"| {what} | {measured} | {beside} | {target} | {verdict} |", flush=True)


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 1 else f"{value:.3g} s"


# The commands of this environment, even when it is not activated.
os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
