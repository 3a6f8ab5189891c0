"""Generalised linear models with the canonical link (McCullagh and Nelder, Generalized Linear Models, 1989).

Rows have columns z, (1 + p,), case weights w and predictors eta = z'b + offset. For the cumulant function K,
the log likelihood is sum w (y eta - K(eta)), the score sum w (y - K') z and the information sum w K'' zz'.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.method import FLOOR_EVENTS
from rifl.models.blocks import ROWS, BlockSums, blocks, centre_of, summed
from rifl.models.newton import Derivatives, Maximum
from rifl.models.pilot import from_pilot
from rifl.models.sample import Sample

BELOW_ONE = 1 - 1e-6  # scales leverage, which is 1 for a row or cluster that alone decides a term
CONSTANT_OUTCOME = "The outcome does not vary. Check its column and event value."


class RowBlock(NamedTuple):
    """Some rows at one value of the coefficients. All but `z` and `mean` carry the case weights."""

    at: slice | Ints
    z: Floats  # (1 + p, rows): the intercept and the centred columns
    mean: Floats
    loglik: float
    residual: Floats
    variance: Floats


class FittedRows(NamedTuple):
    means: Floats
    distances: Floats  # z'Vz, for the inverse information V


class Glm(ABC):
    """The likelihood of an intercept and centred columns. It reads `x` in blocks, and never copies it."""

    origin, unit = 0.0, 1.0  # of `y`, on the outcome's own scale
    has_event_rate = True
    estimates_dispersion = False

    def __init__(self, sample: Sample, centre: Floats | None = None) -> None:
        self.sample, self.weights, self.cluster = sample, sample.weights, sample.cluster
        self.x, self.y, self.offset = sample.x, sample.y, sample.offset
        self.centre = centre_of(sample.x) if centre is None else centre
        n, p = sample.x.shape
        self._whole = self.columns(slice(None)) if n <= ROWS else None
        self._last: tuple[Floats, RowBlock] | None = None
        self._fitted: FittedRows | None = None
        self.start = np.zeros(1 + p)
        self.size = n if self.weights is None else float(self.weights.sum())
        self._begin()

    @abstractmethod
    def cumulant(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """The cumulant function and its two derivatives, the mean and the variance."""

    @abstractmethod
    def link(self, mean: float) -> float:
        """The linear predictor at this mean. Refuses a mean that has none."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats: ...

    @abstractmethod
    def largest_residual(self, mean: Floats, dispersion: float) -> Floats | float:
        """How far from its mean the outcome might have been."""

    @abstractmethod
    def half_skew(self, mean: Floats) -> Floats | float:
        """Half the third cumulant over the second."""

    def dispersion(self, best: Maximum) -> float:
        return 1.0

    def null_dispersion(self) -> float:
        """The outcome's true variance at the overall rate, over the likelihood's."""
        return 1.0

    def null_information(self) -> Floats | None:
        """The information at the start, if it costs nothing."""
        return None

    def floor_dispersion(self, pearson: float) -> float:
        """The dispersion in the floor of a robust variance, given Pearson's estimate."""
        return 1.0

    def allow_for_tails(self, influence: Floats, leverage: Floats, rank: int) -> None:  # noqa: B027
        """Inflate, in place, the influence of rows whose variance is poorly estimated."""

    def maximise(self, firth: bool) -> Maximum:
        return from_pilot(self, self.sample, lambda some: type(self)(some, self.centre), firth)

    def _begin(self) -> None:
        """Start from the model with no terms."""
        mean = self.mean_of(self.y)
        self.start[0] = self.link(mean)
        self.size *= float(self.variance(np.array(mean)))
        if self.offset is not None:
            top = self.offset.max()
            self.start[0] -= top + np.log(self.mean_of(np.exp(self.offset - top)))

    def mean_of(self, values: Floats) -> float:
        return float(values.mean() if self.weights is None else values @ self.weights / self.weights.sum())

    def columns(self, rows: slice | Ints) -> Floats:
        x = self.x[rows].T
        z = np.empty((1 + len(x), x.shape[1]))
        z[0] = 1
        np.subtract(x, self.centre[:, None], out=z[1:])
        return z

    def _rows(self, coef: Floats, rows: slice | Ints, z: Floats) -> RowBlock:
        y, eta = self.y[rows], coef @ z
        if self.offset is not None:
            eta += self.offset[rows]
        cumulant, mean, variance = self.cumulant(eta)
        if self.weights is None:
            return RowBlock(rows, z, mean, float(y @ eta - cumulant.sum()), y - mean, variance)
        w = self.weights[rows]
        return RowBlock(rows, z, mean, float(w @ (y * eta - cumulant)), w * (y - mean), w * variance)

    def _summed(self, coef: Floats, part: Callable[[RowBlock], BlockSums]) -> BlockSums:
        if self._whole is None:
            return summed(len(self.y), lambda rows: part(self._rows(coef, rows, self.columns(rows))))
        if self._last is None or self._last[0] is not coef:  # the penalty follows at the same point
            self._last = coef, self._rows(coef, slice(None), self._whole)
        return part(self._last[1])

    def spread(self, information: Floats) -> Floats:
        return np.sqrt(information.diagonal() / self.size)

    def at(self, coef: Floats) -> Derivatives:
        def part(rows: RowBlock) -> BlockSums:
            return rows.loglik, rows.z @ rows.residual, _squares(rows.z, np.sqrt(rows.variance))

        return Derivatives(*self._summed(coef, part))

    def penalty_gradient(self, coef: Floats, inverse: Floats) -> Floats:
        kept = self._keep()

        def part(rows: RowBlock) -> BlockSums:
            return (rows.z @ (self._leverage(rows, inverse @ rows.z, kept) * self.half_skew(rows.mean)),)

        return np.asarray(self._summed(coef, part)[0])

    def sandwich(self, best: Maximum, *, jackknife: bool) -> tuple[Floats, Floats]:
        """Summed squares of each row's or cluster's influence (HC0, or with `jackknife` HC3), and a floor.

        The floor is the model's own covariance, from the rows with few events or patients like them.
        Residuals say little there: in a group with no event they are all near zero.
        """
        coef, inverse, n = best.coef, best.inverse, len(self.y)
        kept = self._keep() if jackknife else None

        def part(rows: RowBlock) -> BlockSums:
            influence, residual = inverse @ rows.z, rows.residual
            if kept is None:
                return _squares(influence, residual), np.zeros_like(inverse), 0.0
            leverage = self._leverage(rows, influence, kept)
            self.allow_for_tails(influence, leverage, best.rank)
            return (
                _squares(influence, residual / (1 - BELOW_ONE * leverage)),
                _squares(influence, np.sqrt(np.minimum(FLOOR_EVENTS * leverage, rows.variance))),
                residual @ (residual / np.maximum(rows.variance, 1e-8 * self.size / n)),
            )

        total, floor, pearson = self._summed(coef, part)
        floor *= self.floor_dispersion(pearson / (n - best.rank))
        if self.cluster is not None:
            total = self._by_cluster(self.cluster, coef, inverse, jackknife)
        return total, floor

    def fitted_rows(self, best: Maximum) -> FittedRows:
        """Firth's penalty and the jackknife both end by finding these, so a default fit has them already."""
        if self._fitted is None:
            self.penalty_gradient(best.coef, best.inverse)
        return self._keep()

    def _keep(self) -> FittedRows:
        if self._fitted is None:
            self._fitted = FittedRows(*np.empty((2, len(self.y))))
        return self._fitted

    def _leverage(self, rows: RowBlock, inverse_z: Floats, kept: FittedRows) -> Floats:
        distances = np.einsum("ji,ji->i", inverse_z, rows.z).clip(0)  # a separated row's may round below
        kept.means[rows.at], kept.distances[rows.at] = rows.mean, distances
        return np.asarray(rows.variance * distances)

    def _by_cluster(self, cluster: Ints, coef: Floats, inverse: Floats, jackknife: bool) -> Floats:
        total = np.zeros_like(inverse)
        for members in _equal_clusters(cluster):
            _, z, _, _, residual, variance = self._rows(coef, members.ravel(), self.columns(members.ravel()))
            z = z.T.reshape(*members.shape, -1)
            influence = inverse @ (z.mT @ residual.reshape(*members.shape, 1))
            if jackknife:  # Mancl and DeRouen: one Newton step towards the fit without the cluster
                own = z.mT @ (z * variance.reshape(*members.shape, 1))
                influence[:] = np.linalg.solve(np.eye(len(coef)) - BELOW_ONE * inverse @ own, influence)
            total += influence[..., 0].T @ influence[..., 0]
        return total


def _squares(columns: Floats, scale: Floats) -> Floats:
    scaled = columns * scale
    return scaled @ scaled.T


def _equal_clusters(cluster: Ints) -> Iterator[Ints]:
    """Row numbers as (clusters, size), in batches of clusters of one size."""
    sizes = np.bincount(cluster)
    order, firsts = np.argsort(cluster, kind="stable"), np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        alike = firsts[sizes == size]
        for batch in blocks(len(alike), ROWS // (size + 16) + 1):
            yield order[alike[batch, None] + np.arange(size)]
