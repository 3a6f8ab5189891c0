"""Coverage and length on simulated normal summaries: `python -m benchmarks.validate_summaries`.

Prints the table of docs/methods.md. Exits with 1 if the guaranteed interval under-covers in any cell.
"""

import argparse
import sys
from dataclasses import dataclass, field

import numpy as np
from scipy.special import bdtr

from rifl.inference.engine import infer
from rifl.inference.inputs import Assumption, Evidence, MajorityRule, Outputs, SquaredNormEstimand

TYPICAL_SIZE = 1000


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


def replicate(cell, seed):
    """Whether each interval covers, whether a majority was denied, and the length over the oracle's."""
    estimates, covariances, sizes = simulate(cell, np.random.default_rng([*cell.name.encode(), seed]))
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
    estimand, outputs = SquaredNormEstimand() if cell.norm else "0", Outputs(curve=False, diagnostics=False)
    (target,) = infer(evidence, [estimand], Assumption(cell.majority), seed, outputs)
    truth = cell.terms * cell.truth**2 if cell.norm else cell.truth
    intervals = (target.interval, target.resampled, target.comparator("vmc"), target.comparator("reml"))
    covered = [interval is not None and truth in interval for interval in intervals]
    precision = sizes[cell.silent : cell.sites - len(cell.shifts)].sum() / TYPICAL_SIZE
    oracle = 2 * 1.96 * np.sqrt(1 / precision + shared_covariance(cell)[0, 0])
    length = (target.interval.upper - target.interval.lower) / oracle if target.interval else np.nan
    return [*covered, target.interval is None, length]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1.0, help="share of the replications to run")
    share, holds = parser.parse_args().share, True
    print("| Simulated consortium | Runs | Guaranteed | Resampled | VMC | REML | No majority | Length |")
    print("|---|---|---|---|---|---|---|---|")
    for cell in CELLS:
        runs = np.array([replicate(cell, seed) for seed in range(max(1, round(share * cell.replications)))])
        holds &= bdtr(runs[:, 0].sum(), len(runs), 0.95) > 0.001
        rates = " | ".join(f"{rate:.3f}" for rate in runs[:, :5].mean(axis=0))
        length = "" if cell.norm else f"{np.nanmean(runs[:, 5]):.2f}"
        print(f"| {cell.name} | {len(runs)} | {rates} | {length} |", flush=True)
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
