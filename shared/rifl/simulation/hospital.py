"""Draw one hospital's patients from a known model."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtri

from rifl.arrays import Floats
from rifl.errors import InputError
from rifl.models.sample import Sample
from rifl.study.model import Family


@dataclass(frozen=True)
class Population:
    """What hospitals have in common. The first covariate is the exposure."""

    family: Family = "logistic"
    exposed: float | None = None  # the share with a binary exposure; by default it is standard normal
    event_rate: float = 0.5  # for Poisson, the mean count
    correlation: float = 0.6  # between neighbouring covariates, decaying with distance
    dispersion: float = 0.0  # Poisson: the variance of a gamma frailty. Gaussian: log SD's slope on exposure

    def draw(self, rng: np.random.Generator, n: int, slopes: Floats, baseline: float = 0.0) -> Sample:
        """`baseline` moves this hospital's linear predictor away from the common event rate."""
        x = rng.standard_normal((len(slopes), n))
        for column in range(1, len(x)):
            x[column] = self.correlation * x[column - 1] + (1 - self.correlation**2) ** 0.5 * x[column]
        if self.exposed is not None:
            x[0] = x[0] < ndtri(self.exposed)
        eta = slopes @ x
        if self.family == "gaussian":
            return Sample(x.T, baseline + eta + np.exp(self.dispersion * x[0]) * rng.standard_normal(n))
        eta += baseline + self._intercept(eta)
        if self.family == "logistic":
            return Sample(x.T, (rng.logistic(size=n) < eta).astype(float))
        rate = np.exp(eta)
        if self.family == "cox":  # everyone is followed for one unit of time
            time = rng.exponential(1 / rate)
            return Sample(x.T, (time < 1).astype(float), time=np.minimum(time, 1))
        if self.family == "poisson":
            frailty = rng.gamma(1 / self.dispersion, self.dispersion, n) if self.dispersion else 1
            return Sample(x.T, rng.poisson(rate * frailty).astype(float))
        if (rate > 1).sum() > 2 + n / 50:
            raise InputError("These risk ratios give risks above 1. Lower the event rate, effect or shift.")
        return Sample(x.T, (rng.random(n) < rate).astype(float))

    def _intercept(self, eta: Floats) -> float:
        """The one that gives about the event rate among these patients."""
        if self.family in ("poisson", "risk_ratio"):
            return float(np.log(self.event_rate / np.exp(eta).mean()))
        if self.family == "logistic" and self.event_rate == 0.5 and self.exposed is None:
            return 0.0  # by symmetry
        intercept = logit(self.event_rate) - eta.mean()
        for _ in range(4):
            risk = (
                expit(eta + intercept) if self.family == "logistic" else -np.expm1(-np.exp(eta + intercept))
            )
            intercept += logit(self.event_rate) - logit(risk.mean())
        return float(intercept)
