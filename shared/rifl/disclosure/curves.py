"""Noise for an arm's curve: its risks on the grid, its time lost, their variances and its numbers at risk.

A patient moves all of a curve's later points together. So the noise is correlated along the curve, and about
the least under which no change in one patient moves the whole curve by over a standard deviation: a matrix
mechanism (Li, Miklau, Hay, McGregor and Rastogi, VLDB Journal 24, 2015). The curve then tells no more than
one noisy count, however fine its grid, while the noise on a point grows only as the log of their number.

The noise's size never depends on the events. It follows the pull of one patient, which is their share of
the arm's weight over the share that censoring has spared, and so grows where few are left.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from rifl.arrays import Floats
from rifl.disclosure.minimums import Minimums
from rifl.disclosure.noise import COUNT_SD, Noise
from rifl.disclosure.summaries import ArmRisks, Estimate
from rifl.method import NOISE_MARGIN, NOISE_SIZE_BLUR
from rifl.models.grid import Grid
from rifl.models.risks import FollowUp, Risks

FLOOR_EVENTS = 2  # as Agresti and Coull add to a proportion (American Statistician 52, 1998)
TARGET_IMPORTANCE = 2  # in shaping the noise, an error at the horizon counts this many times
SHAPE_STEPS = 20
FEW_AT_RISK = 8  # with fewer, follow-up is blurred as it is for this many


def reach(follow_up: FollowUp, minimums: Minimums) -> int:
    """How many of the grid's times an arm may give.

    Few at risk end a curve only where censoring made them few. To drop sites for their events would bias it.
    """
    at_risk, uncensored, least = follow_up.at_risk[1:], follow_up.uncensored[1:], minimums.term_support
    lost = (at_risk + 1) * (1 - uncensored) > least * uncensored  # censoring cost over that many of them
    enough = (follow_up.effective_size * uncensored > least - 1e-9) & ~(lost & (at_risk < least))
    return int(np.logical_and.accumulate(enough).sum())


class NoisyArm(NamedTuple):
    """All on the whole grid. Variances are those of sampling, without the noise's."""

    values: Floats
    variances: Floats
    least: Floats  # no variance is taken to be under these
    sensitivity: Floats  # how far one patient can move each variance
    noise_cov: Floats
    at_risk: list[int]
    followed: Floats

    def curve(self, grid: Grid, times: int) -> ArmRisks:
        """What leaves, for the first so many times."""
        risks, variances = self.values[:times], self.variances[:times]
        # Kaplan and Meier's risks have this correlation. The true one would show each interval's events.
        greenwood = np.log(variances / np.maximum(1 - risks, 1 / self.followed[:times]) ** 2)
        cov = np.sqrt(np.outer(variances, variances) / np.exp(np.abs(greenwood[:, None] - greenwood)))
        cov += self.noise_cov[:times, :times]
        time_lost = None
        if grid.horizon and times > grid.at_horizon:
            se = np.sqrt(self.variances[-1] + self.noise_cov[-1, -1])
            time_lost = Estimate(value=self.values[-1], se=se)
        return ArmRisks(
            at_risk=tuple(self.at_risk),
            followed=self.followed[:times].tolist(),
            risks=risks.tolist(),
            covariance=tuple(row[: at + 1].tolist() for at, row in enumerate(cov)),
            time_lost=time_lost,
        )


def protect_arm(risks: Risks, arm: int, grid: Grid, noise: Noise) -> NoisyArm:
    own, times = slice(arm * grid.size, (arm + 1) * grid.size), len(grid.times)
    noise = noise.about("arm", arm)
    at_risk, followed, pull = _follow_up(risks.arms[arm], risks.weighted, noise)
    at = np.append(np.arange(times), grid.at_horizon)[: grid.size]  # each estimate's last interval
    units, shape = np.append(np.ones(times), grid.horizon or 1)[: grid.size], _shape(grid)

    root = np.sqrt(NOISE_MARGIN) * shape.root(pull[at]) * units[:, None] * (not noise.exact)
    values = risks.values[own] + root @ noise.about("risks").normals(grid.size)

    if grid.horizon:  # an event costs at most the time from its interval's start
        pull = np.append(pull, (pull * (grid.horizon - np.array([0, *grid.times[:-1]]))).max())
    # A patient adds their pull squared to a variance, and to a cluster's square their product as well.
    sensitivity = pull * (pull + risks.largest_cluster[own])
    errors = shape.root(sensitivity) @ noise.about("variances").normals(grid.size)
    errors[times:] = sensitivity[times:] * noise.about("time lost's variance").normals()
    # As if the events fell evenly in the intervals so far.
    least = _least_variance(np.cumsum(followed)[at] / (at + 1)) * units**2
    least[times:] /= 3
    if risks.largest_cluster.any():  # a few clusters can agree by chance
        shares = np.clip(values[:times], 0, 1)
        least[:times] = np.maximum(least[:times], shares * (1 - shares) / followed[0])
    variances = np.maximum(risks.cov.diagonal()[own] + COUNT_SD * errors, least)
    return NoisyArm(values, variances, least, sensitivity, root @ root.T, at_risk, followed)


