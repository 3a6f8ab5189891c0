"""What a regression returns."""

from dataclasses import dataclass
from typing import Literal

from rifl.arrays import Bools, Floats

Variance = Literal["model", "sandwich", "robust"]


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
