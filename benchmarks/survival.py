"""Fine-Gray fits beside cmprsk and our Cox fit, and curves beside lifelines, on the same simulated rows.

Times are CPU times, and include the covariance. It needs R, with cmprsk.
"""

import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from lifelines import KaplanMeierFitter

from benchmarks.timing import heading, row, seconds
from rifl.models.families import FAMILIES
from rifl.models.grid import Grid
from rifl.models.risks import estimate_risks
from rifl.models.sample import Sample

TERMS, LARGE = 15, 1_000_000
CRR = """d <- as.matrix(read.table(commandArgs(TRUE)[1]))
took <- system.time(fit <- cmprsk::crr(d[, 1], d[, 2], d[, -(1:2)]))
cat(took[1] + took[2], fit$coef, sqrt(diag(fit$var)))"""
TIMES = {"whole days": True, "no ties": False}


def cpu_time(work, repeats=3):
    """The least, after one run that warms caches."""
    laps = []
    for _ in range(repeats + 1):
        start = time.process_time()
        work()
        laps.append(time.process_time() - start)
    return min(laps[1:])


def simulate(n, whole_days):
    rng = np.random.default_rng(0)
    x = np.asfortranarray(rng.normal(size=(n, TERMS)))
    x[:, :5] = x[:, :5] > 0.5
    times = rng.exponential([[0.7], [1], [1.5]], (3, n))
    times[1] *= np.exp(-x @ np.linspace(-0.3, 0.3, TERMS))
    days, status = 365 * times.min(axis=0), times.argmin(axis=0)
    return Sample(x, 1.0 * (status == 1), time=np.ceil(days) if whole_days else days, competing=status == 2)


def beside_crr(label):
    sample = simulate(5000, TIMES[label])
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "rows.txt")
        np.savetxt(table, np.column_stack([sample.time, sample.y + 2 * sample.competing, sample.x]))
        theirs, *numbers = map(float, subprocess.check_output(["Rscript", "-e", CRR, table]).split())
    ml = partial(FAMILIES["fine_gray"].fit, sample, variance="sandwich")
    np.testing.assert_allclose([*ml().coef, *np.sqrt(ml().cov.diagonal())], numbers, atol=1e-4)
    for name, work in ("as crr", ml), ("default", partial(ml, bias_reduced=True, variance=None)):
        ours = cpu_time(work, 10)
        beside = f"crr {seconds(theirs)} ({theirs / ours:,.0f}x)"
        row(f"Fine-Gray, 5,000 rows, {label}, {name}", seconds(ours), beside, "500x", theirs >= 500 * ours)


def beside_cox(label):
    sample = simulate(LARGE, TIMES[label])
    ours, cox = (
        cpu_time(partial(FAMILIES[family].fit, sample, bias_reduced=True, variance=None), 2)
        for family in ("fine_gray", "cox")
    )
    beside = f"our Cox {seconds(cox)} ({ours / cox:.1f} times as long)"
    row(f"Fine-Gray, {LARGE:,} rows, {label}, default", seconds(ours), beside, "3 times", ours <= 3 * cox)


def beside_lifelines(label):
    sample = replace(simulate(LARGE, TIMES[label]), competing=None)
    arm, grid = sample.x[:, 0].astype(np.int64), Grid((14.0, 30.0, 90.0, 180.0), 180.0)
    arms = [(sample.time[arm == code], sample.y[arm == code]) for code in (0, 1)]  # untimed

    def peer():
        return [KaplanMeierFitter().fit(*each).predict(grid.times) for each in arms]

    work = partial(estimate_risks, sample, arm, 2, grid)
    np.testing.assert_allclose(1 - work().values.reshape(2, -1)[:, :-1], peer())
    ours, theirs = cpu_time(work), cpu_time(peer)
    beside = f"lifelines {seconds(theirs)} ({theirs / ours:.1f}x)"
    row(f"Two Kaplan-Meier curves, {LARGE:,} rows, {label}", seconds(ours), beside, "5x", theirs >= 5 * ours)


if __name__ == "__main__":
    heading(f"Fine-Gray fits of {TERMS} terms, and curves")
    for compare in beside_lifelines, beside_cox, beside_crr:
        for label in TIMES:
            compare(label)
