"""Fine-Gray regression: the cumulative incidence is 1 - exp(-H(t) exp(x'b + offset)), with H by stratum."""

from typing import TYPE_CHECKING

import numpy as np

from rifl.arrays import Floats
from rifl.models.families.cox import Cox
from rifl.models.family import FitOptions
from rifl.models.pilot import from_pilot
from rifl.models.sample import Sample

if TYPE_CHECKING:
    from rifl.models.cox_diagnostics import CoxDiagnostics


class FineGray(Cox):
    name = "fine_gray"
    title = "Fine-Gray competing-risks regression"
    measure = "subdistribution hazard ratio"
    fixes_variance = False  # its weights are estimated
    competing_risks = True

    def _maximise(self, sample: Sample, options: FitOptions) -> "CoxDiagnostics":
        from rifl.models.fine_gray import FineGrayDiagnostics, FineGrayLikelihood  # it loads Numba

        model = FineGrayLikelihood(sample)
        best = from_pilot(model, sample, FineGrayLikelihood, options.bias_reduced)
        return FineGrayDiagnostics(model, best, robust=options.variance != "model")

    def draw(self, rng: np.random.Generator, x: Floats, eta: Floats, dispersion: float) -> Sample:
        """Over one unit of time, half of those without the event have a competing one. A third are lost."""
        n = len(eta)
        failure, other, lost = rng.exponential(1 / np.exp(eta)), rng.uniform(0, 2, n), rng.uniform(0, 3, n)
        end = np.where(failure < 1, failure, other)
        seen = end < np.minimum(lost, 1)
        event = seen & (failure < 1)
        time = np.where(seen, end, np.minimum(lost, 1))
        return Sample(x, event.astype(float), time=time, competing=seen & ~event)
