"""What a regression returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.models.influence import Diagnostics, Influence, ScoreTest, standardised

Variance = Literal["model", "sandwich", "robust"]


@dataclass(frozen=True)
class Fit:
    """In the order of the columns. The entries of a term that is not `estimable` mean nothing alone."""

    coef: Floats
    cov: Floats
    collinear: Bools  # constant, or a combination of other columns
    separated: Bools  # its maximum likelihood estimate is infinite
    diagnostics: Diagnostics = field(repr=False)  # holds on to the rows
    intercept: float = 0.0  # with `coef`, it gives the fitted linear predictor; a Cox model has none

    @property
    def estimable(self) -> Bools:
        return ~(self.collinear | self.separated)

    def influence(self, loadings: Floats) -> Influence:
        """The most that one patient could move `loadings @ coef`. The k rows must be independent."""
        return self.diagnostics.influence(standardised(loadings, loadings @ self.cov @ loadings.T))

    def null_covariance(self, columns: Sequence[int]) -> Floats:
        """What these terms' covariance would be under no effect; for least squares, at unit variance."""
        return self.diagnostics.null_model.covariance[np.ix_(columns, columns)]

    def hazards_test(self, columns: Sequence[int]) -> ScoreTest | None:
        """Of proportional hazards for these estimable terms. None if there is nothing to test."""
        return self.diagnostics.hazards_test(columns)
