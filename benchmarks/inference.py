"""The speed of inference: `python -m benchmarks.inference`."""

import sys

import numpy as np

import rifl
from benchmarks.timing import best_of, command, heading, row, seconds
from benchmarks.validate_summaries import Cell, simulate
from rifl.inference.inputs import Evidence
from rifl.inference.majority import bare
from rifl.inference.planning import forecast
from rifl.inference.resampling import resample
from rifl.inference.sites import SiteSummaries
from rifl.inference.votes import PairwiseTests, distance_z

RESAMPLES = 1000
TERMS = 15


def summaries(sites, shift, spread=0.0, effect=0.0):
    """Simulated sites, of which just under half are off on the first term."""
    cell = Cell("", sites, TERMS, shifts=(shift,) * ((sites - 1) // 2), spread=spread, truth=effect)
    return simulate(cell, np.random.default_rng(sites))


def draw_normals(sites):
    random, block = np.random.default_rng(0), np.empty(sites * (sites - 1))
    for _ in range(RESAMPLES):
        random.standard_normal(out=block)


def resampling(sites, shift):
    """One target, from the summaries to the interval."""
    estimates, covariances, sizes = summaries(sites, shift)
    names, terms = [str(site) for site in range(sites)], [str(term) for term in range(TERMS)]
    checked = SiteSummaries(Evidence(names, terms, estimates, covariances, sizes=sizes))

    def work():
        target = checked.estimate("0")
        pairwise = PairwiseTests(target.pair_z, distance_z(checked, tuple(range(TERMS))), 0.05)
        return resample(target, pairwise, bare(sites), RESAMPLES, seed=1)

    return work


def whole_result(sites, shift, spread, targets=None, effect=0.0, agree_on="target"):
    estimates, covariances, sizes = summaries(sites, shift, spread, effect)
    return lambda: rifl.combine(estimates, covariances, n=sizes, targets=targets, agree_on=agree_on)


def main():
    heading("Resampling one target, beside NumPy drawing its normal numbers")
    for sites in (10, 16, 30, 100, 300):
        repeats = 5 if sites < 100 else 1
        draws = best_of(lambda sites=sites: draw_normals(sites), repeats)
        for shift in (0, 2, 4, 6):
            work = resampling(sites, shift)
            ours = best_of(work, repeats)
            what = f"{sites} sites, " + (f"nearly half off by {shift} SE" if shift else "all agree")
            measured = f"{seconds(ours)} ({ours / draws:.2f}x), {work().undecided} undecided"
            row(what, measured, seconds(draws), "at most 3x", ours <= 3 * draws)

    heading("A whole result, with ladder, curve, comparators and diagnostics")
    for shift, spread in ((0, 0), (3, 0), (5, 0), (12, 0), (4, 1)):
        ours = best_of(whole_result(16, shift, spread), 5)
        what = f"16 {'unequal ' if spread else ''}sites, 15 targets, 7 off by {shift} SE"
        row(what, seconds(ours), "", "under 0.1 s", ours < 0.1)
    for agree_on in ("target", "model"):  # effects near the tipping point take the most work
        ours = best_of(whole_result(16, 0, 1, effect=0.7, agree_on=agree_on), 5)
        what = f"16 unequal sites, 15 targets with effects of 0.7 SE, agreeing on the {agree_on}"
        row(what, seconds(ours), "", "under 0.1 s", ours < 0.1)
    for shift, spread in ((0, 0), (0, 1), (3, 0), (3, 1), (6, 0), (6, 1)):
        ours = best_of(whole_result(1000, shift, spread, [0]), 1)
        what = f"1,000 {'unequal ' if spread else ''}sites, one target, 499 off by {shift} SE"
        row(what, seconds(ours), "", "under 5 s", ours < 5)
    for sites, shift, spread in ((300, 0, 0), (300, 4, 0), (300, 3, 1), (500, 3, 1)):
        script = f"from benchmarks.inference import *; whole_result({sites}, {shift}, {spread}, [0])()"
        wall, megabytes = command([sys.executable, "-c", script])
        what = f"{sites} {'unequal ' if spread else ''}sites, one target, nearly half off by {shift} SE"
        target = ("under 5 s and 1 GB", wall < 5 and megabytes < 1000) if sites == 300 else ()
        row(what, f"{seconds(wall)}, {megabytes:.0f} MB, with start-up", "", *target)

    heading("A forecast from site sizes")
    for sites in (24, 36, 1000):
        sizes = np.ceil(np.random.default_rng(sites).lognormal(6, 1, sites))
        ours = best_of(lambda sizes=sizes: forecast(sizes), 1)
        row(f"{sites} unequal sites", seconds(ours), "", "under 2 s", ours < 2)


if __name__ == "__main__":
    main()
