"""Absolute risks by arm, by Aalen and Johansen's estimator (Scand J Stat 5, 1978).

At each time t a weight Y is at risk, d1 of it has the event and d has any event. With S the product of
1 - d / Y over earlier times, the risk rises by dF = S d1 / Y. Without competing events, F is one minus Kaplan
and Meier's curve. Each estimate is a sum P of f(t) dF: f is 1 up to a time of the grid for a risk, and
(horizon - t)+ for the restricted mean time lost. A unit of weight moves it by the sum over t of

    f(t) S dM1 / Y  -  (P - P(t)) dM / (Y - d),

where dM1 and dM are that row's events, less d1 / Y and d / Y while it is at risk, and P(t) is the sum so far.
The covariance is the sum of the squared moves: the infinitesimal jackknife, as in R's survfit.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rifl.arrays import Column, Floats, Ints
from rifl.compiled import compiled
from rifl.errors import FitError
from rifl.models.blocks import blocks
from rifl.models.grid import Grid
from rifl.models.sample import Sample

CENSORED, EVENT, COMPETING = range(3)


class FollowUp(NamedTuple):
    """Of one arm. Its arrays begin at time zero, and go on through the grid."""

    at_risk: Ints  # patients
    uncensored: Floats  # the share of the arm that censoring has spared, whether or not they had an event
    effective_size: float  # Kish's, which is the number of patients if weights are equal
    heaviest: float  # the largest weight in any arm, over this arm's total


@dataclass(frozen=True)
class Risks:
    """`values` are each arm's `grid.size` estimates in turn, (q,). An arm without patients has zeros."""

    values: Floats
    cov: Floats
    arms: tuple[FollowUp, ...]
    weighted: bool
    largest_cluster: Floats  # the most that one moves each value; zeros without clusters
    influence: Callable[[], Floats] = field(repr=False)
    """(n, q): how each row moves the values, weight included. `cov` is its sandwich."""


class _Cells(NamedTuple):
    """Groups of rows that have one arm, time and status, and so one influence. Sorted by arm and time."""

    starts: Ints  # of each arm, and the end
    time: Floats
    status: Column
    patients: Floats
    weight: Floats
    squares: Floats  # of the weights
    of_rows: Callable[[], Ints]


def estimate_risks(sample: Sample, arm: Ints, arms: int, grid: Grid) -> Risks:
    """`arm` has each row's code. A binary outcome's events all fall at time zero."""
    if sample.entry is not None or (sample.time is not None and sample.time.min() < 0):
        raise FitError("invalid_time", "Risks need follow-up that starts at zero. Remove `entry`.")
    cells, m = _cells(sample, arm, arms), grid.size
    values, cov, moves = np.zeros((arms, m)), np.zeros((arms * m,) * 2), np.zeros((len(cells.time), m))
    ends, follow_up = np.array(grid.ends), []
    heaviest = 1.0 if sample.weights is None else sample.weights.max()
    for code, (first, stop) in enumerate(pairwise(cells.starts)):
        own, block = slice(first, stop), slice(code * m, (code + 1) * m)
        time, weight = cells.time[own], cells.weight[own]
        at_risk, survival = _scan(
            time, cells.status[own], weight, ends, len(grid.times), values[code], moves[own]
        )
        for rows in blocks(stop - first):
            some = moves[own][rows]
            cov[block, block] += (some.T * cells.squares[own][rows]) @ some
        at = np.searchsorted(time, (0, *grid.times))
        counts = np.array([cells.patients[own][start:].sum() for start in at], np.int64)
        if not counts[0]:
            follow_up.append(FollowUp(counts, np.zeros(len(at)), 0.0, 1.0))
            continue
        # Y / S, but for one patient more, so that an arm whose events leave nobody at risk is not lost.
        uncensored = (at_risk[at] / at_risk[0] + 1 / counts[0]) / (survival[at] + 1 / counts[0])
        size = at_risk[0] ** 2 / cells.squares[own].sum()
        follow_up.append(FollowUp(counts, np.minimum.accumulate(uncensored), size, heaviest / at_risk[0]))

    def influence() -> Floats:
        by_row = np.zeros((len(arm), arms, m))
        weights = 1.0 if sample.weights is None else sample.weights[:, None]
        by_row[np.arange(len(arm)), arm] = moves[cells.of_rows()] * weights
        return by_row.reshape(len(arm), -1)

    largest = np.zeros(arms * m)
    if sample.cluster is not None:
        cov, largest = clustered(influence(), sample.cluster, arms)
    return Risks(values.ravel(), cov, tuple(follow_up), sample.weights is not None, largest, influence)


