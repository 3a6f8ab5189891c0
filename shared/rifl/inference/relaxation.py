"""An outer bound on the upper end by Lagrangian relaxation, for when there are too many sets to search.

A set S with Q(S) <= limit has its inverse-variance mean in some cell [m - d, m + d], and there

    sum over S of cost <= limit,    cost = ((b - m)^2 - d^2) / s^2.

Its upper end is (sum(w b) + z sqrt(sum(w^2 s^2))) / sum(w). For any multiplier >= 0 and any tangent > 0,
that is at most

    (sum(w b + z w^2 s^2 / (2 tangent) - multiplier cost) + z tangent / 2 + multiplier limit) / sum(w).

The iteration of Dinkelbach (1967), Management Science 13(7), maximises this ratio of sums over all sets of
the right mass, fractional ones included. Every multiplier and tangent gives a valid bound; the work goes
into finding good ones, and into halving the cell whose bound is highest.

Under the joint test, the cells hold the end itself, and a cost is (distance to the cell)^2 / s^2.
"""

from typing import NamedTuple

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.compiled import compiled

_CELLS = 160
_MULTIPLIERS = 12
_RATIO_STEPS = 50
_CONCENTRATION_STEPS = 4
_Q_SLACK = 0.1  # a cell is small enough when it understates Q by no more
_TOLERANCE = 0.004  # in standard errors of the pool

# The rows of `table`. A set is described by its sums of the first five, and its last score per unit of mass.
WEIGHT, MOMENT, VARIANCE, COST, PRECISION, MASS, VALUE, SCORE = range(8)
EDGE = 5
Sums = tuple[float, float, float, float, float, float]


class RelaxedConstraints(NamedTuple):
    least_mass: float
    most_mass: float
    limit: float
    allowance: float
    """Added to the limit for each member, where sets differ in size."""
    z: float
    joint: bool
    anchor: float = 0.0
    anchor_precision: float = 0.0
    """Of a site outside the table that every set holds. It counts towards Q alone."""


def tabulate(
    values: Floats, precisions: Floats, weights: Floats, weighted_variances: Floats, masses: Floats
) -> Floats:
    return np.array(
        [weights, weights * values, weighted_variances, values, precisions, masses, values, values]
    )


@compiled
def relax(table: Floats, problem: RelaxedConstraints, low: float, high: float, floor: float) -> float:
    """A bound for the sets whose mean lies from `low` to `high`; `floor` if none can pass it."""
    order = np.arange(table.shape[1])
    tangent = 0.0
    for site in order:
        table[COST, site] = 0.0
        tangent += table[VARIANCE, site] / len(order)
    # Without the constraint on Q: the bound that every cell starts from.
    ceiling, tangent = np.inf, np.sqrt(tangent)
    for _ in range(3):
        bound, sums = _maximise(table, problem, order, 0.0, 0.0, tangent, low)
        ceiling, tangent = min(ceiling, bound), np.sqrt(sums[VARIANCE])

    centres, radii, bounds, slacks = np.zeros(_CELLS), np.zeros(_CELLS), np.zeros(_CELLS), np.zeros(_CELLS)
    centres[0], radii[0], bounds[0], slacks[0] = (low + high) / 2, (high - low) / 2, ceiling, np.inf
    cells, top = 1, 0
    while bounds[top] > floor and slacks[top] > _Q_SLACK and cells < _CELLS:
        radii[top] = radii[cells] = radii[top] / 2
        centres[top], centres[cells] = centres[top] - radii[top], centres[top] + radii[top]
        inherited = bounds[top]
        for cell in (top, cells):
            centre, radius = centres[cell], radii[cell]
            least = max(floor, centre - radius) if problem.joint else floor
            bound, precision = _bound_cell(table, problem, order, centre, radius, least)
            bounds[cell], slacks[cell] = min(inherited, bound), precision * radius**2
            if problem.joint:
                bounds[cell] = min(bounds[cell], centre + radius) if bounds[cell] >= least else -np.inf
                slacks[cell] = np.sqrt(slacks[cell] * (problem.limit + problem.allowance * len(order)))
        cells += 1
        for cell in range(cells):
            if bounds[cell] > bounds[top]:
                top = cell
    return max(bounds[top], floor)


@compiled
def is_feasible(table: Floats, problem: RelaxedConstraints, centre: float) -> bool:
    """A quick way to see that some set is within the limit on Q. False proves nothing."""
    order = np.arange(table.shape[1])
    for _ in range(_CONCENTRATION_STEPS):
        for site in order:
            table[COST, site] = (
                table[PRECISION, site] * (table[VALUE, site] - centre) ** 2 - problem.allowance
            )
            table[SCORE, site] = -table[COST, site]
        sums = _select(table, problem, order)
        if sums[COST] + problem.anchor_precision * (problem.anchor - centre) ** 2 <= problem.limit:
            return True
        centre = sums[MOMENT] / sums[WEIGHT]
    return False


