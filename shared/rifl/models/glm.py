"""Generalised linear models with the canonical link."""

from collections.abc import Callable, Iterator

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.errors import FitError
from rifl.models.blocks import ROWS, blocks, centre_of
from rifl.models.newton import Point
from rifl.models.sample import Sample

LEVERAGE = 1 - 1e-6  # a row or cluster that alone decides a term has leverage 1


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


class Glm:
    """The likelihood of an intercept and centred columns, held in `z` as (1 + p, n)."""

    def __init__(self, sample: Sample, family: str) -> None:
        self.family, self.weights, self.cluster = family, sample.weights, sample.cluster
        self.y, self.offset = sample.y, sample.offset
        self.centre = centre_of(sample.x)
        n, p = sample.x.shape
        self.z = np.empty((1 + p, n))
        self.z[0] = 1
        squares = np.zeros(1 + p)
        for rows in blocks(n):
            z = self.z[:, rows]
            np.subtract(sample.x[rows].T, self.centre[:, None], out=z[1:])
            squares += np.vecdot(z, z)
        self.spread = np.sqrt(squares / n)
        self.start = np.zeros(1 + p)
        self.origin, self.unit = 0.0, 1.0  # of a Gaussian outcome, which is standardised

        total = n if self.weights is None else float(self.weights.sum())
        if family == "gaussian":
            self._standardise_outcome()
            self.size = total
            return
        mean = self._mean(self.y)
        if mean <= 0 or (family == "logistic" and mean >= 1):
            raise FitError("too_few_events", "The outcome does not vary. Check its column and event value.")
        self.size = total * mean * (1 - mean if family == "logistic" else 1)
        self.start[0] = np.log(mean / (1 - mean) if family == "logistic" else mean)
        if self.offset is not None:
            top = self.offset.max()
            self.start[0] -= top + np.log(self._mean(np.exp(self.offset - top)))

    def _mean(self, values: Floats) -> float:
        return float(values.mean() if self.weights is None else values @ self.weights / self.weights.sum())

    def _standardise_outcome(self) -> None:
        y = self.y if self.offset is None else self.y - self.offset
        self.origin = float(centre_of(y))
        y = y - self.origin
        self.unit = float(np.sqrt(self._mean(y * y))) or 1.0
        self.y, self.offset = y / self.unit, None

    def _rows(self, coef: Floats, rows: slice | Ints) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Some rows' columns and means, then their weighted log likelihoods, residuals and variances."""
        z, y = self.z[:, rows], self.y[rows]
        eta = coef @ z if self.offset is None else coef @ z + self.offset[rows]
        cumulant, mean, variance = CUMULANTS[self.family](eta)
        if self.weights is None:
            return z, mean, y * eta - cumulant, y - mean, variance
        w = self.weights[rows]
        return z, mean, w * (y * eta - cumulant), w * (y - mean), w * variance

    def at(self, coef: Floats) -> Point:
        total, score, information = 0.0, np.zeros(len(coef)), np.zeros((len(coef), len(coef)))
        for rows in blocks(len(self.y)):
            z, _, loglik, residual, variance = self._rows(coef, rows)
            total += loglik.sum()
            score += z @ residual
            information += (z * variance) @ z.T
        return Point(total, score, information)

    def penalty_slope(self, coef: Floats, inverse: Floats) -> Floats:
        slope = np.zeros(len(coef))
        for rows in blocks(len(self.y)):
            z, mean, _, _, variance = self._rows(coef, rows)
            skew = 0.5 - mean if self.family == "logistic" else 0.5
            slope += z @ (_leverage(z, variance, inverse) * skew)
        return slope

    def dispersion(self, coef: Floats, rank: int) -> float:
        """The residual variance of a Gaussian model, and 1 for the others."""
        if self.family != "gaussian":
            return 1.0
        residual = self.y - coef @ self.z
        share = self._mean(residual * residual)
        if len(residual) <= rank or share < 1e-20:
            raise FitError("collinear", "The terms give the outcome exactly. Check the columns.")
        return share * self.size / (len(residual) - rank)

    def sandwich(self, coef: Floats, inverse: Floats, *, jackknife: bool) -> Floats:
        """Summed squares of each row's or cluster's influence: HC0, or with `jackknife` HC3."""
        total = np.zeros_like(inverse)
        if self.cluster is None:
            for rows in blocks(len(self.y)):
                z, _, _, residual, variance = self._rows(coef, rows)
                if jackknife:
                    residual = residual / (1 - LEVERAGE * _leverage(z, variance, inverse))
                influence = inverse @ (z * residual)
                total += influence @ influence.T
            return total
        for members in _equal_clusters(self.cluster):
            z, _, _, residual, variance = self._rows(coef, members.ravel())
            z = z.T.reshape(*members.shape, -1)
            influence = inverse @ z.mT @ residual.reshape(*members.shape, 1)
            if jackknife:  # Mancl and DeRouen: one Newton step towards the fit without the cluster
                own = z.mT @ (z * variance.reshape(*members.shape, 1))
                influence = np.linalg.solve(np.eye(len(coef)) - LEVERAGE * inverse @ own, influence)
            total += influence[..., 0].T @ influence[..., 0]
        return total


def _leverage(z: Floats, variance: Floats, inverse: Floats) -> Floats:
    return np.asarray(variance * np.einsum("ji,ji->i", inverse @ z, z))


def _equal_clusters(cluster: Ints) -> Iterator[Ints]:
    """Row numbers as (clusters, size), in batches of clusters of one size."""
    sizes = np.bincount(cluster)
    order, firsts = np.argsort(cluster, kind="stable"), np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        alike = firsts[sizes == size]
        for batch in blocks(len(alike), ROWS // (size + 16) + 1):
            yield order[alike[batch, None] + np.arange(size)]
