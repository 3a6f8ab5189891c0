"""Bias corrections for linear functionals w'b of a lasso fit (Cai, Cai and Guo, arXiv:1904.12891).

With z the centred covariates, (n, p), and S = mean(z z'), the correction is |w| mean(u'z k (y - m)). Here m
is the fitted mean, k is 1 or 1/(m(1 - m)), and the direction u, (p,), nearly solves S u = w/|w|.
"""

from dataclasses import dataclass, replace

import numpy as np

from rifl.arrays import Floats
from rifl.compiled import compiled
from rifl.errors import FitError
from rifl.method import LINEAR_BIAS, LOGISTIC_BIAS
from rifl.models.extremes import largest_residuals
from rifl.models.lasso import Lasso

EXTREME_RISK = 0.05
ROWS_PER_TERM_TO_INVERT = 6
SLACKS = 1.5 ** np.arange(1, -5, -1)  # the values of mu to try, over sqrt(2.01 log(P)/n)
LARGEST_SLACK = 0.45  # at one half, a covariate and its exact copy would pass for distinguishable
TOLERANCE = 1e-4  # the share of mu by which a coordinate may still move
NEWTON_STEPS, SWEEPS = 60, 50  # sweeps between steps


@dataclass(frozen=True)
class Debiased:
    """What to add to w'b, for k loadings w. NaN where these rows cannot tell w'b from other effects."""

    values: Floats
    std_errors: Floats
    covariance: Floats
    weights: Floats  # (k, rows used): each correction is its weights times the residuals
    residuals: Floats  # (rows used,)
    largest_residuals: Floats  # (rows used,) that other outcomes might have left
    gradients: Floats  # (k, rows used): of w'b with its correction, in the outcomes


def debias(x: Floats, y: Floats, fit: Lasso, loadings: Floats, *, held_out: bool = False) -> Debiased:
    """Correct the fit along each row of `loadings`. `held_out` says that it was fitted to other rows.

    The directions do not depend on the covariates' units, and the standard errors also allow for unequal
    noise and for the lasso's own noise.
    """
    z, y, means = usable_rows(x, y, fit)
    n = len(y)
    spread = np.sqrt(np.einsum("ij,ij->j", z, z) / n)
    spread[spread == 0] = 1e-12  # so that any loading on a constant column is out of reach
    z /= spread
    loadings = loadings / spread
    found = project(z, y, means, fit, loadings)

    gradients = found.gradients
    if not (fit.logistic or held_out):
        active = np.flatnonzero(fit.slopes)
        gradients = gradients + (loadings[:, active] - gradients @ z[:, active]) @ np.linalg.pinv(
            z[:, active]
        )
    variances, freedom = _noise(y, means, fit)
    noise = np.column_stack([variances, found.residuals**2 * n / freedom])
    std_errors = np.maximum(found.std_errors, np.sqrt(gradients**2 @ noise).max(axis=1))
    return replace(found, std_errors=std_errors, gradients=gradients)


def usable_rows(x: Floats, y: Floats, fit: Lasso) -> tuple[Floats, Floats, Floats]:
    """Centred covariates, outcomes and fitted means, less the rows whose fitted risk is extreme."""
    means = fit.predict(x)
    if fit.logistic:
        # A rare outcome has small risks everywhere, so the cut moves down with it.
        extreme = min(EXTREME_RISK, y.mean() / 2, (1 - y.mean()) / 2)
        kept = (extreme < means) & (means < 1 - extreme)
        x, y, means = x[kept], y[kept], means[kept]
        if len(y) < 10:
            raise FitError("separation", "The lasso predicts nearly every outcome with certainty.")
    z = x - x.mean(axis=0)
    z[:, np.ptp(x, axis=0) == 0] = 0
    return z, y, means


def project(z: Floats, y: Floats, means: Floats, fit: Lasso, loadings: Floats) -> Debiased:
    """The corrections in these units of z, with the model's own standard errors."""
    n, p = z.shape
    sizes = np.linalg.norm(loadings, axis=1, keepdims=True)
    weights = sizes * _directions(z, loadings / np.where(sizes, sizes, 1)) @ z.T / n
    residuals, variances = y - means, _noise(y, means, fit)[0]
    if fit.logistic:
        weights /= variances
    covariance = (weights * variances) @ weights.T
    std_errors = np.sqrt(np.diag(covariance)) * (1.1 if fit.logistic or n <= 0.9 * (p + 1) else 1)
    largest = largest_residuals(y, means, logistic=fit.logistic)
    return Debiased(weights @ residuals, std_errors, covariance, weights, residuals, largest, weights)


