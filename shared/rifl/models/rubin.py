"""Rubin's rules (Multiple Imputation for Nonresponse in Surveys, 1987).

Of m estimates, (k,), take the mean. Its covariance is T = W + (1 + 1/m) B, where W is the mean of their own
covariances and B the covariance between them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rifl.arrays import Floats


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


def pool(values: Sequence[Floats], covariances: Sequence[Floats]) -> Pooled:
    m, mean = len(values), np.mean(values, axis=0)
    deviations = np.array(values) - mean
    return Pooled(mean, np.mean(covariances, axis=0), deviations.T @ deviations * (1 + 1 / m) / max(m - 1, 1))
