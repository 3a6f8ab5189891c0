"""Replicate a design and sum up. Each replication has its own seed, so it may run anywhere."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context

import numpy as np
from scipy.special import chndtrix
from threadpoolctl import threadpool_limits

from rifl.errors import InputError
from rifl.simulation.trial import Design, Trial

METHODS = {
    "guaranteed": "Guaranteed",
    "headline": "Headline",
    "middle": "Middle",
    "resampled": "Resampled",
    "vmc": "VMC",
    "median": "Median",
    "mnb": "MNB",
    "oba": "OBA",
    "pooled": "Pooled",
    "oracle": "Oracle",
}
BATCH = 5


@dataclass(frozen=True)
class Performance:
    method: str
    coverage: float
    """Giving no interval counts as a miss, unless too few sites contributed."""
    coverage_se: float
    length: float
    """The mean, where there is an interval."""
    power: float
    """The share of replications whose interval excludes zero."""


@dataclass(frozen=True)
class Cell:
    design: str
    replications: int
    contributors: float
    no_majority: float
    too_few_sites: float
    methods: tuple[Performance, ...]

    def __getitem__(self, method: str) -> Performance:
        return {found.method: found for found in self.methods}[method]


def simulate(
    design: Design,
    replications: int,
    *,
    seed: int = 0,
    executor: Executor | None = None,
    advance: Callable[[int], object] = lambda done: None,
) -> Cell:
    """Without an executor, everything runs in this process. `advance` hears of each finished batch."""
    batches = [range(first, min(first + BATCH, replications)) for first in range(0, replications, BATCH)]
    trials: list[Trial] = []
    for batch in (executor.map if executor else map)(partial(_run, design, seed), batches):
        trials += batch
        advance(len(batch))
    return summarise(design.label, trials)


@contextmanager
def workers(count: int | None = None, dask: str | None = None) -> Iterator[Executor | None]:
    """This many processes, by default one for each core, or the Dask cluster at an address."""
    if dask:
        try:
            from distributed import Client
        except ImportError:
            raise InputError("Dask is not installed. Install this package with its `dask` extra.") from None
        if not re.fullmatch(r"((tcp|tls)://)?[^/\s]+:[0-9]{1,5}", dask):
            raise InputError("Give the Dask scheduler's address as tcp://HOST:PORT or tls://HOST:PORT.")
        try:
            client = Client(dask, set_as_default=False, timeout=10)
        except OSError:
            raise InputError(f"No Dask scheduler answered at {dask}. Check that it is running.") from None
        with client:
            yield client.get_executor(pure=False)
    elif (count or os.cpu_count() or 1) == 1:
        yield None
    else:
        pool = ProcessPoolExecutor(count, mp_context=get_context("spawn"))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def _run(design: Design, seed: int, numbers: range) -> list[Trial]:
    with threadpool_limits(1):  # threads would compete for cores, and change the order of sums
        return [design.trial(np.random.default_rng([seed, number])) for number in numbers]


def summarise(label: str, trials: Sequence[Trial]) -> Cell:
    judged = [trial for trial in trials if trial.status != "too_few_sites"]
    truth, nothing = np.array([trial.truth for trial in judged]), (np.nan, np.nan)
    methods = []
    for method in METHODS:
        ends = _oba(judged) if method == "oba" else [trial.intervals.get(method) for trial in judged]
        if any(ends):
            lower, upper = np.array([pair or nothing for pair in ends]).T
            coverage = float(np.mean((lower <= truth) & (truth <= upper)))
            error = (coverage * (1 - coverage) / len(judged)) ** 0.5
            power = float(np.sum((lower > 0) | (upper < 0)) / len(trials))
            methods.append(Performance(method, coverage, error, float(np.nanmean(upper - lower)), power))
    return Cell(
        label,
        len(trials),
        contributors=sum(trial.contributors for trial in trials) / len(trials),
        no_majority=sum(trial.status == "no_majority" for trial in trials) / len(trials),
        too_few_sites=1 - len(judged) / len(trials),
        methods=tuple(methods),
    )


def _oba(trials: Sequence[Trial]) -> list[tuple[float, float] | None]:
    """The oracle bias-aware interval: VMC's estimate, widened by its bias and spread in this simulation."""
    errors = np.array([t.vmc_estimate - t.truth for t in trials if t.vmc_estimate is not None])
    if len(errors) < 2:
        return []
    spread = errors.std(ddof=1)
    reach = float(spread * np.sqrt(chndtrix(1 - trials[0].alpha, 1, (errors.mean() / spread) ** 2)))
    return [
        None if t.vmc_estimate is None else (t.vmc_estimate - reach, t.vmc_estimate + reach) for t in trials
    ]