def _noise(y: Floats, means: Floats, fit: Lasso) -> tuple[Floats, float]:
    """Each outcome's variance under the model, and the residuals' degrees of freedom."""
    n, residuals = len(y), y - means
    if fit.logistic:
        return means * (1 - means), n
    freedom = max(0.7 * n, n - np.count_nonzero(fit.slopes) - (abs(means.mean()) > 1e-4 * y.std()))
    return np.full(n, residuals @ residuals / freedom), float(freedom)


def shared_bias(n: int, p: int, *, logistic: bool) -> float:
    """The bias left after correction, in standard errors, as measured by simulation.

    It is too small to matter at one site. But sites with one model share it, so pooling does not shrink it.
    """
    return LOGISTIC_BIAS if logistic else 0.0 if n >= ROWS_PER_TERM_TO_INVERT * (p + 1) else LINEAR_BIAS


def _directions(z: Floats, units: Floats) -> Floats:
    """For each unit vector e, the least u'Su with max|Su - e| <= mu and |e'Su - 1| <= mu.

    mu is zero when rows abound, and otherwise the last of a few falling values at which such a u is found.
    """
    n, p = z.shape
    gram = z.T @ z
    gram /= n
    if n >= ROWS_PER_TERM_TO_INVERT * (p + 1):
        directions = units @ np.linalg.pinv(gram, rcond=1e-11, hermitian=True)
        directions[np.abs(directions @ gram - units).max(axis=1) > 1e-4] = np.nan
        return directions
    slacks = SLACKS * np.sqrt(2.01 * np.log(p + 1) / n)
    directions = np.full(units.shape, np.nan)
    for unit, direction in zip(np.ascontiguousarray(units), directions, strict=True):
        dual, residual = np.zeros(p + 1), unit.copy()
        for slack in slacks[slacks < LARGEST_SLACK]:
            if not _solve_dual(gram, unit, slack, dual, residual, rank=n - 1):
                break
            direction[:] = dual[:p] + dual[p] * unit
    return directions


def _solve_dual(gram: Floats, unit: Floats, slack: float, dual: Floats, residual: Floats, rank: int) -> bool:
    """The dual is a lasso in the p + 1 constraints. This updates `dual` and `residual`, which is e - Su.

    When mu is infeasible the dual is unbounded, and runs off along a null vector of S: one with more
    nonzero entries than S has rank.
    """
    along = gram @ unit
    for _ in range(NEWTON_STEPS):
        if _descend(gram, unit, along, slack, dual, residual):
            return True
        support = np.flatnonzero(dual[:-1])
        if len(support) > rank or not np.isfinite(dual).all():
            break
        # Coordinate descent crawls when covariates share strong factors. A Newton step does not.
        block, before = gram[np.ix_(support, support)], dual[support]
        gradient = residual[support] - slack * np.sign(before)
        step = np.linalg.solve(block + np.diag(1e-10 * block.diagonal()), gradient)
        for length in 0.5 ** np.arange(20):
            change = np.where((before + length * step) * before < 0, -before, length * step)
            if change @ block @ change / 2 < gradient @ change:
                dual[support] += change
                residual -= change @ gram[support]
                break
    return False


@compiled
def _descend(gram: Floats, unit: Floats, along: Floats, slack: float, dual: Floats, residual: Floats) -> bool:
    """A few sweeps of coordinate descent, and whether they converged. `along` is Se."""
    p = len(unit)
    for _ in range(SWEEPS):
        largest = 0.0
        for j in range(p + 1):
            column = gram[j] if j < p else along
            curvature = column[j] if j < p else along @ unit
            gradient = (residual[j] if j < p else residual @ unit) + curvature * dual[j]
            excess = abs(gradient) - slack
            if excess > 0 and curvature <= 0:  # a constant column: unbounded at once
                dual[j] = np.inf
                return False
            step = (np.sign(gradient) * excess / curvature if excess > 0 else 0.0) - dual[j]
            if step != 0:
                for i in range(p):
                    residual[i] -= step * column[i]
                dual[j] += step
                largest = max(largest, abs(step) * curvature)
        if largest <= TOLERANCE * slack:
            return True
    return False
