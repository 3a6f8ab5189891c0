"""Coverage and length on simulated normal summaries: `python -m benchmarks.validate_summaries`.

Prints the tables of docs/methods.md. Exits with 1 if an interval under-covers, or a forecast is off.
"""

import argparse
import sys
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import bdtr

from rifl.inference.engine import infer
from rifl.inference.inputs import Assumption, Evidence, MajorityRule, Outputs, SquaredNormEstimand
from rifl.inference.planning import forecast

TYPICAL_SIZE = 1000
BARE = Outputs(resamples=0, curve=False, comparators=False, diagnostics=False, ladder=False)


@dataclass(frozen=True)
class Cell:
    """The unit is the standard error at a site of typical size. The last sites are the shifted ones."""

    name: str
    sites: int
    terms: int = 1
    shifts: tuple[float, ...] = ()
    shifted_terms: int = 1
    spread: float = 0.0  # the standard deviation of log size
    shifted_are: str = "any"  # or "largest", or "smallest"
    truth: float = 0.0  # of every term
    silent: int = 0  # agreeing sites that send nothing
    overconfidence: float = 1.0  # the last site divides its variance by this
    correlation: float = 0.0  # between sites of typical size
    weight_power: float | None = None  # weights are this power of size
    norm: bool = False
    majority: MajorityRule = field(default_factory=MajorityRule)
    replications: int = 2000
    scatter: float = 0.0  # the standard deviation of the sites' true first terms
    adjusters: float = 0.0  # and of their other terms
    agree_on: str = "model"


CELLS = (
    Cell("3 sites, 1 off by 3 SE", 3, shifts=(3,)),
    Cell("10 sites, 4 off by 2 to 6 SE on 5 of 10 terms", 10, 10, (-6, -4, -2, 2), 5),
    Cell("16 sites, all agree", 16, 5),
    Cell("16 sites, all agree, 80% assumed", 16, 5, majority=MajorityRule(share=0.8)),
    Cell("16 sites, 7 off by 3 SE", 16, 5, (3,) * 7),
    Cell("16 sites, 7 off by 12 SE", 16, 5, (12,) * 7),
    Cell("16 unequal sites, the 5 largest off by 2 SE", 16, 5, (2,) * 5, spread=1, shifted_are="largest"),
    Cell("16 sites, 7 off by 4 SE, 3 agreeing sites silent", 16, 5, (4,) * 7, silent=3),
    Cell(
        "16 sites, 1 off by 3 SE with its variance understated 10^12 times", 16, 5, (3,), overconfidence=1e12
    ),
    Cell(
        "16 unequal sites, the 6 smallest off by 6 SE, majority of patients",
        *(16, 5, (6,) * 6),
        spread=1,
        shifted_are="smallest",
        majority=MajorityRule(patients=0.5),
    ),
    Cell("12 unequal sites, 5 off by 20 SE, equal weights", 12, 1, (20,) * 5, spread=0.5, weight_power=0),
    Cell("10 sites correlated at 0.3, 4 off by 12 SE", 10, 1, (12,) * 4, correlation=0.3),
    Cell("Squared norm at zero, 4 of 10 sites off by 12 SE", 10, 5, (12,) * 4, norm=True),
    Cell("Squared norm, terms at 1 SE, 4 of 10 off by 12 SE", 10, 5, (12,) * 4, truth=1, norm=True),
    Cell("Squared norm, terms at 10 SE, 4 of 10 off by 12 SE", 10, 5, (12,) * 4, truth=10, norm=True),
    Cell("Squared norm of one term at 2 SE, 1 of 3 off by -40 SE", 3, 1, (-40,), truth=2, norm=True),
    Cell("24 sites, 11 off by 6 SE", 24, 5, (6,) * 11, replications=1000),
    Cell("30 sites, 14 off by 3 SE", 30, 5, (3,) * 14, replications=1000),
    Cell("60 unequal sites, 29 off by 25 SE", 60, 1, (25,) * 29, spread=0.7, replications=1000),
    Cell("100 unequal sites, 30 off by 2 SE", 100, 1, (2,) * 30, spread=0.7, replications=100),
)


def differing(name, sites, terms=1, shifts=(), agree_on="target", replications=1000, **fields):
    return Cell(name, sites, terms, shifts, agree_on=agree_on, replications=replications, **fields)


