"""Cox regression: the hazard is its stratum's baseline hazard times exp(x'b + offset)."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rifl.arrays import Floats
from rifl.models.families.logistic import match_risk
from rifl.models.family import Family, FitOptions, Measure
from rifl.models.fit import Fit
from rifl.models.pilot import from_pilot
from rifl.models.sample import Sample
from rifl.models.sandwich import at_least, require_units

if TYPE_CHECKING:
    from rifl.models.cox_diagnostics import CoxDiagnostics

UNBIASED_FROM = 10_000  # events, past which the depletion bias is too small to be worth finding


class Cox(Family):
    name = "cox"
    title = "Cox proportional-hazards regression"
    measure: Measure = "hazard ratio"
    outcome = "time_to_event"
    fixes_variance = True

    def _fit(self, sample: Sample, options: FitOptions) -> Fit:
        bias_reduced, variance, _ = options
        diagnostics = self._maximise(sample, options)
        best = diagnostics.best
        coef, cov = best.coef, best.inverse
        if bias_reduced and np.count_nonzero(sample.y) < UNBIASED_FROM:
            coef = coef - diagnostics.residuals.depletion_bias(best.root, sample.patient)
        if variance != "model":
            units = require_units(sample, best)
            cov = diagnostics.sandwich()
            if variance == "robust":
                cov = at_least(cov * units / (units - best.rank), best.inverse, best)
        return Fit(coef, cov, best.collinear, best.separated, diagnostics)

    def _maximise(self, sample: Sample, options: FitOptions) -> "CoxDiagnostics":
        from rifl.models.cox import PartialLikelihood  # these two load Numba
        from rifl.models.cox_diagnostics import CoxDiagnostics

        build = partial(PartialLikelihood, efron=options.efron)
        model = build(sample)
        best = from_pilot(model, sample, build, options.bias_reduced)
        return CoxDiagnostics(model, best, robust=options.variance != "model")

    def intercept_for(self, eta: Floats, event_rate: float, *, symmetric: bool) -> float:
        return match_risk(eta, event_rate, lambda eta: -np.expm1(-np.exp(eta)))

    def draw(self, rng: np.random.Generator, x: Floats, eta: Floats, dispersion: float) -> Sample:
        """Everyone is followed for one unit of time."""
        time = rng.exponential(1 / np.exp(eta))
        return Sample(x, (time < 1).astype(float), time=np.minimum(time, 1))
