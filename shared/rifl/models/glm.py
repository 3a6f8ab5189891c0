"""Generalised linear models with the canonical link."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.errors import FitError
from rifl.models.blocks import ROWS, Sums, blocks, centre_of, summed
from rifl.models.newton import Maximum, Point
from rifl.models.sample import Sample

LEVERAGE = 1 - 1e-6  # a row or cluster that alone decides a term has leverage 1
FEW = 20  # expected events, or Gaussian rows, behind a fitted value
HANDFUL = 6  # set by simulation: it doubles the variance of a group of five


def _logistic(eta: Floats) -> tuple[Floats, Floats, Floats]:
    odds = np.exp(-np.abs(eta))
    larger = 1 / (1 + odds)
    mean = 0.5 + np.copysign(larger - 0.5, eta)
    return np.maximum(eta, 0) - np.log(larger), mean, odds * larger * larger


def _poisson(eta: Floats) -> tuple[Floats, Floats, Floats]:
    mean = np.exp(eta)
    return mean, mean, mean


def _gaussian(eta: Floats) -> tuple[Floats, Floats, Floats]:
    return eta * eta / 2, eta, np.ones_like(eta)


# Each gives the cumulant function and its two derivatives, the mean and the variance.
CUMULANTS: dict[str, Callable[[Floats], tuple[Floats, Floats, Floats]]] = {
    "logistic": _logistic,
    "poisson": _poisson,
    "risk_ratio": _poisson,  # Zou's modified Poisson regression
    "gaussian": _gaussian,
}


class Rows(NamedTuple):
    """Some rows at one value of the coefficients. All but `z` and `mean` carry the case weights."""

    z: Floats  # (1 + p, rows): the intercept and the centred columns
    mean: Floats
    loglik: float
    residual: Floats
    variance: Floats


class Glm:
    """The likelihood of an intercept and centred columns. It reads `x` in blocks, and never copies it."""

    def __init__(self, sample: Sample, family: str, centre: Floats | None = None) -> None:
        self.family, self.weights, self.cluster = family, sample.weights, sample.cluster
        self.x, self.y, self.offset = sample.x, sample.y, sample.offset
        self.centre = centre_of(sample.x) if centre is None else centre
        n, p = sample.x.shape
        self._whole = self._columns(slice(None)) if n <= ROWS else None
        self._last: tuple[Floats, Rows] | None = None
        self.start = np.zeros(1 + p)
        self.size = n if self.weights is None else float(self.weights.sum())
        self._begin()

    def _begin(self) -> None:
        """Start from the model with no terms."""
        family = self.family
        mean = self._mean(self.y)
        if mean <= 0 or (family == "logistic" and mean >= 1):
            raise FitError("too_few_events", "The outcome does not vary. Check its column and event value.")
        self.size *= mean * (1 - mean if family == "logistic" else 1)
        self.start[0] = np.log(mean / (1 - mean) if family == "logistic" else mean)
        if self.offset is not None:
            top = self.offset.max()
            self.start[0] -= top + np.log(self._mean(np.exp(self.offset - top)))

    def _mean(self, values: Floats) -> float:
        return float(values.mean() if self.weights is None else values @ self.weights / self.weights.sum())

    def _columns(self, rows: slice | Ints) -> Floats:
        x = self.x[rows].T
        z = np.empty((1 + len(x), x.shape[1]))
        z[0] = 1
        np.subtract(x, self.centre[:, None], out=z[1:])
        return z

    def _rows(self, coef: Floats, rows: slice | Ints, z: Floats) -> Rows:
        y, eta = self.y[rows], coef @ z
        if self.offset is not None:
            eta += self.offset[rows]
        cumulant, mean, variance = CUMULANTS[self.family](eta)
        if self.weights is None:
            return Rows(z, mean, float(y @ eta - cumulant.sum()), y - mean, variance)
        w = self.weights[rows]
        return Rows(z, mean, float(w @ (y * eta - cumulant)), w * (y - mean), w * variance)

    def _summed(self, coef: Floats, part: Callable[[Rows], Sums]) -> Sums:
        if self._whole is None:
            return summed(len(self.y), lambda rows: part(self._rows(coef, rows, self._columns(rows))))
        if self._last is None or self._last[0] is not coef:  # the penalty's slope follows at the same point
            self._last = coef, self._rows(coef, slice(None), self._whole)
        return part(self._last[1])

    def spread(self, information: Floats) -> Floats:
        return np.sqrt(information.diagonal() / self.size)

    def at(self, coef: Floats) -> Point:
        def part(rows: Rows) -> Sums:
            return rows.loglik, rows.z @ rows.residual, _squares(rows.z, np.sqrt(rows.variance))

        return Point(*self._summed(coef, part))

    def penalty_slope(self, coef: Floats, inverse: Floats) -> Floats:
        def part(rows: Rows) -> Sums:
            skew = 0.5 - rows.mean if self.family == "logistic" else 0.5
            return (rows.z @ (_leverage(rows, inverse @ rows.z) * skew),)

        return np.asarray(self._summed(coef, part)[0])

    def sandwich(self, best: Maximum, *, jackknife: bool) -> tuple[Floats, Floats]:
        """Summed squares of each row's or cluster's influence (HC0, or with `jackknife` HC3), and a floor.

        The floor is the model's own covariance, from the rows with few events or patients like them.
        Residuals say little there: in a group with no event they are all near zero.
        """
        coef, inverse, n = best.coef, best.inverse, len(self.y)

        def part(rows: Rows) -> Sums:
            influence, residual = inverse @ rows.z, rows.residual
            if not jackknife:
                return _squares(influence, residual), np.zeros_like(inverse), 0.0
            leverage = _leverage(rows, influence)
            if self.family == "gaussian":  # a handful of patients' variance has the heavy tails of t
                influence *= np.sqrt(1 + HANDFUL * np.maximum(leverage - 2 * best.rank / n, 0))
            return (
                _squares(influence, residual / (1 - LEVERAGE * leverage)),
                _squares(influence, np.sqrt(np.minimum(FEW * leverage, rows.variance))),
                residual @ (residual / np.maximum(rows.variance, 1e-8 * self.size / n)),
            )

        total, floor, pearson = self._summed(coef, part)
        dispersion = pearson / (n - best.rank)
        floor *= {"gaussian": dispersion, "poisson": max(dispersion, 1.0)}.get(self.family, 1.0)
        if self.cluster is not None:
            total = self._by_cluster(self.cluster, coef, inverse, jackknife)
        return total, floor

    def _by_cluster(self, cluster: Ints, coef: Floats, inverse: Floats, jackknife: bool) -> Floats:
        total = np.zeros_like(inverse)
        for members in _equal_clusters(cluster):
            z, _, _, residual, variance = self._rows(coef, members.ravel(), self._columns(members.ravel()))
            z = z.T.reshape(*members.shape, -1)
            influence = inverse @ (z.mT @ residual.reshape(*members.shape, 1))
            if jackknife:  # Mancl and DeRouen: one Newton step towards the fit without the cluster
                own = z.mT @ (z * variance.reshape(*members.shape, 1))
                influence[:] = np.linalg.solve(np.eye(len(coef)) - LEVERAGE * inverse @ own, influence)
            total += influence[..., 0].T @ influence[..., 0]
        return total


class LeastSquares(Glm):
    """A Gaussian model of the standardised outcome. It is quadratic, so one pass gives every point."""

    def _begin(self) -> None:
        y = self.y - (0 if self.offset is None else self.offset)
        self.origin = float(centre_of(y))
        y -= self.origin
        self.unit = float(np.sqrt(self._mean(y * y))) or 1.0
        y /= self.unit
        self.y, self.offset = y, None
        self._first = super().at(self.start)

    def at(self, coef: Floats) -> Point:
        _, score, information = self._first
        return Point(float(coef @ (score - information @ coef / 2)), score - information @ coef, information)

    def dispersion(self, coef: Floats, rank: int) -> float:
        share = 1 - 2 * self.at(coef).loglik / self.size  # of the outcome's squares, left unexplained
        if share < 1e-4:  # too small to be found by subtraction
            (squares,) = self._summed(coef, lambda rows: (rows.residual @ (rows.residual / rows.variance),))
            share = squares / self.size
        if len(self.y) <= rank or share < 1e-20:
            raise FitError("collinear", "The terms give the outcome exactly. Check the columns.")
        return float(share * self.size / (len(self.y) - rank))


def _squares(columns: Floats, scale: Floats) -> Floats:
    scaled = columns * scale
    return scaled @ scaled.T


def _leverage(rows: Rows, inverse_z: Floats) -> Floats:
    return np.asarray(rows.variance * np.einsum("ji,ji->i", inverse_z, rows.z))


def _equal_clusters(cluster: Ints) -> Iterator[Ints]:
    """Row numbers as (clusters, size), in batches of clusters of one size."""
    sizes = np.bincount(cluster)
    order, firsts = np.argsort(cluster, kind="stable"), np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        alike = firsts[sizes == size]
        for batch in blocks(len(alike), ROWS // (size + 16) + 1):
            yield order[alike[batch, None] + np.arange(size)]
