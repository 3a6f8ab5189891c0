"""What other methods give, from (n,) estimates b_l and variances s_l^2. None guarantees coverage.

Fixed and random effects pool with weights 1 / (s_l^2 + tau^2), where tau^2 is 0 or an estimate. The median
and voting with the maximum clique (VMC) are the paper's comparators.
"""

import math

import numpy as np
from scipy.special import chdtrc, ndtri, stdtrit

from rifl.arrays import Floats, Ints
from rifl.inference.inputs import Evidence
from rifl.inference.sites import SiteSummaries, TargetEstimates
from rifl.inference.votes import PairwiseTests, distance_z
from rifl.results.targets import Comparator, Heterogeneity, Method

_BOOTSTRAP_DRAWS = 500
_GRID = np.linspace(0, 1, 65)
_ZOOMS = 8


def compare(estimates: TargetEstimates, pairwise: PairwiseTests, seed: int) -> tuple[Comparator, ...]:
    def random_effects(method: Method, tau2: float) -> Comparator:
        return _comparator(method, pool(estimates.values, estimates.variances + tau2), pairwise.alpha, tau2)

    return (
        fixed_effect(estimates, pairwise.alpha),
        random_effects("dersimonian_laird", dersimonian_laird(estimates.values, estimates.variances)),
        random_effects("reml", reml(estimates.values, estimates.variances)),
        _comparator("median", median(estimates, seed), pairwise.alpha),
        _comparator("vmc", pool_among(estimates, pairwise.clique), pairwise.alpha),
    )


def fixed_effect(estimates: TargetEstimates, alpha: float) -> Comparator:
    return _comparator("fixed", pool_among(estimates, slice(None)), alpha)


def _comparator(
    method: Method, pooled: tuple[float, float], alpha: float, tau2: float | None = None
) -> Comparator:
    estimate, se = pooled
    lower, upper = normal_interval(estimate, se, alpha)
    return Comparator(method=method, estimate=estimate, se=se, lower=lower, upper=upper, tau2=tau2)


def normal_interval(estimate: float, se: float, alpha: float) -> tuple[float, float]:
    margin = -float(ndtri(alpha / 2)) * se
    return estimate - margin, estimate + margin


def pool(values: Floats, variances: Floats) -> tuple[float, float]:
    """The inverse-variance mean and its standard error."""
    precisions = 1 / variances
    return float(precisions @ values / precisions.sum()), 1 / math.sqrt(precisions.sum())


def pool_among(estimates: TargetEstimates, members: Ints | slice) -> tuple[float, float]:
    weights = np.zeros(len(estimates.rows))
    weights[members] = 1 / estimates.own_variances[members]
    estimate, se = estimates.pool(weights)
    return float(estimate), float(se)


def vmc(
    estimates: Floats, covariances: Floats, sizes: Floats, term: int, alpha: float = 0.05
) -> tuple[float, float]:
    """Voting with the maximum clique, on its own: the estimate of one term and its standard error."""
    sites, terms = ([str(index) for index in range(count)] for count in estimates.shape)
    summaries = SiteSummaries(Evidence(sites, terms, estimates, covariances, sizes=np.asarray(sizes)))
    target = summaries.estimate(terms[term])
    model_z = distance_z(summaries, tuple(range(len(terms)))) if len(terms) > 1 else None
    return pool_among(target, PairwiseTests(target.pair_z, model_z, alpha).clique)


def heterogeneity(values: Floats, variances: Floats) -> Heterogeneity:
    q, df = cochran_q(values, variances), len(values) - 1
    return Heterogeneity(q=q, df=df, p=float(chdtrc(df, q)), i2=1 - df / q if q > df else 0.0)


def cochran_q(values: Floats, variances: Floats) -> float:
    """Q = sum (b_l - pool)^2 / s_l^2. Cochran (1954), Biometrics 10(1)."""
    gaps = values - values[variances.argmin()]  # so that rounding is not divided by a tiny variance
    return float(((gaps - pool(gaps, variances)[0]) ** 2 / variances).sum())


