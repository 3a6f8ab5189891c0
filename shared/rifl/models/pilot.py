"""A warm start for large fits."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from rifl.errors import FitError
from rifl.models.newton import Likelihood, Maximum, maximise
from rifl.models.sample import Sample

PILOT_FROM, PILOT_STRIDE = 100_000, 23


def from_pilot(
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