def clustered(influence: Floats, cluster: Ints, arms: int) -> tuple[Floats, Floats]:
    """The sandwich, and the largest cluster's move of each value.

    With G clusters, a move is about (G - arms) / G of what leaving its cluster out would do.
    """
    totals = np.column_stack([np.bincount(cluster, column) for column in influence.T])
    count = int(np.count_nonzero(np.bincount(cluster)))
    return totals.T @ totals * (count / max(count - arms, 1)) ** 2, np.abs(totals).max(axis=0)


def _cells(sample: Sample, arm: Ints, arms: int) -> _Cells:
    n, weights = len(arm), sample.weights
    time = np.zeros(n) if sample.time is None else sample.time
    status = (sample.y > 0).astype(np.int8)
    if sample.competing is not None:
        status += np.int8(COMPETING) * sample.competing
    days = int(min(time.max(), n)) + 1
    if days * arms <= n and len(of_row := _whole_days(time, status, arm, days)):  # these need no sorting
        every = np.arange(arms * days * 3)
        patients = np.bincount(of_row, minlength=len(every)).astype(float)
        weight = squares = patients
        if weights is not None:
            weight, squares = (
                np.bincount(of_row, w, len(every)).astype(float) for w in (weights, weights**2)
            )
        starts, day, kind = np.arange(arms + 1) * days * 3, every // 3 % days, every % 3
        return _Cells(
            starts, day.astype(float), kind.astype(np.int8), patients, weight, squares, lambda: of_row
        )
    members = [np.flatnonzero(arm == code) for code in range(arms)]
    order, ones = np.concatenate([rows[np.argsort(time[rows])] for rows in members]), np.ones(n)
    weight, squares = (ones, ones) if weights is None else (weights[order], weights[order] ** 2)
    starts = np.cumsum([0, *map(len, members)])
    return _Cells(starts, time[order], status[order], ones, weight, squares, lambda: np.argsort(order))


@compiled
def _whole_days(time: Floats, status: Column, arm: Ints, days: int) -> Ints:
    """Each row's cell in a table of arm by day by status; or nothing, unless all times are whole numbers."""
    cell = np.empty(len(time), np.int64)
    for i in range(len(time)):
        day = int(time[i])
        if day != time[i]:
            return cell[:0]
        cell[i] = (arm[i] * days + day) * 3 + status[i]
    return cell


@compiled
def _scan(
    time: Floats, status: Column, weight: Floats, ends: Floats, risks: int, values: Floats, moves: Floats
) -> tuple[Floats, Floats]:
    """Fill one arm's `values`, (m,), and its cells' `moves`, (cells, m). The first `risks` values are risks.

    Returns Y and S on reaching each cell, and after the last.
    """
    n, m = moves.shape
    at_risk, survival = np.zeros(n + 1), np.ones(n + 1)
    for i in range(n - 1, -1, -1):
        at_risk[i] = at_risk[i + 1] + weight[i]
    # P is not known until the end, so each move is kept as (moves - P * on_total).
    on_total, expected, expected_on_total = np.zeros(n), np.zeros(m), 0.0
    first, gains = 0, np.zeros(m)
    while first < n:
        stop, events, failed = first, 0.0, 0.0
        while stop < n and time[stop] == time[first]:
            events += weight[stop] * (status[stop] == EVENT)
            failed += weight[stop] * (status[stop] != CENSORED)
            stop += 1
        y, left = at_risk[first], at_risk[first] - failed
        step, hazard, events = (survival[first] / y, failed / y, events / y) if y > 0 else (0.0, 0.0, 0.0)
        per_survivor = 1 / left if left > 1e-12 * y else 0.0  # with none, P is complete
        expected_on_total += hazard * per_survivor
        for a in range(m):
            ahead = ends[a] - time[first]
            gains[a] = step * ((ahead >= 0) if a < risks else max(ahead, 0.0))
            values[a] += gains[a] * events * y
            expected[a] += gains[a] * events + values[a] * hazard * per_survivor
        for i in range(first, stop):
            had_event, leaves = 1.0 * (status[i] == EVENT), per_survivor * (status[i] != CENSORED)
            on_total[i] = leaves - expected_on_total
            for a in range(m):
                moves[i, a] = gains[a] * had_event + values[a] * leaves - expected[a]
        survival[stop] = survival[first] * (1 - hazard)
        first = stop
    for i in range(n):
        for a in range(m):
            moves[i, a] -= values[a] * on_total[i]
    return at_risk, survival