@compiled
def _bound_cell(
    table: Floats, problem: RelaxedConstraints, order: Ints, centre: float, radius: float, floor: float
) -> tuple[float, float]:
    """The bound in one cell, and the total precision of the sets that decide it.

    As a function of the multiplier, each set's ratio is a line. The next multiplier is where the line
    of a set within the limit crosses the line of a set beyond it (Kelley's cutting planes).
    """
    limit = problem.limit - problem.anchor_precision * ((problem.anchor - centre) ** 2 - radius**2)
    for site in range(len(order)):
        gap = abs(table[VALUE, site] - centre)
        distance = max(gap - radius, 0.0) ** 2 if problem.joint else gap**2 - radius**2
        table[COST, site] = table[PRECISION, site] * distance - problem.allowance
        table[SCORE, site] = -table[COST, site]
    within = beyond = _select(table, problem, order)
    if within[COST] > limit:
        return -np.inf, 0.0
    # A site that does not fit even with the cheapest others must not get in as a fraction either.
    for site in range(len(order)):
        if (min(within[EDGE], 0.0) - table[SCORE, site]) * table[MASS, site] > limit - within[COST]:
            table[COST, site] = np.inf
    bound, multiplier, tangent = np.inf, 0.0, np.sqrt(within[VARIANCE])
    reached = _end(within, problem.z)
    for _ in range(_MULTIPLIERS):
        if problem.joint and _end(within, problem.z) >= centre + radius:
            break  # no multiplier can lower the bound below the cell's own edge
        ratio, sums = _maximise(table, problem, order, multiplier, limit, tangent, reached)
        bound = min(bound, ratio)
        if sums[COST] <= limit:
            within = sums
        else:
            beyond = sums
        reached, tangent = _end(within, problem.z), np.sqrt(within[VARIANCE])
        lead = _end(beyond, problem.z) - reached
        if beyond[COST] > limit and lead > 0:
            rise, fall = (limit - within[COST]) / within[WEIGHT], (beyond[COST] - limit) / beyond[WEIGHT]
            multiplier = lead / (rise + fall)
            reached += multiplier * rise
            mix = (limit - within[COST]) / (beyond[COST] - within[COST])
            tangent = np.sqrt((1 - mix) * within[VARIANCE] + mix * beyond[VARIANCE])
        if bound <= floor or bound - reached <= _TOLERANCE * tangent / within[WEIGHT]:
            break
    return bound, max(within[PRECISION], beyond[PRECISION]) + problem.anchor_precision


@compiled
def _end(sums: Sums, z: float) -> float:
    return float((sums[MOMENT] + z * np.sqrt(sums[VARIANCE])) / sums[WEIGHT])


@compiled
def _maximise(
    table: Floats,
    problem: RelaxedConstraints,
    order: Ints,
    multiplier: float,
    limit: float,
    tangent: float,
    ratio: float,
) -> tuple[float, Sums]:
    """The greatest ratio and its set, by Dinkelbach's iteration; infinite if that does not settle."""
    slope, constant = problem.z / (2 * tangent), problem.z * tangent / 2 + multiplier * limit
    for step in range(_RATIO_STEPS):
        for site in range(len(order)):
            above = table[MOMENT, site] - ratio * table[WEIGHT, site]
            score = above + slope * table[VARIANCE, site] - multiplier * table[COST, site]
            table[SCORE, site] = score if table[COST, site] < np.inf else -np.inf
        sums = _select(table, problem, order)
        guess, ratio = (
            ratio,
            (sums[MOMENT] + slope * sums[VARIANCE] - multiplier * sums[COST] + constant) / sums[WEIGHT],
        )
        if step > 0 and ratio <= guess:
            return guess, sums
    return np.inf, sums


@compiled
def _select(table: Floats, problem: RelaxedConstraints, order: Ints) -> Sums:
    """Sums over the set of allowed mass with the highest total score; one member may be a fraction.

    Quickselect by score per unit of mass. `order` is kept between calls, as it changes little.
    """
    wanted = 0.0
    for site in range(len(order)):
        wanted += table[MASS, site] * (table[SCORE, site] > 0)
        table[SCORE, site] /= table[MASS, site]
    left = min(max(wanted, problem.least_mass), problem.most_mass)
    start, stop = 0, len(order) - 1
    while start < stop:
        pivot, up, down = table[SCORE, order[(start + stop) // 2]], start - 1, stop + 1
        while True:  # Hoare's partition
            up, down = up + 1, down - 1
            while table[SCORE, order[up]] > pivot:
                up += 1
            while table[SCORE, order[down]] < pivot:
                down -= 1
            if up >= down:
                break
            order[up], order[down] = order[down], order[up]
        ahead = 0.0
        for place in range(start, down + 1):
            ahead += table[MASS, order[place]]
        if ahead >= left:
            stop = down
        else:
            start, left = down + 1, left - ahead
    weight = moment = sum_variance = cost = precision = 0.0
    for place in range(start + 1):
        site = order[place]
        part = 1.0 if place < start else min(left / table[MASS, site], 1.0)
        weight += part * table[WEIGHT, site]
        moment += part * table[MOMENT, site]
        sum_variance += part * table[VARIANCE, site]
        cost += part * table[COST, site]
        precision += part * table[PRECISION, site]
    return weight, moment, sum_variance, cost, precision, table[SCORE, order[start]]