def protect_difference(
    arm: NoisyArm, reference: NoisyArm, at: int, covariance: float, noise: Noise
) -> Estimate:
    """Of the two arms' values `at` one index. Clusters and estimated weights give them a `covariance`."""
    if covariance:
        covariance += COUNT_SD * np.sqrt(arm.sensitivity[at] * reference.sensitivity[at]) * noise.normals()
    variance = arm.variances[at] + reference.variances[at] - 2 * covariance
    variance = max(variance, arm.least[at] + reference.least[at])
    variance += arm.noise_cov[at, at] + reference.noise_cov[at, at]
    return Estimate(value=arm.values[at] - reference.values[at], se=np.sqrt(variance))


def _least_variance(followed: Floats) -> Floats:
    """Of a risk with a few events. An arm with none has no residuals, and would seem exact."""
    risk = FLOOR_EVENTS / (followed + 2 * FLOOR_EVENTS)
    return risk * (1 - risk) / followed


def _follow_up(true: FollowUp, weighted: bool, noise: Noise) -> tuple[list[int], Floats, Floats]:
    """The numbers at risk; and at each time of the grid, the effective number followed, and the pull.

    The stated covariance shows the pull, so it rests only on blurred numbers. It goes by the whole site's
    heaviest patient, or it would show their arm.
    """
    size = len(true.at_risk)
    root = _count_root(size)
    at_risk = np.round(true.at_risk + root @ noise.about("at risk").normals(size))
    uncensored, effective, heaviest = true.uncensored[1:], true.effective_size, true.heaviest
    if not noise.exact:
        errors = (root @ noise.about("followed").normals(size))[1:]
        uncensored = uncensored * np.exp(errors / np.maximum(true.at_risk[1:], FEW_AT_RISK))
        if weighted:
            first, second = noise.about("weights").normals(2)
            effective *= np.exp(COUNT_SD * min(heaviest**2 * effective, 1) * first)
            margin = np.log(NOISE_MARGIN) / 2  # the blur may take this much of the noise, and no more
            heaviest *= np.exp(abs(margin + NOISE_SIZE_BLUR / 2 * second) - margin)
    # One SD of that blur is added back, so that it seldom leaves too little noise.
    pull = (
        heaviest
        / uncensored
        * np.exp(np.linalg.norm(root[1:], axis=1) / np.maximum(at_risk[1:], FEW_AT_RISK))
    )
    return at_risk.astype(int).tolist(), np.maximum(effective * uncensored, 1), pull


class _Shape(NamedTuple):
    """Of the noise on an arm's estimates, with the time lost in units of the horizon."""

    steps: Floats  # on each interval's rise, and on the time lost that those do not explain
    from_steps: Floats

    def root(self, pull: Floats) -> Floats:
        """Of the covariance that hides a patient who has this pull in each interval, and at the horizon."""
        return np.asarray(self.from_steps @ (pull[:, None] * self.steps))


@lru_cache(maxsize=128)
def _shape(grid: Grid) -> _Shape:
    ends, times = np.array(grid.times), len(grid.times)
    from_steps = events = np.tri(times)  # a column for an event in each interval
    if grid.horizon:  # it may fall at either end
        early, late = (np.maximum(1 - edge / grid.horizon, 0) for edge in (np.append(0, ends[:-1]), ends))
        from_steps = np.block([[events, np.zeros((times, 1))], [(early + late) / 2, 1]])
        events = np.block([[events, events], [early, late]])
    importance = np.where(np.array(grid.ends) == grid.horizon, TARGET_IMPORTANCE, 1)[:, None]
    steps = np.linalg.solve(from_steps, _root(importance * events) / importance)
    return _Shape(np.asarray(steps, float), from_steps)


@cache
def _count_root(times: int) -> Floats:
    """For the numbers at risk, to which a patient adds one up to some time."""
    return COUNT_SD * _root(np.tri(times).T)


def _root(patients: Floats) -> Floats:
    """A root of a small S with d'S^-1 d at most 1, for each column d and each difference d of two columns.

    The best S is (sum of u dd')^(1/2), for weights u that are zero where the bound is slack. Each step
    multiplies u by d'S^-1 d, and the last is scaled to the bound, so a few steps are enough.
    """
    patients = np.column_stack([patients, np.zeros(len(patients))])
    first, second = np.triu_indices(patients.shape[1], 1)
    changes = patients[:, first] - patients[:, second]
    weights = np.ones(len(first))
    for _ in range(SHAPE_STEPS):
        values, axes = np.linalg.eigh(changes * weights @ changes.T)
        # Symmetric, so that the signs of the axes play no part.
        root = axes * np.maximum(values, 1e-12 * values[-1]) ** 0.25 @ axes.T
        distances = np.square(np.linalg.solve(root, changes)).sum(axis=0)
        weights *= distances
    return np.asarray(root * np.sqrt(distances.max()))
