"""Noise for estimates, test statistics and pooling weights, as large as one patient's influence on them.

It is not differential privacy: the noise's size comes from the data, and so says a little about them.
"""

from collections.abc import Sequence

import numpy as np

from rifl.arrays import Floats
from rifl.disclosure.noise import COUNT_SD, Noise
from rifl.method import MOST_COVER, NOISE_MARGIN, NOISE_SIZE_BLUR
from rifl.models.fit import Fit
from rifl.models.influence import Influence, ScoreTest, root_of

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
    if influence.largest_square is None:
        # In any direction, the standard deviation of GG' is sqrt(2/k) of its mean. It must cover V's move.
        variance = max(NOISE_MARGIN * least, min(influence.covariance * np.sqrt(k / 2), MOST_COVER))
    else:  # a sandwich shows an extreme patient's direction in its shape, and their presence in its size
        cov = _without_direction(cov, influence.largest_square)
        variance = max(NOISE_MARGIN * least, min(NOISE_MARGIN * influence.covariance, MOST_COVER))
        variance = max(least, variance * np.exp(NOISE_SIZE_BLUR * noise.about("size").normals()))
    normals = noise.about("estimates", p).normals(p + 1, k)
    spread = root_of(cov) @ normals[:p] * np.sqrt(variance / k)
    return coef + spread @ normals[p], cov + spread @ spread.T


def _without_direction(cov: Floats, u: Floats) -> Floats:
    """(V - Cuu'C') / (1 - |u|^2): equal to V along u, nowhere less, and shaped as if without u."""
    share = min(float(u @ u), MOST_SHARE)
    along = root_of(cov) @ u * np.sqrt(share / (u @ u or 1))
    return np.asarray((cov - np.outer(along, along)) / (1 - share))


def protect_terms(fit: Fit, columns: Sequence[int], noise: Noise) -> tuple[Floats, Floats]:
    """The coefficients of these estimable columns and their covariance, in the order given."""
    coef, cov = fit.coef[list(columns)], fit.cov[np.ix_(columns, columns)]
    if noise.exact:
        return coef, cov
    return protect(coef, cov, fit.influence(np.eye(len(fit.coef))[list(columns)]), noise)


def protect_test(test: ScoreTest, noise: Noise) -> float:
    """The p-value of |s + dz|^2 / (1 + d^2), which is chi-squared when the score s is standard normal."""
    if noise.exact:
        return test.p
    score = test.influence * noise.about("test", test.df).normals(test.df)
    score[0] += test.statistic**0.5  # the noise is spherical, so any direction will do for s
    return test._replace(statistic=float(score @ score) / (1 + test.influence**2)).p


def protect_information(fit: Fit, loadings: Floats, noise: Noise) -> Floats:
    """For each row l of loadings, (k, p), 1 / l'Vl under no effect, times a lognormal factor of mean one.

    Its log has one term for a patient's covariates, s u'Mu, where M is a matrix of normals and u the unit
    vector along C'l, with V = CC'. So rescaled, repeated or nearly equal rows share their noise. The other
    term, which all rows share, is for the patient's events, and is as large as a count's noise.
    A row that loads on a collinear column has no information.
    """
    # An order that names, units and the study's own order do not change.
    known = np.flatnonzero(~fit.collinear)
    columns = known[np.argsort(np.abs(fit.coef[known]) / np.sqrt(fit.cov.diagonal()[known].clip(1e-300)))]
    defined = loadings.any(axis=1) & ~loadings[:, fit.collinear].any(axis=1)
    information = np.zeros(len(loadings))
    if not defined.any():
        return information
    directions = loadings[np.ix_(defined, columns)] @ root_of(fit.null_covariance(columns.tolist()))
    information[defined] = 1 / np.square(directions).sum(axis=1)
    if not noise.exact:
        null = fit.diagnostics.null_model
        design, rate = null.design_influence(loadings[defined]), COUNT_SD * null.rate_influence
        matrix = noise.about("design", len(columns)).normals(len(columns), len(columns))
        logs = design * (directions @ matrix * directions).sum(axis=1) * information[defined]
        logs += rate * noise.about("event rate").normals()
        information[defined] *= np.exp(logs - (design**2 + rate**2) / 2)
    return information
