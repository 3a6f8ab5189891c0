"""Rubin's rules (Multiple Imputation for Nonresponse in Surveys, 1987).

Of m estimates, (k,), take the mean. Its covariance is T = W + (1 + 1/m) B, where W is the mean of their own
covariances and B the covariance between them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rifl.arrays import Floats
from rifl.models.influence import standardised


class Pooled(NamedTuple):
    values: Floats
    within: Floats
    between: Floats  # (1 + 1/m) B

    @property
    def cov(self) -> Floats:
        return self.within + self.between

    def combined(self, loadings: Floats) -> "Pooled":
        """Of `loadings @ values`."""
        within, between = (loadings @ part @ loadings.T for part in (self.within, self.between))
        return Pooled(loadings @ self.values, within, between)

    @property
    def missing_information(self) -> Floats:
        """The share of each variance that is due to the gaps."""
        total = self.cov.diagonal()
        return self.between.diagonal() / np.where(total > 0, total, 1)

    def wald_excess(self, imputations: int) -> float:
        """The share by which noise in B raises the mean of a Wald statistic on all k estimates.

        To second order, with G = T^-1 B and B a Wishart matrix: (tr(G)^2 + tr(GG)) / (k (m - 1)).
        """
        shares = standardised(standardised(self.between, self.cov).T, self.cov)
        return float((shares.trace() ** 2 + np.square(shares).sum()) / len(shares) / max(imputations - 1, 1))


def pool(values: Sequence[Floats], covariances: Sequence[Floats]) -> Pooled:
    m, mean = len(values), np.mean(values, axis=0)
    deviations = np.array(values) - mean
    return Pooled(mean, np.mean(covariances, axis=0), deviations.T @ deviations * (1 + 1 / m) / max(m - 1, 1))
