"""Each row's influence on a generalised linear model.

Row i, with centred covariates z, case weight w and leverage h, moves the coefficients by
V z w (y - mean) / (1 - h) (Pregibon, Annals of Statistics 9, 1981). Another outcome would put the family's
`largest_residual` in the place of (y - mean) / (1 - h).
"""

from functools import cached_property

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.models.blocks import SHARED_ROWS, blocks
from rifl.models.glm import FittedRows, Glm
from rifl.models.influence import Diagnostics, RowInfluence, RowMoves
from rifl.models.newton import Maximum
from rifl.models.null import NullModel

MOST_LEVERAGE = 0.9  # nearer 1, a row decides a term alone and the one-step formula fails


class GlmDiagnostics(Diagnostics):
    def __init__(self, model: Glm, best: Maximum, *, robust: bool, dispersed: Floats | None) -> None:
        """`dispersed` is the covariance, or the floor under it, that an estimated dispersion scales."""
        super().__init__(model.sample, slice(None), robust=robust)
        self.model, self.best, self.dispersed = model, best, dispersed

    def row_influence(self, loadings: Floats) -> RowInfluence:
        model, directions = self.model, self._on_model(loadings) @ self.best.inverse
        scale = model.dispersion(self.best)

        def influence(rows: slice | Ints) -> RowMoves:
            moves = directions @ model.columns(rows)
            actual, possible, variance = self._residuals(rows)
            if self.robust:  # as the sandwich counts them
                model.allow_for_tails(actual, variance * self._fitted.distances[rows], self.best.rank)
            return RowMoves(moves * actual, moves * possible, variance * scale / possible**2)

        return influence

    def weight_derivatives(self, loadings: Floats) -> Floats:
        model, directions = self.model, self._on_model(loadings) @ self.best.inverse
        moves = np.hstack([directions @ model.columns(rows) for rows in blocks(len(model.y))])
        moves *= model.y - self._fitted.means
        return moves if model.weights is None else moves * model.weights

    def row_bounds(self, loadings: Floats) -> Floats:
        gain = np.linalg.norm(self._on_model(loadings) @ self.best.root, 2)
        bounds = np.empty(len(self.model.y))
        for rows in blocks(len(bounds), SHARED_ROWS):
            actual, possible, _ = self._residuals(rows)
            bounds[rows] = gain * np.sqrt(self._fitted.distances[rows]) * np.maximum(np.abs(actual), possible)
        return bounds

    def dispersion_influence(self, loadings: Floats) -> float:
        if self.dispersed is None:
            return 0.0
        model, means = self.model, self._fitted.means
        pearson = np.square(model.y - means)
        pearson /= np.maximum(model.variance(means), 1e-8 * model.size / len(means))
        if model.weights is not None:
            pearson *= model.weights
        total, freedom = pearson.sum(), len(means) - self.best.rank
        without = model.floor_dispersion((total - self.patients.sums(pearson).max()) / freedom)
        share, directions = 1 - without / model.floor_dispersion(total / freedom), self._on_model(loadings)
        return float(share * np.linalg.norm(directions @ self.dispersed @ directions.T, 2))

    @cached_property
    def null_model(self) -> NullModel:
        model, n = self.model, len(self.model.y)
        eta = model.start[:1] if model.offset is None else model.start[0] + model.offset
        information = np.broadcast_to(model.cumulant(eta)[2], n)
        if model.weights is not None:
            information = information * model.weights
        dispersion = model.null_dispersion()
        return NullModel(
            model,
            model.columns,
            len(model.centre),
            information,
            model.weights if self.robust else None,
            self.patients,
            self.most_weighted_events / model.size / dispersion if model.has_event_rate else 0.0,
            dispersion,
            model.null_information(),
            None if self.best.separated.any() else (self._fitted.distances, self.best.whiten),
        )

    @cached_property
    def _fitted(self) -> FittedRows:
        return self.model.fitted_rows(self.best)

    @cached_property
    def _dispersion(self) -> float:
        """A ratio of sums, which no row with a tiny variance can dominate."""
        model, means = self.model, self._fitted.means
        return model.mean_of(np.square(model.y - means)) / model.mean_of(model.variance(means))

    def _residuals(self, rows: slice | Ints) -> tuple[Floats, Floats | float, Floats]:
        """Weighted: the residuals as if each row were left out, their largest, and their variances."""
        model, means = self.model, self._fitted.means[rows]
        actual, variance = model.y[rows] - means, model.variance(means)
        possible = model.largest_residual(means, self._dispersion)
        if model.weights is not None:
            weights = model.weights[rows]
            actual, possible, variance = weights * actual, weights * possible, weights * variance
        actual /= 1 - np.minimum(variance * self._fitted.distances[rows], MOST_LEVERAGE)
        return actual, possible, variance

    def _on_model(self, loadings: Floats) -> Floats:
        return np.column_stack([np.zeros(len(loadings)), loadings * self.model.unit])
