"""Maximin weights and their resampling interval (Guo, arXiv:2011.07568).

Gamma[l, k] = theta_l' Q theta_k, for the sites' slopes theta and the target's covariate covariance Q.
The weights q minimise q'(Gamma + ridge I)q over the simplex. Gamma's distinct entries are listed row by
row from the diagonal: (0, 0), (0, 1), ..., (1, 1), ...
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

from rifl.arrays import Floats

# The first two are in units of `Gamma.unit`.
EIGENVALUE_FLOOR = 0.001
RIDGES = np.arange(1, 21) / 10
VARIANCE_INFLATION = 0.2
STABLE = 0.5
REWARD_KEPT = 0.95


@dataclass(frozen=True)
class Gamma:
    matrix: Floats
    covariance: Floats  # of the distinct entries, inflated
    unit: float = 1.0  # a typical residual variance: the published constants presume one

    def perturbations(self, count: int, level: float, rng: np.random.Generator) -> Floats:
        """Draws of the estimation error, (count, L, L), without the most extreme share `level`."""
        size, root = len(self.matrix), np.linalg.cholesky(self.covariance)
        bounds = -ndtri(level / (size * (size + 1))) * np.sqrt(np.diag(self.covariance))
        kept = np.empty((0, len(root)))
        while len(kept) < count:
            draws = rng.standard_normal((count - len(kept), len(root))) @ root.T
            kept = np.vstack([kept, draws[(np.abs(draws) <= bounds).all(axis=1)]])
        return symmetric(kept, size)

    def weights(self, ridge: float, errors: Floats | float = 0.0) -> Floats:
        """(L,), or one row for each perturbation in `errors`."""
        values, vectors = self._floored(errors)
        values += ridge
        roots = vectors * np.sqrt(values / values[..., -1:])[..., None, :]
        # The least |Rx|^2 + (sum(x) - 1)^2 over x >= 0 is a multiple of the least |Rq|^2 on the simplex.
        size = len(self.matrix)
        systems = np.concatenate([roots, np.ones((*values.shape, 1))], axis=-1).reshape(-1, size, size + 1)
        goal = np.eye(size + 1)[size]
        solutions = np.array([nnls(system.T, goal, maxiter=100 * size)[0] for system in systems])
        return np.reshape(solutions / solutions.sum(axis=1, keepdims=True), values.shape)

    def reward(self, weights: Floats) -> float:
        """The variance that the weighted model explains at the site where it does worst."""
        values, vectors = self._floored(0.0)
        pulls = vectors @ (values * (weights @ vectors))
        return float(2 * pulls.min() - weights @ pulls)

    def instability(self, ridge: float, errors: Floats) -> float:
        """How far the weights move for each unit of error in Gamma, squared."""
        moves = ((self.weights(ridge, errors) - self.weights(ridge)) ** 2).sum(axis=1)
        return float(np.mean(moves / np.abs(np.linalg.eigvalsh(errors / self.unit)).max(axis=1) ** 2))

    def largest_ridge(self) -> float:
        """The largest ridge on the grid that keeps nearly all of the reward."""
        needed, chosen = REWARD_KEPT * self.reward(self.weights(0)), 0.0
        for ridge in RIDGES * self.unit:
            if self.reward(self.weights(ridge)) <= needed:
                break
            chosen = float(ridge)
        return chosen

    def choose_ridge(self, errors: Floats) -> float:
        return 0.0 if self.instability(0, errors) <= STABLE else self.largest_ridge()

    def _floored(self, errors: Floats | float) -> tuple[Floats, Floats]:
        values, vectors = np.linalg.eigh(self.matrix + errors)
        return np.maximum(values, EIGENVALUE_FLOOR * self.unit), vectors


def estimate_gamma(
    plugin: Floats,
    corrections: Floats,
    site_covariances: Floats,
    population_covariance: Floats | float,
    *,
    smallest_site: int,
    unit: float = 1.0,
) -> Gamma:
    """`plugin` is b_l'Q b_k. Site l's correction along Q b_k is `corrections[l, k]`, with covariance [l]."""
    first, second = np.triu_indices(len(plugin))
    covariance = np.zeros((len(first), len(first))) + population_covariance
    for site, own in enumerate(site_covariances):
        entries = np.flatnonzero((first == site) | (second == site))  # its partners, in order
        times = np.where(np.arange(len(own)) == site, 2, 1)
        covariance[np.ix_(entries, entries)] += own * np.outer(times, times)
    inflation = max(VARIANCE_INFLATION * np.diag(covariance).max(), unit**2 / smallest_site)
    matrix = (plugin + plugin.T) / 2 + corrections + corrections.T
    return Gamma(matrix, covariance + inflation * np.eye(len(first)), unit)


def union(
    weights: Floats, estimates: Floats, std_errors: Floats, alpha: float, shared_bias: float = 0.0
) -> list[tuple[float, float]]:
    """The pieces of the union of the intervals under each row of `weights`, in rising order.

    `shared_bias` allows for a bias of that many standard errors, the same way at every site.
    """
    centres = weights @ estimates
    variances = weights**2 @ std_errors**2 + (shared_bias * weights @ std_errors) ** 2
    reaches = -ndtri(alpha / 2) * np.sqrt(variances)
    lowers, uppers = np.sort(centres - reaches), np.sort(centres + reaches)
    gaps = lowers[1:] > uppers[:-1]
    return list(zip(lowers[np.r_[True, gaps]].tolist(), uppers[np.r_[gaps, True]].tolist(), strict=True))


def symmetric(entries: Floats, size: int) -> Floats:
    """Matrices from rows of distinct entries."""
    first, second = np.triu_indices(size)
    matrices = np.empty((len(entries), size, size))
    matrices[:, first, second] = matrices[:, second, first] = entries
    return matrices
