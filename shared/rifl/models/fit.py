"""One entry point for the regression models, and the choice of their covariance."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.errors import FitError
from rifl.models.glm import Glm, LeastSquares
from rifl.models.newton import Likelihood, Maximum, cholesky, maximise
from rifl.models.sample import Sample

Variance = Literal["model", "sandwich", "robust"]
UNBIASED_FROM = 10_000  # events, past which a Cox fit's depletion bias is too small to be worth finding
PILOT_FROM, PILOT_STRIDE = 100_000, 23


@dataclass(frozen=True)
class Fit:
    """In the order of the columns. The entries of a term that is not `estimable` mean nothing alone."""

    coef: Floats
    cov: Floats
    collinear: Bools  # constant, or a combination of other columns
    separated: Bools  # its maximum likelihood estimate is infinite
    intercept: float = 0.0  # with `coef`, it gives the fitted linear predictor; a Cox model has none
    proportional_hazards_p: float | None = None

    @property
    def estimable(self) -> Bools:
        return ~(self.collinear | self.separated)


def fit(
    sample: Sample,
    family: str,
    *,
    bias_reduced: bool = False,
    variance: Variance | None = "model",
    efron: bool = True,
    test_hazards: bool = False,
) -> Fit:
    """Maximum likelihood as in R, unless told otherwise. No `variance` means the calibrated default."""
    if not len(sample.y):
        raise FitError("too_few_patients", "There are no rows to fit.")
    variance = variance or default_variance(sample, family)
    if sample.cluster is None:
        sample = replace(sample, cluster=sample.patient)
    if sample.weights is not None and variance != "model":
        # These are sampling weights, whose scale must not set the strength of Firth's penalty.
        sample = replace(sample, weights=sample.weights / sample.weights.mean())
    # A step that overflows is halved, and the result is checked.
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        if family == "cox":
            fitted = _fit_cox(sample, bias_reduced, variance, efron, test_hazards)
        else:
            fitted = _fit_glm(sample, family, bias_reduced, variance)
        if np.isfinite(fitted.coef.sum() + fitted.cov.sum()):
            return fitted
    raise FitError("not_converged", "Some values are too large to compute with. Check their units.")


def default_variance(sample: Sample, family: str) -> Variance:
    """Model-based only where the model leaves no room for another variance."""
    if family not in ("logistic", "cox") or sample.weights is not None or sample.cluster is not None:
        return "robust"
    if sample.patient is None:
        return "model"
    # Start-stop rows are as good as independent unless events recur.
    repeats = np.bincount(sample.patient, sample.y if family == "cox" else None)
    return "robust" if repeats.max() > 1 else "model"


def _fit_glm(sample: Sample, family: str, bias_reduced: bool, variance: Variance) -> Fit:
    model: Glm
    if family == "gaussian":
        model = LeastSquares(sample, family)
        best = maximise(model, firth=False)
        origin, unit, dispersion = model.origin, model.unit, model.dispersion(best.coef, best.rank)
    else:
        model = Glm(sample, family)
        best = _from_pilot(model, sample, lambda some: Glm(some, family, model.centre), bias_reduced)
        origin, unit, dispersion = 0.0, 1.0, 1.0
    cov = best.inverse * dispersion
    if variance != "model":
        _require_units(sample, best)
        cov, floor = model.sandwich(best, jackknife=variance == "robust")
        cov = _at_least(cov, floor, best) if variance == "robust" else cov
    coef, cov = best.coef * unit, _symmetric(cov[1:, 1:] * unit**2)
    intercept = float(origin + coef[0] - coef[1:] @ model.centre)
    return Fit(coef[1:], cov, best.collinear[1:], best.separated[1:], intercept)


def _fit_cox(sample: Sample, bias_reduced: bool, variance: Variance, efron: bool, test_hazards: bool) -> Fit:
    from rifl.models.cox import Cox  # only this family needs Numba
    from rifl.models.residuals import Residuals

    model = Cox(sample, efron=efron)
    best = _from_pilot(model, sample, lambda some: Cox(some, efron=efron), bias_reduced)
    estimable = ~(best.collinear | best.separated)
    p_value = model.proportional_hazards(best.coef, best.inverse, estimable) if test_hazards else None
    coef, cov = best.coef, best.inverse
    depleted = bias_reduced and np.count_nonzero(sample.y) < UNBIASED_FROM
    if depleted or variance != "model":
        residuals = Residuals(model, best.coef)
        if depleted:
            coef = coef - residuals.depletion_bias(best.root, sample.patient)
        if variance != "model":
            units = _require_units(sample, best)
            cov = residuals.sandwich(best.inverse, sample.cluster)
        if variance == "robust":
            cov = _at_least(cov * units / (units - best.rank), best.inverse, best)
    return Fit(coef, _symmetric(cov), best.collinear, best.separated, proportional_hazards_p=p_value)


def _at_least(cov: Floats, floor: Floats, best: Maximum) -> Floats:
    """`cov` plus the positive part of its shortfall, in the model's own metric so that units play no part."""
    excess = best.whiten @ (cov - floor) @ best.whiten.T
    if cholesky(excess) is not None:
        return cov
    shortfall, axes = np.linalg.eigh(-excess)
    added = best.root @ axes * np.sqrt(np.maximum(shortfall, 0))
    return np.asarray(cov + added @ added.T)


def _from_pilot(
    model: Likelihood, sample: Sample, build: Callable[[Sample], Likelihood], firth: bool
) -> Maximum:
    """A large fit starts from that of a few of its rows, unless that start seems to lose a term."""
    if len(sample.y) >= PILOT_FROM:
        with suppress(FitError):
            pilot = maximise(build(sample.take(np.s_[::PILOT_STRIDE])), firth=True)
            best = maximise(model, firth=firth, start=pilot.coef)
            if not (best.separated | best.collinear & ~pilot.collinear).any():
                return best
    return maximise(model, firth=firth)


def _require_units(sample: Sample, best: Maximum) -> int:
    """The number of independent rows or clusters, which a sandwich needs to exceed the number of terms."""
    units = len(sample.y) if sample.cluster is None else np.count_nonzero(np.bincount(sample.cluster))
    if units <= best.rank:
        raise FitError("too_many_terms", "A robust variance needs more rows, or clusters, than terms.")
    return int(units)


def _symmetric(cov: Floats) -> Floats:
    return (cov + cov.T) / 2
