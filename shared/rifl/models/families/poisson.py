"""Log-linear models, log E(y) = a + x'b + offset, of counts and of binary outcomes."""

import numpy as np

from rifl.arrays import Floats
from rifl.errors import FitError, InputError
from rifl.method import POISSON_REACH
from rifl.models.families.glm import GlmFamily
from rifl.models.glm import CONSTANT_OUTCOME, Glm
from rifl.models.sample import Sample


class PoissonLikelihood(Glm):
    def cumulant(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        mean = np.exp(eta)
        return mean, mean, mean

    def link(self, mean: float) -> float:
        if mean <= 0:
            raise FitError("too_few_events", CONSTANT_OUTCOME)
        return float(np.log(mean))

    def variance(self, mean: Floats) -> Floats:
        return mean

    def half_skew(self, mean: Floats) -> float:
        return 0.5


class CountLikelihood(PoissonLikelihood):
    def floor_dispersion(self, pearson: float) -> float:
        return max(pearson, 1.0)

    def largest_residual(self, mean: Floats, dispersion: float) -> Floats:
        return np.maximum(POISSON_REACH * np.sqrt(max(dispersion, 1.0) * mean), 1)


class RiskLikelihood(PoissonLikelihood):
    def largest_residual(self, mean: Floats, dispersion: float) -> Floats:
        return np.maximum(mean, 1 - mean)

    def null_dispersion(self) -> float:
        return max(1 - self.mean_of(self.y), 1 / len(self.y))


class LogLinear(GlmFamily):
    def intercept_for(self, eta: Floats, event_rate: float, *, symmetric: bool) -> float:
        return float(np.log(event_rate / np.exp(eta).mean()))


class Poisson(LogLinear):
    name = "poisson"
    title = "Poisson regression"
    measure = "rate ratio"
    outcome = "count"
    likelihood = CountLikelihood

    def draw(self, rng: np.random.Generator, x: Floats, eta: Floats, dispersion: float) -> Sample:
        """`dispersion` is the variance of a gamma frailty."""
        frailty = rng.gamma(1 / dispersion, dispersion, len(eta)) if dispersion else 1
        return Sample(x, rng.poisson(np.exp(eta) * frailty).astype(float))


class RiskRatio(LogLinear):
    """Zou's modified Poisson regression (American Journal of Epidemiology 159, 2004)."""

    name = "risk_ratio"
    title = "log-linear (modified Poisson) regression"
    measure = "risk ratio"
    outcome = "binary"
    likelihood = RiskLikelihood

    def draw(self, rng: np.random.Generator, x: Floats, eta: Floats, dispersion: float) -> Sample:
        risk = np.exp(eta)
        if (risk > 1).sum() > 2 + len(eta) / 50:
            raise InputError("These risk ratios give risks above 1. Lower the event rate, effect or shift.")
        return Sample(x, (rng.random(len(eta)) < risk).astype(float))
