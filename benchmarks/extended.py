"""The three other analyses, summing all sites' work on one core: `python -m benchmarks.extended`.

Times for the authors' R code were measured on another AMD EPYC core, and are not rerun here.
"""

import sys
from functools import partial

import numpy as np
from sklearn.linear_model import LassoCV
from threadpoolctl import threadpool_limits

from benchmarks.timing import best_of, command, heading, row, seconds
from rifl.models.lasso import fit_lasso
from rifl.simulation.extended import HighdimDesign, MaximinDesign, TreatmentDesign
from rifl.simulation.in_memory import run_in_memory

# Each site's peak memory is measured in a process of its own, with its simulated rows.
SITES = {
    "wide": HighdimDesign(sites=2, terms=5000),
    "wide logistic": HighdimDesign(sites=2, terms=5000, logistic=True),
    **{f"{n}": TreatmentDesign(sites=1, patients=n) for n in (250_000, 500_000, 1_000_000)},
}


def study(design):
    return partial(run_in_memory, design.study, design.draw(np.random.default_rng(1)), 1)


def timed(what, design, limit=None, beside=""):
    work = study(design)
    assert all(answer.summary for answers in work()[1] for answer in answers.values())
    took = best_of(work, repeats=1)
    row(what, seconds(took), beside, f"under {limit} s" if limit else "", took < limit if limit else None)


def peak(site):
    return command([sys.executable, "-m", "benchmarks.extended", site])


def main():
    heading("High-dimensional models, treatment effects and maximin")
    highdim = "High-dimensional, 10 sites, n = 1,000, p = 500"
    timed(highdim, HighdimDesign(), 15, "authors' R: about 930 s, extrapolated")
    timed("The same, logistic", HighdimDesign(logistic=True), 15)
    (site,) = HighdimDesign(sites=1).draw(np.random.default_rng(1)).values()
    ours, theirs = (
        best_of(lambda: fit_lasso(site.x, site.y)),
        best_of(lambda: LassoCV(cv=10).fit(site.x, site.y), 1),
    )
    row(
        "One of its cross-validated lassos",
        seconds(ours),
        f"LassoCV: {seconds(theirs)}",
        "2x",
        theirs > 2 * ours,
    )
    maximin = MaximinDesign(sites=5, terms=100, spread=0.1)
    timed("Maximin, 5 sites, n = 500, p = 100, 500 resamples", maximin, 1, "MaximinInfer: 127 s")
    for outcome, logistic in (("continuous", False), ("binary", True)):
        design = TreatmentDesign(sites=1, patients=1_000_000, logistic=logistic)
        timed(f"Treatment effect, a site of 1,000,000, {outcome}", design, 5)
    small, middle, large = (peak(f"{n}")[1] for n in (250_000, 500_000, 1_000_000))
    linear = large - middle < 2.5 * (middle - small)
    row(
        "Its peak memory at 0.25, 0.5 and 1 million",
        f"{small:.0f}, {middle:.0f}, {large:.0f} MB",
        "",
        "linear",
        linear,
    )
    for site, family in (("wide", "linear"), ("wide logistic", "logistic")):
        took, megabytes = peak(site)
        what = f"Two {family} sites in turn, n = 1,000, p = 5,000"
        row(what, f"{megabytes:.0f} MB, {seconds(took)}", "", "under 2 GB", megabytes < 2000)


if __name__ == "__main__":
    with threadpool_limits(1):
        study(SITES[sys.argv[1]])() if sys.argv[1:] else main()
