"""The doubly robust average treatment effect in a target population, and its influence function.

The estimate is the target's mean of m1(x) - m0(x), plus a source's mean of w(x) s (y - m(x)) / P(arm | x).
Here x is (n, p), m the outcome model of the arm received, s is 1 if treated and else -1, and the density
ratio w = exp(g'x) matches the target's means (Guo, Li, Han and Cai, arXiv:2301.00718).

Outcome models and density-ratio weights use every covariate. Coefficient vectors list the constant first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit

from rifl.arrays import Bools, Floats
from rifl.errors import FitError
from rifl.models.blocks import blocks
from rifl.models.extremes import largest_residuals
from rifl.models.families import FAMILIES
from rifl.models.sample import Sample

BALANCE = 1e-9  # how far a weighted mean may miss the target's, in the source's standard deviations
NEWTON_STEPS = 100
EXTREME_PROPENSITY = 0.05

Estimator = Literal["ml", "bias_reduced", "ml_if_finite"]


@dataclass(frozen=True)
class TargetDescription:
    """Means over the target population's rows, for L pairs of outcome models."""

    means: Floats  # (p,) of the covariates
    differences: Floats  # (L,) of m1 - m0
    gradients: Floats  # (L, 2, p + 1) of m1 and of m0, in their coefficients
    covariance: Floats  # (L + p, L + p) of the differences and the means, as estimates


@dataclass(frozen=True)
class Augmentation:
    """What a source adds to the target's mean of m1 - m0, and how well it overlaps the target."""

    value: float
    influence: Floats  # (n,) each row's on `value`
    adjusted_std_error: float  # allows for how closely the fits follow influential rows
    sensitivity: Floats  # (p,) h: the derivative of `value` in the target's means
    weights: Floats  # (3, n): the density ratio, then over the propensity among the treated and the untreated
    extreme_propensities: int  # rows
    newton_step: float  # how the whole estimate would move if the outcome models were fitted again
    largest_moves: Floats  # (n,) of the whole estimate, by each row as it is or with another outcome
    design: Floats  # (n, r + 1): a constant, and the r columns that vary, standardised
    projection: Floats  # (p, r + 1): from a row of `design` to its move of h, for each unit of its residual
    residuals: Floats  # (2, n): of the fit that gives h; as they are, and the largest with another outcome

    @property
    def effective_sizes(self) -> Floats:
        """(3,): Kish's, for each row of `weights`."""
        return np.asarray(self.weights.sum(axis=1) ** 2 / (self.weights**2).sum(axis=1))

    def sensitivity_moves(self, *, largest: bool) -> Iterator[Floats]:
        """Each row's influence on h, in blocks of (p, rows)."""
        residuals = self.residuals[int(largest)]
        return (self.projection @ self.design[rows].T * residuals[rows] for rows in blocks(len(residuals)))


def outcome_models(
    x: Floats, treated: Bools, y: Floats, *, logistic: bool, estimator: Estimator = "ml"
) -> Floats:
    """(2, p + 1): one regression among the treated, one among the untreated."""
    family = "logistic" if logistic else "gaussian"
    varies = np.ptp(x, axis=0) > 0
    models = np.zeros((2, x.shape[1] + 1))
    for model, arm in zip(models, (treated, ~treated), strict=True):
        model[np.r_[True, varies]] = _regress(x[arm][:, varies], y[arm], family, estimator)
    return models


def describe_target(x: Floats, models: Floats) -> TargetDescription:
    """Evaluate L pairs of logistic models, (L, 2, p + 1). Linear ones need only the means: give none."""
    n, means = len(x), x.mean(axis=0)
    gradients, differences = np.zeros(models.shape), np.zeros(len(models))
    moments = np.zeros((len(models) + x.shape[1],) * 2)
    for rows in blocks(n):
        design = _with_constant(x[rows])
        risks = expit(models @ design.T)
        gradients += risks * (1 - risks) @ design / n
        effects = risks[:, 0] - risks[:, 1]
        differences += effects.sum(axis=1) / n
        values = np.vstack([effects, (x[rows] - means).T])
        moments += values @ values.T
    moments[: len(models), : len(models)] -= n * np.outer(differences, differences)
    return TargetDescription(means, differences, gradients, moments / (n - 1) / n)


