"""The noise on each round's numbers."""

import numpy as np
from scipy.special import expit

from rifl.arrays import Bools, Floats
from rifl.disclosure.estimates import protect
from rifl.disclosure.noise import Noise
from rifl.disclosure.summaries import Estimate, TreatmentEffect
from rifl.disclosure.vectors import coefficient_noise, product_noise, protect_jointly, sum_factor
from rifl.models.blocks import blocks
from rifl.models.extremes import largest_residuals
from rifl.models.treatment import Augmentation, TargetDescription

PROPENSITIES_MOVED = 2  # by one patient: their own, and through the fit another's


def perturb_models(models: Floats, x: Floats, treated: Bools, y: Floats, noise: Noise) -> None:
    """Logistic models as they may leave. The last round takes its residuals from these same ones."""
    for model, arm, name in zip(models, (treated, ~treated), ("treated", "untreated"), strict=True):
        rows = x[arm]
        risks = expit(model[0] + rows @ model[1:])
        largest = largest_residuals(y[arm], risks, logistic=True)
        model += coefficient_noise(rows, risks * (1 - risks), largest, noise.about("outcome model", name))


def protect_target(target: TargetDescription, x: Floats, models: Floats, noise: Noise) -> TargetDescription:
    """The noise on differences and means joins their covariance. That on gradients is of second order."""
    n, count, centred = len(x), len(models), x - target.means
    risks = expit(models[..., :1] + models[..., 1:] @ x.T)
    effects = risks[:, 0] - risks[:, 1] - target.differences[:, None]
    values, covariance = protect_jointly(
        np.concatenate([target.differences, target.means]),
        target.covariance,
        (np.vstack([effects[:, rows], centred[rows].T]) / n for rows in blocks(n)),
        noise.about("moments"),
        sandwich=True,
    )
    gradients = target.gradients
    if count:
        slopes, design = (risks * (1 - risks)).reshape(-1, n).T, np.column_stack([np.ones(n), centred])
        errors = product_noise(slopes, design, noise.about("gradients")).errors
        errors[:, 1:] += np.outer(errors[:, 0], target.means)  # from centred covariates to the study's
        gradients = gradients + errors.reshape(gradients.shape)
    return TargetDescription(values[count:], values[:count].clip(-1, 1), gradients, covariance)


def protect_effect(
    found: Augmentation, value: float, sensitivity: Floats, n: int, noise: Noise
) -> TreatmentEffect:
    """`n` is the size as released. Effective sizes are shares of it, or each would tell of the true one."""
    se = found.adjusted_std_error
    if not noise.exact:
        # The step undoes the noise in the outcome models, even where the weights are wrong.
        values, moves = np.array([value + found.newton_step]), found.largest_moves[:, None]
        (value,), cov = protect(values, np.array([[se**2]]), moves, noise.about("effect"))
        se = cov.item() ** 0.5
        cov = np.asarray(sum(part @ part.T for part in found.sensitivity_moves(largest=False)))
        possible = found.sensitivity_moves(largest=True)
        sensitivity, _ = protect_jointly(sensitivity, cov, possible, noise.about("sensitivity"))
    overall, treated, untreated = (
        max(size * (n / len(weights)) * sum_factor(weights**2, noise.about("effective size", at)), 1)
        for at, (size, weights) in enumerate(zip(found.effective_sizes, found.weights, strict=True))
    )
    extreme = noise.about("extreme propensities").count(found.extreme_propensities, PROPENSITIES_MOVED)
    return TreatmentEffect(
        n=n,
        estimate=Estimate(value=value, se=se),
        sensitivity=sensitivity.tolist(),
        effective_size=overall,
        effective_treated=treated,
        effective_untreated=untreated,
        extreme_propensities=min(max(extreme / n, 0), 1),
    )