def dersimonian_laird(values: Floats, variances: Floats) -> float:
    """tau^2 = max(0, (Q - n + 1) / (sum(w) - sum(w^2) / sum(w))), with w = 1 / s^2.

    DerSimonian and Laird (1986), Controlled Clinical Trials 7(3).
    """
    precisions = 1 / variances
    running = np.cumsum(precisions)
    scale = 2 * (precisions[1:] / running[-1]) @ running[:-1]  # the denominator, without cancelling
    return max(0.0, (cochran_q(values, variances) - len(values) + 1) / float(scale))


def reml(values: Floats, variances: Floats) -> float:
    """The tau^2 that minimises sum(w (b - mean)^2 - log w) + log sum(w), with w = 1 / (s^2 + tau^2).

    Restricted maximum likelihood: Viechtbauer (2005), J. Educational and Behavioral Statistics 30(3).
    The likelihood can have several peaks. A grid on log(1 + tau2 / least variance) finds the highest, and
    finer grids then find where its slope turns.
    """
    least, gaps = variances.min(), values - values[variances.argmin()]
    low, high = 0.0, math.log1p((2 * np.ptp(values) ** 2 + variances.max()) / least)
    for zoom in range(_ZOOMS):
        grid = low + (high - low) * _GRID
        precisions = 1 / (variances + least * np.expm1(grid)[:, None])
        total = precisions.sum(axis=1)
        shares = precisions / total[:, None]
        squares = precisions * (gaps - (shares @ gaps)[:, None]) ** 2
        if zoom == 0:
            best = int(((squares - np.log(precisions)).sum(axis=1) + np.log(total)).argmin())
        else:
            best = int(np.append((shares * (squares + shares)).sum(axis=1)[:-1] > 1, False).argmin())
        low, high = grid[max(best - 1, 0)], grid[min(best + (zoom == 0), len(grid) - 1)]
        if low == high:
            break
    return float(least * math.expm1(high))


def hartung_knapp(
    estimates: TargetEstimates, alpha: float
) -> tuple[float, tuple[float, float], tuple[float, float]]:
    """The random-effects mean, its confidence interval, and the prediction interval for a new site.

    With REML's tau^2, w = 1 / (s^2 + tau^2) and q = sum(w (b - mean)^2) / (n - 1):

        confidence    mean +- t(n - 1) SE,  SE^2 = max(q, 1) / sum(w)
        prediction    mean +- t(n - 2) sqrt(SE^2 + tau^2)

    Knapp and Hartung (2003), Statistics in Medicine 22(17), whose floor on q keeps it from beating pooling;
    Higgins, Thompson and Spiegelhalter (2009), JRSS A 172(1). Correlated sites add their shared variance.
    """
    values, count = estimates.values, len(estimates.rows)
    tau2 = reml(values, estimates.own_variances)
    variances = estimates.own_variances + tau2
    mean, se = pool(values, variances)
    variance = se**2 * max(cochran_q(values, variances) / (count - 1), 1)
    if estimates.shared is not None:
        shares = se**2 / variances
        variance += max(float(shares @ estimates.shared @ shares), 0)
    margin = -float(stdtrit(count - 1, alpha / 2)) * math.sqrt(variance)
    reach = -float(stdtrit(count - 2, alpha / 2)) * math.sqrt(variance + tau2)
    return mean, (mean - margin, mean + margin), (mean - reach, mean + reach)


def median(estimates: TargetEstimates, seed: int) -> tuple[float, float]:
    """The median, with a standard error from the parametric bootstrap."""
    random, count = np.random.default_rng(seed), len(estimates.rows)
    draws = np.sqrt(estimates.own_variances) * random.standard_normal((_BOOTSTRAP_DRAWS, count))
    if estimates.shared is not None:
        scales, axes = np.linalg.eigh(estimates.shared)
        draws += random.standard_normal(draws.shape) @ (axes * np.sqrt(np.maximum(scales, 0)) @ axes.T)
    ranked = np.sort(np.vstack([estimates.values, estimates.values + draws]))
    medians = (ranked[:, (count - 1) // 2] + ranked[:, count // 2]) / 2
    return float(medians[0]), float(medians[1:].std(ddof=1))
