"""The paper's pairwise dissimilarity tests, and its voting matrix.

For sites l and k, with c = t_l - t_k:

    local     b_l - b_k    SE = sqrt(s_l^2 + s_k^2)
    global    |c|^2        SE = sqrt(4 c'(V_l + V_k) c + 1 / min(n_l, n_k))

They vote for each other when both statistics, over their SE, are within a threshold T in size.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from rifl.arrays import Bools, Floats, Ints
from rifl.inference.cliques import largest_clique
from rifl.inference.sites import SiteSummaries


@dataclass(frozen=True)
class PairwiseTests:
    """Each pair's statistics over their standard errors, (n, n), and the level of the observed vote."""

    target_z: Floats
    model_z: Floats | None
    alpha: float

    def threshold(self, level: float) -> float:
        """T(level): two-sided, and shared among all the pairs' tests."""
        sites, statistics = len(self.target_z), 1 if self.model_z is None else 2
        return -float(ndtri(level / (statistics * sites * (sites - 1))))

    @cached_property
    def dissimilarity(self) -> Floats:
        local = np.abs(self.target_z)
        return local if self.model_z is None else np.maximum(local, np.abs(self.model_z))

    @cached_property
    def votes(self) -> Bools:
        return self.dissimilarity <= self.threshold(self.alpha)

    @cached_property
    def clique(self) -> Ints:
        return largest_clique(self.votes)


def distance_z(summaries: SiteSummaries, columns: tuple[int, ...]) -> Floats:
    """(L, L) global statistics: |c|^2 over its SE, c being a pair's difference on common terms."""
    if summaries.distances is not None:
        distances, errors = summaries.distances
    else:
        every = range(len(summaries.sites))
        estimates, given = summaries.estimates[:, columns], summaries.available[:, columns]
        covariances = np.ascontiguousarray(summaries.covariances_of(columns))
        distances, half_variances = np.empty((2, len(every), len(every)))
        for site in every:
            gaps = (estimates - estimates[site]) * (given & given[site])
            distances[site] = (gaps**2).sum(axis=1)
            half_variances[site] = (gaps @ covariances[site] * gaps).sum(axis=1)
        floor = 1 / np.minimum.outer(summaries.sizes, summaries.sizes)
        if np.isnan(floor).any():
            # 1/n stands in for the variance of |c|^2 at c = 0, which is 2 tr (V_l + V_k)^2.
            flat = (covariances * given[:, :, None]).reshape(len(every), -1)
            products = flat @ flat.T
            at_zero = 2 * np.add.outer(products.diagonal(), products.diagonal()) + 4 * products
            floor = np.where(np.isnan(floor), at_zero, floor)
        errors = np.sqrt(4 * (half_variances + half_variances.T) + floor)
    upper = np.triu(np.divide(distances, errors, out=np.zeros_like(errors), where=errors > 0), 1)
    return np.asarray(upper + upper.T)
