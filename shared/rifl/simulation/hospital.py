"""Draw one hospital's patients from a known model."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from rifl.arrays import Floats
from rifl.models.families import FAMILIES
from rifl.models.sample import Sample


@dataclass(frozen=True)
class SimulatedPopulation:
    """What hospitals have in common. The first covariate is the exposure."""

    family: str = "logistic"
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
        family, eta = FAMILIES[self.family], slopes @ x
        eta += baseline + family.intercept_for(eta, self.event_rate, symmetric=self.exposed is None)
        return family.draw(rng, x.T, eta, self.dispersion)