def augment(
    x: Floats,
    treated: Bools,
    y: Floats,
    models: Floats,
    *,
    target_means: Floats,
    gradients: Floats | None = None,
    confounders: Bools | None = None,
    estimator: Estimator = "ml",
) -> Augmentation:
    """The weighted mean of the outcome models' residuals. Logistic models need their target `gradients`.

    `confounders` picks the columns of the propensity model; by default, all.
    """
    n, varies, spread = len(y), np.ptp(x, axis=0) > 0, x.std(axis=0)
    if not np.allclose(x[0, ~varies], target_means[~varies], rtol=1e-9, atol=0):
        raise FitError("no_overlap", "A covariate that is constant here takes other values in the target.")
    # Centred on the target, the weights' aim is a mean of zero; nothing below depends on units.
    design = _with_constant((x[:, varies] - target_means[varies]) / spread[varies])
    weights = _balance(design[:, 1:])
    q = design if confounders is None else design[:, np.r_[True, confounders[varies]]]
    propensity = expit(q @ _regress(q[:, 1:], treated.astype(float), "logistic", estimator))
    chance = np.where(treated, propensity, 1 - propensity)  # of the arm received
    if chance.min() <= 0:
        raise FitError("no_overlap", "The covariates rule out a treatment that a patient received.")

    fitted = np.where(treated, *(model[0] + x @ model[1:] for model in models))
    if gradients is None:
        slope, target_gradients = np.ones(n), np.eye(1, design.shape[1]).repeat(2, axis=0)
    else:
        fitted = expit(fitted)
        slope = fitted * (1 - fitted)
        shifted = gradients[:, 1:] - np.outer(gradients[:, 0], target_means)
        target_gradients = np.column_stack([gradients[:, 0], shifted[:, varies] / spread[varies]])
    residuals = np.where(treated, y - fitted, fitted - y)  # signed by arm
    terms = weights * residuals / chance

    # Each fitted nuisance model adds a term to the influence function.
    inverse = _inverse(design, weights)
    h = inverse @ (terms @ design)
    j = _inverse(q, propensity * (1 - propensity)) @ (terms * (1 - chance) * np.where(treated, 1, -1) @ q)
    influence = terms - weights * (design @ h) - (treated - propensity) * (q @ j)
    leverage, refit = np.zeros((2, n))  # `refit` is a residual's weight through its arm's model
    arm_weights = np.array([treated, ~treated]) * weights / chance
    for arm, gradient, arm_weight in zip((treated, ~treated), target_gradients, arm_weights, strict=True):
        arm_inverse = _inverse(design, arm * slope)
        k = arm_inverse @ (n * gradient - arm_weight * slope @ design)
        refit += arm * (design @ k)
        leverage += _leverage(design, arm * slope, arm_inverse)
    influence += refit * residuals
    adjusted = influence / np.sqrt(1 - leverage) / (1 - _leverage(design, weights, inverse))
    largest = largest_residuals(y, fitted, logistic=gradients is not None)

    sensitivity, projection = np.zeros(x.shape[1]), np.zeros((x.shape[1], design.shape[1]))
    sensitivity[varies] = h[1:] / spread[varies]
    projection[varies] = inverse[1:] / spread[varies, None]
    return Augmentation(
        value=float(terms.mean()),
        influence=(influence - influence.mean()) / n,
        adjusted_std_error=float(adjusted.std(ddof=1) / np.sqrt(n)),
        sensitivity=sensitivity,
        weights=np.vstack([weights, arm_weights]),
        extreme_propensities=int(np.count_nonzero(np.abs(propensity - 0.5) > 0.5 - EXTREME_PROPENSITY)),
        newton_step=float(refit @ residuals / n),
        largest_moves=np.maximum(np.abs(adjusted), np.abs(weights / chance + refit) * largest) / n,
        design=design,
        projection=projection,
        residuals=np.array([terms - weights * (design @ h), weights / chance * largest]),
    )


def _balance(z: Floats) -> Floats:
    """Weights exp(gamma'z) with mean one, under which z has mean zero: Newton on log sum exp(gamma'z)."""
    logs, objective = np.zeros(len(z)), np.log(len(z))
    for _ in range(NEWTON_STEPS):
        shares = np.exp(logs - objective)
        mean = shares @ z
        if np.abs(mean).max(initial=0) < BALANCE:
            return np.asarray(shares * len(z))
        if objective < 0:  # no weights with that mean exist: their entropy would be negative
            break
        move = z @ np.linalg.lstsq((z.T * shares) @ z - np.outer(mean, mean), mean, rcond=1e-13)[0]
        while (lower := _log_sum_exp(logs - move)) > objective + 1e-12:
            move /= 2
        logs, objective = logs - move, lower
    raise FitError("no_overlap", "No weighting of this site's patients matches the target's means.")


def _regress(x: Floats, y: Floats, family: str, estimator: Estimator) -> Floats:
    fitted = FAMILIES[family].fit(Sample(x, y), bias_reduced=estimator == "bias_reduced")
    if fitted.separated.any() and estimator == "ml_if_finite":
        return _regress(x, y, family, "bias_reduced")
    if fitted.collinear.any():
        raise FitError("collinear", "A covariate is constant within an arm, or duplicates others.")
    if fitted.separated.any():
        raise FitError("separation", "The covariates predict the treatment or the outcome exactly.")
    return np.concatenate([[fitted.intercept], fitted.coef])


def _log_sum_exp(logs: Floats) -> float:
    """SciPy's checks take longer than the sum at a site of ordinary size."""
    largest = logs.max()
    return float(largest + np.log(np.exp(logs - largest).sum()))


def _inverse(design: Floats, weights: Floats) -> Floats:
    return np.asarray(np.linalg.pinv((design.T * weights) @ design, rcond=1e-13, hermitian=True))


def _leverage(design: Floats, weights: Floats, inverse: Floats) -> Floats:
    return np.asarray(np.minimum(weights * np.einsum("ij,ij->i", design @ inverse, design), 0.99))


def _with_constant(x: Floats) -> Floats:
    return np.column_stack([np.ones(len(x)), x])
