"""Exact search among the plausible sets, by branch and bound with a fixed budget.

Over the sets S of each size that pass Cochran's Q, the vector test and their pairs' tests, maximise

    (sum_S w_l b_l + z sqrt(sum_S w_l^2 s_l^2)) / sum_S w_l.
"""

from typing import NamedTuple

import numpy as np

from rifl.arrays import Bools, Floats, Ints
from rifl.compiled import compiled
from rifl.inference.wald import WaldSums, eliminate

_NODE_WORK = 25  # in multiplications, roughly


class SiteColumns(NamedTuple):
    """The n contributors. Over a set, pool = sum(weight x value) / sum(weight)."""

    values: Floats
    precisions: Floats
    """Cochran's Q with these is the set's Q; for correlated sites, at most its Q."""
    weights: Floats
    weighted_variances: Floats
    """Their sum is the variance of sum(weight x value); for correlated sites, at least that."""
    masses: Floats
    compatible: Bools
    """(n, n): the pairs that pass their test."""
    covariance: Floats
    """(n, n) for correlated sites; else empty."""
    rows: Ints
    """Their places in `WaldSums`."""
    joint: bool
    """Whether a set's interval keeps only the values x at which Q, taken about x, is within its limit."""


class SetConstraints(NamedTuple):
    """Which sets count, and how far each reaches."""

    sizes: tuple[int, int]
    """The least and the greatest."""
    fewest: int
    mass: float
    """A set has this mass, and would lose it without any one member, unless it has only `fewest`."""
    q_limits: Floats
    """By degrees of freedom."""
    z: float


@compiled
def search(
    sites: SiteColumns,
    vectors: WaldSums,
    rule: SetConstraints,
    order: Ints,
    floor: float,
    anchored: bool,
    work: float,
    found: Bools,
) -> tuple[float, float]:
    """The highest upper end of a plausible set drawn from `order`, or `floor` if none is higher.

    Also returns the work that is left, which is negative if the search was cut short. If `anchored`, only
    sets that hold `order[0]` count; the first plausible one ends it, and its sites are marked in `found`.
    """
    best = floor
    for size in range(rule.sizes[0], rule.sizes[1] + 1):
        best, work = _search_size(sites, vectors, rule, size, order, best, anchored, work, found)
        if work < 0 or (anchored and best > floor):
            break
    return best, work


@compiled
def _search_size(
    sites: SiteColumns,
    vectors: WaldSums,
    rule: SetConstraints,
    size: int,
    order: Ints,
    floor: float,
    anchored: bool,
    work: float,
    found: Bools,
) -> tuple[float, float]:
    values, precisions, weights, weighted_variances, masses, compatible, covariance, rows, joint = sites
    count, q_limit, best = len(order), rule.q_limits[size - 1 + joint], floor
    # Running sums over the first `depth` members. Q is updated by Welford's rule, which does not cancel.
    precision, mean, q, weight = (
        np.zeros(size + 1),
        np.zeros(size + 1),
        np.zeros(size + 1),
        np.zeros(size + 1),
    )
    moment, sum_variance, mass = np.zeros(size + 1), np.zeros(size + 1), np.zeros(size + 1)
    places, members, mass_after = np.zeros(size, np.int64), np.zeros(size, np.int64), np.zeros(count + 1)
    for place in range(count - 1, -1, -1):
        mass_after[place] = mass_after[place + 1] + masses[order[place]]
    side = max(vectors.summands.shape[1], size if len(covariance) else 0)
    matrix, gains = np.zeros((side, side)), np.zeros((1 if anchored else count + 1, size + 1))
    tangent = 0.0
    for place in range(min(size, count)):
        tangent += weighted_variances[order[place]]
    tangent = np.sqrt(tangent)
    if best > -np.inf:
        _tabulate_gains(sites, order, best, rule.z / (2 * tangent), gains)

    depth = place = 0
    while work >= 0:
        work -= _NODE_WORK
        hopeless = count - place < size - depth or mass[depth] + mass_after[place] < rule.mass
        if not hopeless and best > -np.inf:
            # To beat `best`, sum(weight (value - best)) + z sqrt(sum_variance) must be positive, and
            # sqrt(sum_variance) <= sum_variance / (2 tangent) + tangent / 2 makes that a sum over members.
            gain = (
                moment[depth] - best * weight[depth] + rule.z * (sum_variance[depth] / tangent + tangent) / 2
            )
            hopeless = gain + gains[place, size - depth] <= 0
        if hopeless:
            if depth <= anchored:
                break
            depth -= 1
            place = places[depth] + 1
            continue

        site, then = order[place], depth + 1
        places[depth], members[depth] = place, site
        place += 1
        precision[then], gap = precision[depth] + precisions[site], values[site] - mean[depth]
        share = precisions[site] / precision[then]
        mean[then], q[then] = mean[depth] + share * gap, q[depth] + share * precision[depth] * gap * gap
        mass[then] = mass[depth] + masses[site]
        fits = q[then] <= q_limit and not (rule.fewest <= then < size and mass[then] >= rule.mass)
        for earlier in range(depth if fits else 0):
            fits &= compatible[site, members[earlier]]
        work -= depth
        weight[then], moment[then] = (
            weight[depth] + weights[site],
            moment[depth] + weights[site] * values[site],
        )
        sum_variance[then] = sum_variance[depth] + weighted_variances[site]
        if fits and then < size:
            depth = then
            continue

        if fits and moment[size] + rule.z * np.sqrt(sum_variance[size]) > best * weight[size]:
            variance = sum_variance[size]
            fits = _has_none_to_spare(masses, members, mass[size], rule.mass, size == rule.fewest)
            if fits and len(covariance):
                statistic, variance = _correlated(values, weights, covariance, members, matrix)
                fits, work = statistic <= q_limit, work - size**3 / 6
            end = (moment[size] + rule.z * np.sqrt(variance)) / weight[size]
            if joint:
                reach = np.sqrt((q_limit - q[size]) / precision[size])
                start = max(2 * moment[size] / weight[size] - end, mean[size] - reach)
                end = min(end, mean[size] + reach)
                fits &= start <= end
            if fits and end > best and len(vectors.terms):
                fits = _vectors_agree(vectors, rows, members, matrix)
                work -= vectors.summands[0].size * (size / 2 + vectors.summands.shape[1] / 6)
            if fits and end > best:
                best, tangent = end, np.sqrt(sum_variance[size])
                if anchored:
                    for member in members:
                        found[member] = True
                    return best, max(work, 0.0)
                _tabulate_gains(sites, order, best, rule.z / (2 * tangent), gains)
                work -= gains.size
        if anchored and depth == 0:
            break
    return best, work


