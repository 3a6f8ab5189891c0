"""The covariance that a design would give under no effect, which does not move with the estimates.

Row i has the centred covariates z and, at the overall event rate, the information a, case weight included.
With B = sum a zz', the covariance is B^-1 or, with sampling weights w, B^-1 (sum w a zz') B^-1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.models.blocks import summed
from rifl.models.groups import Groups
from rifl.models.newton import Likelihood, independent_directions

# In a large sample, every influence is taken to be at least this share of a variance. That adds 0.05% to a
# standard error, and spares a second look at the rows that are known to have less.
LARGE_SAMPLE, NEGLIGIBLE = 100_000, 1e-3


@dataclass(frozen=True)
class NullModel:
    likelihood: Likelihood
    columns: Callable[[slice | Ints], Floats]  # z, (q, rows); the terms come last, after any intercept
    terms: int
    row_information: Floats  # a
    sampling_weights: Floats | None
    patients: Groups
    rate_influence: float  # the share by which one patient can move the covariance through the event rate
    dispersion: float = 1.0
    information: Floats | None = None  # B, if it is known
    distances: tuple[Floats, Floats] | None = None  # z'Vz for each row, and a matrix W with W'W = V^-1

    @cached_property
    def covariance(self) -> Floats:
        """Of the terms. The entries of collinear ones mean nothing."""
        return self._covariance[-self.terms :, -self.terms :] * self.dispersion

    def design_influence(self, loadings: Floats) -> Floats:
        """For each row l of loadings, (k, p), the greatest share of l'Vl that comes from one patient."""
        variances = np.einsum("ij,jk,ik->i", loadings, self.covariance / self.dispersion, loadings)
        directions = loadings @ self._inverse[-self.terms :] / np.sqrt(variances)[:, None]
        least, bounds = (NEGLIGIBLE if self.patients.rows >= LARGE_SAMPLE else 0.0), None
        if least and self.distances is not None:
            distances, whiten = self.distances
            bounds = self._score_variance * distances * np.square(directions @ whiten.T).sum(axis=1).max()
        shares = np.full(len(loadings), least)
        for batch in self.patients.batches(bounds, least):
            moves = directions @ self.columns(batch.rows)
            moves *= moves
            moves *= self._score_variance[batch.rows]
            shares = np.maximum(shares, batch.sum(moves).max(axis=1))
        return shares

    @cached_property
    def _score_variance(self) -> Floats:
        weights = self.sampling_weights
        return self.row_information if weights is None else self.row_information * weights

    @cached_property
    def _inverse(self) -> Floats:
        information = self._gram(self.row_information) if self.information is None else self.information
        basis = independent_directions(self.likelihood, information).basis
        return np.asarray(basis @ basis.T / self.likelihood.size)

    @cached_property
    def _covariance(self) -> Floats:
        if self.sampling_weights is None:
            return self._inverse
        return self._inverse @ self._gram(self._score_variance) @ self._inverse

    def _gram(self, weights: Floats) -> Floats:
        def part(rows: slice) -> tuple[Floats]:
            scaled = self.columns(rows) * np.sqrt(weights[rows])
            return (scaled @ scaled.T,)

        return np.asarray(summed(len(weights), part)[0])
