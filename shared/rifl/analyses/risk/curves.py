"""The consortium's curves: what the risks would be if all its patients were in one arm.

Every arm averages the same L sites' curves, (L, K), with the same weights, the sites' sizes. So a site that
gives one arm to most of its patients cannot lend that arm its own prognosis. Once some sites' follow-up has
ended, 1 - F falls in the same proportion as the average of the others:

    1 - F(k) = (1 - F(k - 1)) M(k) / M(k - 1),    M being the mean of 1 - F over the sites that reach time k.

The variance is the delta method's. Noise is averaged first, and only then are curves made monotone.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from scipy.optimize import isotonic_regression

from rifl.analyses.exchange import from_triangle
from rifl.arrays import Bools, Floats
from rifl.disclosure.summaries import ArmRisks, RiskSummary
from rifl.models.grid import Grid
from rifl.results.risk import Curve, PooledEstimate, RiskAtTime
from rifl.study.analysis import Analysis
from rifl.study.risk import arms_of, quantities

# Of the consortium's share of patients followed. Below it, a site's last few would speak for all of its size.
LEAST_FOLLOW_UP = 0.2
LEAST_DIVISOR = 0.01  # noise can take M to zero
FEWEST_OTHERS, MOST_OF_OTHERS = (
    3,
    0.9,
)  # sites, and one's share of their patients, behind what a site is shown


def pooled_curves(analysis: Analysis, grid: Grid, summaries: Sequence[RiskSummary]) -> tuple[Curve, ...]:
    """For the arms that sites with most of the patients gave, from the sites that gave all of those."""
    names, total = arms_of(analysis), sum(summary.n for summary in summaries)
    drawn = [at for at in range(len(names)) if 2 * sum(s.n for s in summaries if s.arms[at]) > total]
    summaries = [summary for summary in summaries if all(summary.arms[at] for at in drawn)]
    if not (drawn and summaries):
        return ()
    arms = [[arm for summary in summaries if (arm := summary.arms[at])] for at in drawn]
    sizes = np.array([summary.n for summary in summaries], float)
    weights = sizes[:, None] * _reached(arms, sizes, len(grid.times))
    z = NormalDist().inv_cdf(1 - analysis.alpha / 2)
    survival = "restricted mean survival" in quantities(analysis)
    curves = []
    for at, sites in zip(drawn, arms, strict=True):
        counts = np.sum([site.at_risk for site in sites], axis=0, dtype=float)
        patients, *at_risk = np.round(isotonic_regression(counts, increasing=False).x.clip(0)).astype(int)
        times = grid.times if grid.horizon else (None,)
        points = zip(times, at_risk, _risks(sites, weights, z), strict=True)
        curve = Curve(
            arm=names[at],
            patients=patients,
            points=tuple(RiskAtTime(time=time, at_risk=count, risk=risk) for time, count, risk in points),
            restricted_mean=_restricted_mean(sites, weights[:, grid.at_horizon], z, grid, survival),
        )
        curves.append(curve)
    return tuple(curves)


def _reached(arms: Sequence[Sequence[ArmRisks]], sizes: Floats, times: int) -> Bools:
    """(L, K): whether a site counts at a time. It does for all arms or for none."""
    shares = np.zeros((len(arms), len(sizes), times))
    for by_site, sites in zip(shares, arms, strict=True):
        for row, site in zip(by_site, sites, strict=True):
            row[: len(site.followed)] = np.divide(site.followed, max(site.at_risk[0], site.followed[0]))
    share = shares.min(axis=0)
    enough = share > LEAST_FOLLOW_UP * np.average(share, axis=0, weights=sizes)
    return np.asarray(np.logical_and.accumulate(enough, axis=1))


def _risks(sites: Sequence[ArmRisks], weights: Floats, z: float) -> list[PooledEstimate | None]:
    times = int(np.count_nonzero(weights.any(axis=0)))
    free, covariances = np.zeros((len(sites), times)), np.zeros((len(sites), times, times))
    for row, site in enumerate(sites):
        own = min(len(site.risks), times)
        free[row, :own] = 1 - np.array(site.risks[:own])
        covariances[row, :own, :own] = from_triangle(site.covariance[:own])
    risks, errors = _chained(free, covariances, weights[:, :times] / weights[:, :times].sum(axis=0))
    risks = isotonic_regression(risks, weights=errors**-2).x
    # The bands only widen in becoming monotone.
    lower, upper = (
        np.minimum.accumulate((risks - z * errors)[::-1])[::-1],
        np.maximum.accumulate(risks + z * errors),
    )
    found = [_estimate(row, weights[:, k], 1) for k, row in enumerate(zip(risks, lower, upper, strict=True))]
    return [*found, *[None] * (weights.shape[1] - times)]


def _chained(free: Floats, covariances: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """F and its standard error, from each site's 1 - F and its share of the weight at each time."""
    pooled, variances = np.zeros((2, free.shape[1]))
    scale, on_scale, gradient = 1.0, np.zeros_like(free), np.zeros_like(free)
    for k, share in enumerate(shares.T):
        if k and np.count_nonzero(share) < np.count_nonzero(shares[:, k - 1]):
            before = max(share @ free[:, k - 1], LEAST_DIVISOR)
            scale, on_scale = np.clip(pooled[k - 1], LEAST_DIVISOR, 2) / before, gradient / before
            on_scale[:, k - 1] -= scale / before * share
        mean = np.clip(share @ free[:, k], -1, 2)
        pooled[k], gradient = scale * mean, on_scale * mean
        gradient[:, k] += scale * share
        variances[k] = np.einsum("sj,sjk,sk->", gradient, covariances, gradient)
    return 1 - pooled, np.sqrt(np.maximum(variances, 1e-30))


def _restricted_mean(
    sites: Sequence[ArmRisks], weights: Floats, z: float, grid: Grid, survival: bool
) -> PooledEstimate | None:
    """Of the sites that reach the horizon."""
    given = [(w, site.time_lost) for w, site in zip(weights, sites, strict=True) if w and site.time_lost]
    if not (given and grid.horizon):
        return None
    lost = sum(w * one.value for w, one in given) / weights.sum()
    reach = z * np.linalg.norm([w * one.se for w, one in given]) / weights.sum()
    mean = grid.horizon - lost if survival else lost
    return _estimate((mean, mean - reach, mean + reach), weights, grid.horizon)


def _estimate(numbers: Sequence[float], weights: Floats, most: float) -> PooledEstimate:
    """From the value and its limits, which lie between 0 and `most`."""
    estimate, lower, upper = np.clip(numbers, 0, most)
    ranked = np.sort(weights[weights > 0])
    others = np.delete(ranked, -2) if len(ranked) > 1 else ranked  # as the second largest site sees them
    shows = len(others) < FEWEST_OTHERS or others[-1] > MOST_OF_OTHERS * others.sum()
    return PooledEstimate(estimate=estimate, lower=lower, upper=upper, sites=len(ranked), shows_a_site=shows)