HEADLINE_CELLS = (
    differing("16 sites, all agree", 16),
    differing("16 sites, 7 off by 3 SE", 16, shifts=(3,) * 7),
    differing("16 sites, 7 off by 12 SE", 16, shifts=(12,) * 7),
    differing("16 sites, all agree, adjusters scatter by 2 SE", 16, 5, adjusters=2),
    differing(
        "16 sites, 7 off by 6 SE on 5 terms, whole model assumed", 16, 5, (6,) * 7, "model", shifted_terms=5
    ),
    differing("3 sites scatter by 3 SE", 3, scatter=3),
    differing("3 sites, 1 off by 12 SE", 3, shifts=(12,)),
    differing("3 unequal sites scatter by 6 SE", 3, scatter=6, spread=1),
    differing("4 unequal sites scatter by 4 SE", 4, scatter=4, spread=1),
    differing("5 sites scatter by 6 SE", 5, scatter=6),
    differing("7 unequal sites scatter by 4 SE", 7, scatter=4, spread=1),
    differing("13 sites scatter by 2 SE", 13, scatter=2),
    differing("13 sites scatter by 6 SE", 13, scatter=6),
    differing("13 sites scatter by 4 SE, whole model assumed", 13, 5, agree_on="model", scatter=4),
    differing("13 sites scatter by 4 SE, the 3 highest silent", 13, scatter=4, silent=3),
    differing("11 sites correlated at 0.3 scatter by 4 SE", 11, scatter=4, correlation=0.3),
    differing(
        "Squared norm, terms at 3 SE, 9 sites scatter by 3 SE",
        9,
        5,
        truth=3,
        scatter=3,
        adjusters=3,
        norm=True,
    ),
    differing("41 unequal sites scatter by 3 SE", 41, scatter=3, spread=1, weight_power=1, replications=300),
)
FORECASTS = (
    ("12 equal sites", 12, 0, 1000),
    ("36 unequal sites", 36, 1.5, 400),
    ("150 unequal sites", 150, 1, 200),
)


def shared_covariance(cell):
    return np.full((cell.sites, cell.sites), cell.correlation / (1 - cell.correlation))


def simulate(cell, random):
    """Estimates, covariances and sizes. Terms are correlated at (-0.4)^|i - j|."""
    sizes = np.ceil(TYPICAL_SIZE * random.lognormal(0, cell.spread, cell.sites))
    sizes = {"any": sizes, "largest": np.sort(sizes), "smallest": np.sort(sizes)[::-1]}[cell.shifted_are]
    correlations = (-0.4) ** np.abs(np.subtract.outer(range(cell.terms), range(cell.terms)))
    variances = TYPICAL_SIZE / sizes
    noise = random.multivariate_normal(np.zeros(cell.terms), correlations, cell.sites, method="cholesky")
    estimates = cell.truth + noise * np.sqrt(variances)[:, None]
    estimates += np.sqrt(shared_covariance(cell)[0, 0]) * random.standard_normal()
    estimates[cell.sites - len(cell.shifts) :, : cell.shifted_terms] += np.array(cell.shifts)[:, None]
    variances[-1] /= cell.overconfidence
    return estimates, variances[:, None, None] * correlations, sizes


def analyse(cell, estimates, covariances, sizes, seed, outputs):
    answered = np.arange(cell.sites) >= cell.silent
    evidence = Evidence(
        [str(site) for site in range(cell.sites)],
        [str(term) for term in range(cell.terms)],
        estimates,
        covariances,
        available=np.tile(answered[:, None], cell.terms),
        sizes=sizes,
        weights=None if cell.weight_power is None else sizes**cell.weight_power,
        shared=shared_covariance(cell) if cell.correlation else None,
    )
    estimand = SquaredNormEstimand() if cell.norm else "0"
    return infer(evidence, [estimand], Assumption(cell.majority, cell.agree_on), seed, outputs)[0]


def replicate(cell, seed):
    """Whether each interval covers, whether a majority was denied, and the length over the oracle's."""
    estimates, covariances, sizes = simulate(cell, np.random.default_rng([*cell.name.encode(), seed]))
    target = analyse(
        cell, estimates, covariances, sizes, seed, replace(BARE, resamples=1000, comparators=True)
    )
    truth = cell.terms * cell.truth**2 if cell.norm else cell.truth
    intervals = (target.interval, target.resampled, target.comparator("vmc"), target.comparator("reml"))
    covered = [interval is not None and truth in interval for interval in intervals]
    precision = sizes[cell.silent : cell.sites - len(cell.shifts)].sum() / TYPICAL_SIZE
    oracle = 2 * 1.96 * np.sqrt(1 / precision + shared_covariance(cell)[0, 0])
    length = (target.interval.upper - target.interval.lower) / oracle if target.interval else np.nan
    return [*covered, target.interval is None, length]


