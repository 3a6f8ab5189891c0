"""Linear regression: E(y) = a + x'b + offset."""

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.errors import FitError
from rifl.method import GAUSSIAN_REACH, TAIL_INFLATION
from rifl.models.blocks import centre_of
from rifl.models.families.glm import GlmFamily
from rifl.models.glm import Glm
from rifl.models.newton import Derivatives, Maximum, maximise
from rifl.models.sample import Sample, upper_of_two


class LeastSquares(Glm):
    """A Gaussian model of the standardised outcome. It is quadratic, so one pass gives every point."""

    has_event_rate = False
    estimates_dispersion = True

    def cumulant(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        return eta * eta / 2, eta, np.ones_like(eta)

    def link(self, mean: float) -> float:
        return mean

    def variance(self, mean: Floats) -> Floats:
        return np.broadcast_to(1.0, mean.shape)

    def largest_residual(self, mean: Floats, dispersion: float) -> float:
        return GAUSSIAN_REACH * float(np.sqrt(dispersion))

    def null_information(self) -> Floats:
        return self._first.information

    def half_skew(self, mean: Floats) -> float:
        return 0.0

    def floor_dispersion(self, pearson: float) -> float:
        return pearson

    def allow_for_tails(self, influence: Floats, leverage: Floats, rank: int) -> None:
        # The variance of a few patients has the heavy tails of t.
        influence *= np.sqrt(1 + TAIL_INFLATION * np.maximum(leverage - 2 * rank / len(self.y), 0))

    def _begin(self) -> None:
        y = self.y - (0 if self.offset is None else self.offset)
        self.origin = float(centre_of(y))
        y -= self.origin
        self.unit = float(np.sqrt(self.mean_of(y * y))) or 1.0
        y /= self.unit
        self.y, self.offset = y, None
        self._first = super().at(self.start)

    def maximise(self, firth: bool) -> Maximum:
        return maximise(self, firth=False)

    def at(self, coef: Floats) -> Derivatives:
        _, score, information = self._first
        return Derivatives(
            float(coef @ (score - information @ coef / 2)), score - information @ coef, information
        )

    def dispersion(self, best: Maximum) -> float:
        share = 1 - 2 * self.at(best.coef).loglik / self.size  # of the outcome's squares, left unexplained
        if share < 1e-4:  # too small to be found by subtraction
            (squares,) = self._summed(
                best.coef, lambda rows: (rows.residual @ (rows.residual / rows.variance),)
            )
            share = squares / self.size
        if len(self.y) <= best.rank or share < 1e-20:
            raise FitError("collinear", "The terms give the outcome exactly. Check the columns.")
        return float(share * self.size / (len(self.y) - best.rank))


class Gaussian(GlmFamily):
    name = "gaussian"
    title = "linear regression"
    measure = "difference"
    outcome = "continuous"
    reduces_bias = False
    likelihood = LeastSquares

    def outcome_groups(self, y: Floats) -> list[Bools]:
        return [] if (high := upper_of_two(y)) is None else [high, ~high]

    def events(self, sample: Sample) -> None:
        return None

    def weight_share(self, n: int, events: int | None) -> float:
        return 1.0

    def intercept_for(self, eta: Floats, event_rate: float, *, symmetric: bool) -> float:
        return 0.0

    def draw(self, rng: np.random.Generator, x: Floats, eta: Floats, dispersion: float) -> Sample:
        """`dispersion` is the slope of the log standard deviation on the exposure."""
        return Sample(x, eta + np.exp(dispersion * x[:, 0]) * rng.standard_normal(len(eta)))
