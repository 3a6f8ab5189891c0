"""The middle interval: for the median of the sites' true effects, with no agreement assumed.

If x is at most that median, then m = ceil(E / 2) - (missing sites) of the contributors have effects of x or
more, E being the eligible sites. With p_l = Phi((b_l - x) / s_l), x is rejected as too high when

    independent sites    -2 sum of log p_l, over the m largest, passes its chi-square limit on 2m df
    correlated sites     m times the least of the m largest p_l is under the level

at level alpha / 2, and likewise from below. These are the partial conjunction tests of Benjamini and Heller
(2008), Biometrics 64(4), with Fisher's and Bonferroni's combination. docs/methods.md proves the coverage.
"""

import numpy as np
from scipy.special import chdtri, log_ndtr, ndtri, ndtri_exp

from rifl.arrays import Floats
from rifl.inference.sites import TargetEstimates
from rifl.results.targets import Middle

_GRID = np.linspace(0, 1, 17)
_ZOOMS = 9  # to 16^-9 of the first bracket


def middle(estimates: TargetEstimates, missing: int, alpha: float) -> Middle:
    count = len(estimates.rows)
    among_eligible = (count + missing + 1) // 2 - missing
    size = among_eligible if among_eligible > 0 else (count + 1) // 2
    mirrored, errors = np.array([-estimates.values, estimates.values]), np.sqrt(estimates.variances)
    independent = estimates.shared is None or not estimates.shared.any()
    below, above = (_fisher if independent else _bonferroni)(mirrored, errors, size, alpha / 2).tolist()
    ends = estimates.ends(-below, above)
    ranked = np.sort(estimates.values)
    median = float(ranked[(count - 1) // 2] + ranked[count // 2]) / 2
    return Middle(
        **ends, estimate=max(median, ends["lower"]), rests_on=size, contributors_only=among_eligible <= 0
    )


def _bonferroni(values: Floats, errors: Floats, size: int, level: float) -> Floats:
    """The upper end for each row of values."""
    return _largest(values - ndtri(level / size) * errors, size)


def _fisher(values: Floats, errors: Floats, size: int, level: float) -> Floats:
    """The upper end for each row of values. The statistic rises with x, so finer grids close in on it."""
    least = -chdtri(2 * size, level) / 2  # of the sum of log p
    # At `low` each of the largest p is a half or more; at `high` one of them alone reaches the limit.
    low, high = _largest(values, size), _largest(values - ndtri_exp(least) * errors, size)
    for _ in range(_ZOOMS):
        step = (high - low) * _GRID[1]
        inner = low[:, None] + (high - low)[:, None] * _GRID[1:-1]
        z = np.sort((values[:, None, :] - inner[:, :, None]) / errors)[:, :, -size:]
        low = low + step * (log_ndtr(z).sum(axis=2) >= least).sum(axis=1)
        high = low + step
    return high


def _largest(values: Floats, rank: int) -> Floats:
    return np.sort(values)[:, -rank]
