"""Wald tests that sites share a vector of terms. Each site counts on the terms that it gave.

With P_l = V_l^-1, the statistic of a set is the multivariate form of Cochran's Q,

    min over theta of sum (t_l - theta)'P_l (t_l - theta) = sum t_l'P_l t_l - u'(sum P_l)^-1 u,

where u = sum P_l t_l. Its degrees of freedom are the terms given, less the terms fitted.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, chdtri

from rifl.arrays import Bools, Floats, Ints
from rifl.compiled import compiled
from rifl.inference.sites import SiteSummaries

# No site counts as more than this many times as precise as the median site. Overstating a
# variance keeps the guarantee, and this keeps one absurd variance from swamping sums in rounding error.
MOST_PRECISE = 1e10
_MOST_WORK = 1e11  # sites^2 x terms^3, past which the pairs alone would take minutes
_REMEMBERED_SITES = 20


class WaldSums(NamedTuple):
    """What the test of a set sums over its members, for each of the L sites."""

    summands: Floats
    """(L, d + 1, d + 1): the precision P, bordered by P t and t'P t."""
    terms: Ints
    """(L,) how many terms each site is tested on."""
    limits: Floats
    """By degrees of freedom."""
    verdicts: NDArray[np.int8]
    """Each set's verdict by its bit mask, 1 or -1, kept for the next target. Empty for many sites."""


NO_WALD_SUMS = WaldSums(np.zeros((0, 1, 1)), np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int8))


class VectorTests(NamedTuple):
    columns: tuple[int, ...]
    at_level: Callable[[float], WaldSums]
    pair_p: Floats
    """(L, L); NaN for a pair with no term in common."""


def vector_tests(summaries: SiteSummaries, columns: tuple[int, ...]) -> VectorTests | None:
    """None where no such test is calibrated or affordable. Screening on less is always valid."""
    sites, terms = len(summaries.sites), len(columns)
    given = summaries.available[:, columns] & summaries.calibrated[:, None]
    if summaries.distances is not None or given.any(axis=1).sum() < 2 or sites**2 * terms**3 > _MOST_WORK:
        return None
    estimates = summaries.estimates[:, columns]
    covariances = summaries.covariances_of(columns)
    variances = summaries.variances[:, columns]
    units = np.sqrt(_column_medians(variances, given))
    estimates = np.where(given, (estimates - _column_medians(estimates, given)) / units, 0.0)
    inflation = np.maximum(1, np.where(given, units**2 / variances, 0).max(axis=1) / MOST_PRECISE)
    both = given[:, :, None] & given[:, None, :]
    covariances = np.where(
        both, covariances * inflation[:, None, None] / np.outer(units, units), np.eye(terms)
    )

    border = np.concatenate([np.eye(terms) * given[:, :, None], estimates[:, :, None]], axis=2)
    summands = border.transpose(0, 2, 1) @ np.linalg.solve(covariances, border)
    statistics = _pair_statistics(estimates.copy(), covariances.copy(), given.copy())  # in C order
    common = given.astype(float) @ given.T
    pair_p = np.where(common > 0, chdtrc(np.maximum(common, 1), statistics), np.nan)

    @cache
    def at_level(level: float) -> WaldSums:
        verdicts = np.zeros(2**sites if sites <= _REMEMBERED_SITES else 0, np.int8)
        limits = chi_square_limits(level, int(given.sum()))
        return WaldSums(np.ascontiguousarray(summands), given.sum(axis=1), limits, verdicts)

    return VectorTests(columns, at_level, pair_p)


def _column_medians(values: Floats, given: Bools) -> Floats:
    """The median of what is given in each column; 1 where nothing is."""
    ranked, count = np.sort(np.where(given, values, np.inf), axis=0), given.sum(axis=0)
    column = np.arange(values.shape[1])
    return np.where(count > 0, (ranked[(count - 1) // 2, column] + ranked[count // 2, column]) / 2, 1.0)


@lru_cache(maxsize=32)
def chi_square_limits(level: float, most: int) -> Floats:
    """Upper quantiles for 0 to `most` degrees of freedom. With none, a statistic is zero but for rounding."""
    return np.concatenate([[1e-3], chdtri(np.arange(1, most + 1), level)])


@compiled
def eliminate(matrix: Floats, size: int) -> tuple[float, int]:
    """Of [[A, b], [b', c]], with A `size` square: c - b'A^-1 b and the rank of A.

    Reads and overwrites the upper triangle. A row of zeros is a term that nobody gave.
    """
    rank = 0
    for pivot in range(size):
        if matrix[pivot, pivot] > 0:
            rank += 1
            inverse = 1 / matrix[pivot, pivot]
            for row in range(pivot + 1, size + 1):
                factor = matrix[pivot, row] * inverse
                for column in range(np.uint64(row), np.uint64(size + 1)):  # unsigned: no wrap-around test
                    matrix[row, column] -= factor * matrix[pivot, column]
    return matrix[size, size], rank


@compiled
def _pair_statistics(estimates: Floats, covariances: Floats, given: Bools) -> Floats:
    sites, terms = estimates.shape
    statistics, matrix = np.zeros((sites, sites)), np.zeros((terms + 1, terms + 1))
    for site in range(sites):
        for other in range(site):
            for row in range(terms):
                common = given[site, row] and given[other, row]
                for column in range(row, terms):
                    both = common and given[site, column] and given[other, column]
                    matrix[row, column] = both * (
                        covariances[site, row, column] + covariances[other, row, column]
                    )
                matrix[row, terms] = common * (estimates[site, row] - estimates[other, row])
            matrix[terms, terms] = 0.0
            statistics[site, other] = statistics[other, site] = -eliminate(matrix, terms)[0]
    return statistics