def replicate_headline(cell, seed):
    """Whether each interval holds the median of the true effects, the headline's basis, and its length."""
    random = np.random.default_rng([*cell.name.encode(), seed])
    estimates, covariances, sizes = simulate(cell, random)
    departures = random.standard_normal(estimates.shape) * [
        cell.scatter,
        *[cell.adjusters] * (cell.terms - 1),
    ]
    departures = departures[np.argsort(-departures[:, 0])]  # so that the silent sites are the highest
    truths = cell.truth + departures
    truths[cell.sites - len(cell.shifts) :, : cell.shifted_terms] += np.array(cell.shifts)[:, None]
    truth = np.median((truths**2).sum(axis=1) if cell.norm else truths[:, 0])
    target = analyse(cell, estimates + departures, covariances, sizes, seed, BARE)
    covered = [
        found is not None and truth in found for found in (target.headline, target.middle, target.interval)
    ]
    bases = [target.headline.basis == basis for basis in ("both", "middle")]
    return [*covered, *bases, target.headline.upper - target.headline.lower]


def heading(*columns):
    print(
        "\n| Simulated consortium | Runs | "
        + " | ".join(columns)
        + " |\n"
        + "|---" * (len(columns) + 2)
        + "|"
    )


def covers(hits):
    return bdtr(int(hits.sum()), len(hits), 0.95) > 0.001


def seeds(replications, share):
    return range(max(1, round(share * replications)))


def guaranteed_table(share):
    heading("Guaranteed", "Resampled", "VMC", "REML", "No majority", "Length")
    for cell in CELLS:
        runs = np.array([replicate(cell, seed) for seed in seeds(cell.replications, share)])
        rates = " | ".join(f"{rate:.3f}" for rate in runs[:, :5].mean(axis=0))
        length = "" if cell.norm else f"{np.nanmean(runs[:, 5]):.2f}"
        print(f"| {cell.name} | {len(runs)} | {rates} | {length} |", flush=True)
        yield covers(runs[:, 0])


def headline_table(share):
    heading("Headline", "Middle", "Guaranteed", "In doubt", "No majority", "Length")
    for cell in HEADLINE_CELLS:
        runs = np.array([replicate_headline(cell, seed) for seed in seeds(cell.replications, share)])
        rates = " | ".join(f"{rate:.3f}" for rate in runs[:, :5].mean(axis=0))
        length = "" if cell.norm else f"{runs[:, 5].mean():.1f}"
        print(f"| {cell.name} | {len(runs)} | {rates} | {length} |", flush=True)
        yield covers(runs[:, 0]) and covers(runs[:, 1])


def planning_table(share):
    """Over the six rungs: the mean length over the forecast one, and the power at the forecast effect."""
    heading("Length found, over forecast", "Power at the forecast effect")
    for name, sites, spread, replications in FORECASTS:
        random, cell = np.random.default_rng(sites), Cell(name, sites, weight_power=1)
        sizes = np.ceil(TYPICAL_SIZE * random.lognormal(0, spread, sites))
        planned, variances = forecast(sizes).rungs, sizes.sum() / sizes[:, None, None]
        ladders = [
            analyse(
                cell,
                random.normal(0, variances[:, 0] ** 0.5),
                variances,
                sizes,
                0,
                replace(BARE, ladder=True),
            ).ladder
            for _ in seeds(replications, share)
        ]
        ends = np.array(
            [
                [(r.interval.lower, r.interval.upper) if r.interval else (np.nan,) * 2 for r in rungs]
                for rungs in ladders
            ]
        )
        ratios = np.nanmean(ends[:, :, 1] - ends[:, :, 0], axis=0) / [rung.length for rung in planned]
        powers = (ends[:, :, 0] + [rung.detectable_effect for rung in planned] > 0).mean(axis=0)
        spans = " | ".join(f"{values.min():.2f} to {values.max():.2f}" for values in (ratios, powers))
        print(f"| {name} | {len(ends)} | {spans} |", flush=True)
        yield np.abs(ratios - 1).max() < 0.1 and np.abs(powers - 0.8).max() < 0.05 + 1.2 / len(ends) ** 0.5


TABLES = {"guaranteed": guaranteed_table, "headline": headline_table, "planning": planning_table}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1.0, help="share of the replications to run")
    parser.add_argument("--only", choices=TABLES, help="one table")
    options = parser.parse_args()
    verdicts = [
        holds for name in TABLES if options.only in (None, name) for holds in TABLES[name](options.share)
    ]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
