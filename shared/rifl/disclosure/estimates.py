"""Noise for estimates, test statistics and pooling weights, as large as one patient's influence on them.

It is not differential privacy: the noise's size comes from the data, and so says a little about them.
"""

from collections.abc import Sequence

import numpy as np

from rifl.arrays import Floats
from rifl.disclosure.noise import COUNT_SD, Noise
from rifl.method import (
    CHEAP_COVER,
    MOST_COVER,
    MOST_SPARSE_COVER,
    NOISE_MARGIN,
    NOISE_SIZE_BLUR,
    SPARSE_COVER,
    SPARSE_POWER,
)
from rifl.models.fit import Fit
from rifl.models.influence import Influence, ScoreTest, root_of, standardised
from rifl.models.sample import upper_of_two

MOST_SHARE = 0.9  # of a variance, that is taken to come from one patient or cluster


def protect(coef: Floats, cov: Floats, influence: Influence | Floats, noise: Noise) -> tuple[Floats, Floats]:
    """t + Gz and V + GG', for p estimates t with covariance V = CC'.

    G = C Z d / sqrt(k), where Z is p by k = 2p + 2, Z and z are standard normal, and d is a little over the
    greatest influence, in standard errors. The random GG' hides V, and given G the covariance is exact.
    `influence` may be each patient's on the estimates, (patients, p), in the estimates' own units.
    """
    if noise.exact:
        return coef, cov
    if not isinstance(influence, Influence):
        influence = Influence.of(influence, cov)
    p, k = len(coef), 2 * len(coef) + 2
    least = influence.estimates**2
    # In any direction, the standard deviation of GG' is sqrt(2/k) of its mean. It must cover V's move.
    cover = influence.covariance * np.sqrt(k / 2)
    if influence.largest_square is None:
        variance = max(NOISE_MARGIN * least, min(cover, MOST_COVER))
    else:  # a sandwich shows an extreme patient's direction in its shape, and their presence in its size
        cov = _without_direction(cov, influence.largest_square)
        cover = max(NOISE_MARGIN * influence.covariance, min(cover, CHEAP_COVER))
        variance = max(NOISE_MARGIN * least, min(cover, MOST_COVER))
        variance = max(least, variance * np.exp(NOISE_SIZE_BLUR * noise.about("size").normals()))
    # A variance is about one over a count of events, and so would show a count of 0, 1 or 2.
    sparse = min(SPARSE_COVER * influence.sparsity**SPARSE_POWER, MOST_SPARSE_COVER)
    variance = max(variance, sparse * np.exp(NOISE_SIZE_BLUR * noise.about("sparsity").normals()))
    normals = noise.about("estimates", p).normals(p + 1, k)
    spread = root_of(cov) @ normals[:p] * np.sqrt(variance / k)
    return coef + spread @ normals[p], cov + spread @ spread.T


def _without_direction(cov: Floats, u: Floats) -> Floats:
    """(V - Cuu'C') / (1 - |u|^2): equal to V along u, nowhere less, and shaped as if without u."""
    share = min(float(u @ u), MOST_SHARE)
    along = root_of(cov) @ u * np.sqrt(share / (u @ u or 1))
    return np.asarray((cov - np.outer(along, along)) / (1 - share))


def influence_on(fit: Fit, columns: Sequence[int]) -> Influence:
    """With the sparsity of any two-valued term of a model of events: its variance, for a step of one."""
    influence, x = fit.influence(np.eye(len(fit.coef))[list(columns)]), fit.diagnostics.sample.x
    if not fit.diagnostics.null_model.rate_influence:  # its outcome is no event
        return influence
    steps = (fit.cov[at, at] * np.ptp(x[:, at]) ** 2 for at in columns if upper_of_two(x[:, at]) is not None)
    return influence._replace(sparsity=float(max(steps, default=0)))


def protect_terms(
    fit: Fit, columns: Sequence[int], noise: Noise, influence: Influence | None = None
) -> tuple[Floats, Floats]:
    """These estimable columns' coefficients and covariance, in order. Give their `influence` if known."""
    coef, cov = fit.coef[list(columns)], fit.cov[np.ix_(columns, columns)]
    if noise.exact:
        return coef, cov
    return protect(coef, cov, influence or influence_on(fit, columns), noise)


def protect_test(test: ScoreTest, noise: Noise) -> float:
    """The p-value of |s + dz|^2 / (1 + d^2), which is chi-squared when the score s is standard normal."""
    if noise.exact:
        return test.p
    score = test.influence * noise.about("test", test.df).normals(test.df)
    score[0] += test.statistic**0.5  # the noise is spherical, so any direction will do for s
    return test._replace(statistic=float(score @ score) / (1 + test.influence**2)).p


def protect_null_covariance(fit: Fit, columns: Sequence[int], noise: Noise) -> Floats:
    """C exp(E) C', where these estimable terms have covariance CC' under no effect, and E is symmetric noise.

    Every target's information follows from this one matrix, so more targets tell no more. A patient whose
    whitened row is u adds uu' to C'V^-1 C = I, so E[j, k] has the scale of the greatest |u[j]| times the
    greatest |u[k]|. One more factor is for the patient's events, and is as large as a count's noise.
    The diagonal's shift keeps the information, which is the inverse, nearly unbiased.
    """
    cov = fit.null_covariance(columns)
    if noise.exact:
        return cov
    null, p = fit.diagnostics.null_model, len(cov)
    design = null.design_influence(standardised(np.eye(len(fit.coef))[list(columns)], cov))
    rate, normals = COUNT_SD * null.rate_influence, noise.about("design", p).normals(p, p)
    logs = np.sqrt(np.outer(design, design)) * (normals + normals.T) / 2
    logs += np.diag(rate * noise.about("event rate").normals() + (design**2 + rate**2) / 2)
    values, axes = np.linalg.eigh(logs)
    root = root_of(cov) @ axes * np.exp(values / 2)
    return np.asarray(root @ root.T)
