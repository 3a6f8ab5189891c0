"""Logistic regression: logit P(y = 1) = a + x'b + offset."""

from collections.abc import Callable

import numpy as np

from rifl.arrays import Floats
from rifl.errors import FitError
from rifl.models.families.glm import GlmFamily
from rifl.models.glm import CONSTANT_OUTCOME, Glm
from rifl.models.sample import Sample


class BinomialLikelihood(Glm):
    def cumulant(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        odds = np.exp(-np.abs(eta))
        larger = 1 / (1 + odds)
        mean = 0.5 + np.copysign(larger - 0.5, eta)
        return np.maximum(eta, 0) - np.log(larger), mean, odds * larger * larger

    def link(self, mean: float) -> float:
        if not 0 < mean < 1:
            raise FitError("too_few_events", CONSTANT_OUTCOME)
        return float(np.log(mean / (1 - mean)))

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def largest_residual(self, mean: Floats, dispersion: float) -> Floats:
        return np.maximum(mean, 1 - mean)

    def half_skew(self, mean: Floats) -> Floats:
        return 0.5 - mean


class Logistic(GlmFamily):
    name = "logistic"
    title = "logistic regression"
    measure = "odds ratio"
    outcome = "binary"
    fixes_variance = True
    likelihood = BinomialLikelihood

    def _null_information(self, n: int, events: int) -> float:
        return events * (n - events + 1) / n

    def intercept_for(self, eta: Floats, event_rate: float, *, symmetric: bool) -> float:
        from scipy.special import expit

        return 0.0 if symmetric and event_rate == 0.5 else match_risk(eta, event_rate, expit)

    def draw(self, rng: np.random.Generator, x: Floats, eta: Floats, dispersion: float) -> Sample:
        return Sample(x, (rng.logistic(size=len(eta)) < eta).astype(float))


def match_risk(eta: Floats, event_rate: float, risk: Callable[[Floats], Floats]) -> float:
    """The intercept at which the mean risk is about the event rate, by a few fixed-point steps."""
    from scipy.special import logit

    intercept = logit(event_rate) - eta.mean()
    for _ in range(4):
        intercept += logit(event_rate) - logit(risk(eta + intercept).mean())
    return float(intercept)