@compiled
def _tabulate_gains(sites: SiteColumns, order: Ints, best: float, slope: float, gains: Floats) -> None:
    """gains[place, k]: the most that k sites from order[place:] can add."""
    count = len(order)
    for place in range(count - 1, -1, -1):
        site = order[place]
        gain = sites.weights[site] * (sites.values[site] - best) + slope * sites.weighted_variances[site]
        for k in range(1, min(gains.shape[1], count - place + 1)):
            taken = gain + gains[place + 1, k - 1]
            gains[place, k] = taken if k == count - place else max(taken, gains[place + 1, k])


@compiled
def _has_none_to_spare(masses: Floats, members: Ints, mass: float, needed: float, smallest: bool) -> bool:
    lightest = np.inf
    for site in members:
        lightest = min(lightest, masses[site])
    return mass >= needed and (smallest or mass - lightest < needed)


@compiled
def _correlated(
    values: Floats, weights: Floats, covariance: Floats, members: Ints, matrix: Floats
) -> tuple[float, float]:
    """Q by generalised least squares, on differences from the last member; and the sum's variance."""
    last, base, variance = len(members) - 1, members[-1], 0.0
    for row, site in enumerate(members):
        for column, other in enumerate(members):
            variance += weights[site] * weights[other] * covariance[site, other]
            with_base = covariance[base, base] - covariance[site, base] - covariance[base, other]
            matrix[row, column] = covariance[site, other] + with_base
        matrix[row, last] = values[site] - values[base]
    return -eliminate(matrix, last)[0], variance


@compiled
def _vectors_agree(vectors: WaldSums, rows: Ints, members: Ints, matrix: Floats) -> bool:
    summands, terms, limits, verdicts = vectors
    side, key, freedom = summands.shape[1], 0, 0
    for site in members:
        key |= 1 << (rows[site] & 63)
        freedom += terms[rows[site]]
    if len(verdicts) and verdicts[key]:
        return bool(verdicts[key] > 0)
    for row in range(side):
        for column in range(side):
            matrix[row, column] = 0.0
    for site in members:
        summand = summands[rows[site]]
        for row in range(side):
            for column in range(side):
                matrix[row, column] += summand[row, column]
    statistic, rank = eliminate(matrix, side - 1)
    agree = statistic <= limits[freedom - rank]
    if len(verdicts):
        verdicts[key] = 1 if agree else -1
    return bool(agree)
