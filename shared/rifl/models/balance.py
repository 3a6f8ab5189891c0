"""Balance and overlap between two arms, with the most that one patient moves them.

A term's standardised difference is (m1 - m0) / s, for the arms' means, where s^2 is the mean of their
variances before weighting (Austin and Stuart, Stat Med 34, 2015). The preference score is the propensity
score that a patient would have if half of all were treated (Walker et al., Comp Eff Res 3, 2013).
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.models.blocks import blocks, centre_of
from rifl.models.influence import lengths
from rifl.models.propensity import PropensityScores

BINS = 10


class Balance(NamedTuple):
    differences: Floats  # (2, p): before and after weighting
    moves: Floats  # (2, n): the length of each row's move of either


def balance(x: Floats, columns: Bools, scores: PropensityScores) -> Balance:
    """Of these columns of x, each of which varies within an arm."""
    arm, every = scores.treated.astype(np.intp), list(blocks(len(x)))
    shares = np.array([w / np.bincount(arm, w)[arm] for w in (scores.base, scores.weights)])
    centre, members = centre_of(x)[columns, None], np.arange(2)[:, None]

    def centred(rows: slice) -> Floats:
        return np.asarray(x[rows].T[columns] - centre)

    def by_arm(rows: slice) -> Floats:
        """(2, rows, 2): each row's share, before and after, of each arm."""
        return np.asarray((shares[:, None, rows] * (arm[rows] == members)).mT)

    means, squares = np.zeros((2, len(centre), 2)), np.zeros((len(centre), 2))  # by stage, term and arm
    for rows in every:
        terms, weights = centred(rows), by_arm(rows)
        means += terms @ weights
        squares += terms**2 @ weights[0]
    variances = ((squares - means[0] ** 2) / (1 - np.bincount(arm, shares[0] ** 2))).mean(axis=1)
    differences = (means[..., 1] - means[..., 0]) / np.sqrt(variances)
    moves = np.empty_like(shares)
    for rows, stage in product(every, range(2)):
        z2 = np.square(centred(rows) - means[stage].take(arm[rows], axis=1)) / variances[:, None]
        through_mean = shares[stage, rows] * np.sqrt(z2.sum(axis=0))
        through_spread = shares[0, rows] * np.sqrt(differences[stage] ** 2 @ z2**2) / 4
        moves[stage, rows] = through_mean + through_spread
    return Balance(differences, moves)


def preferences(scores: PropensityScores) -> tuple[Floats, float]:
    """A histogram of each arm's preference scores, (2, BINS), and the length of one row's greatest move.

    Each row is shared between its two nearest bins. Otherwise one patient could tip many others over an edge.
    """
    arm, n = scores.treated.astype(np.intp), len(scores.treated)
    prevalence = scores.base @ arm / n
    preference = 1 / (1 + np.exp(np.log(prevalence / (1 - prevalence)) - scores.logits))
    place = (BINS * preference - 0.5).clip(0, BINS - 1)
    lower = np.minimum(place.astype(np.intp), BINS - 2)
    cell, upper_share = BINS * arm + lower, place - lower
    counts = np.bincount(cell, 1 - upper_share, 2 * BINS) + np.bincount(cell + 1, upper_share, 2 * BINS)

    slope = BINS * preference * (1 - preference) * (place > 0) * (place < BINS - 1)

    def gradient(rows: slice) -> Floats:
        found, at = np.zeros((len(cell[rows]), 2 * BINS)), np.arange(len(cell[rows]))
        found[at, cell[rows]], found[at, cell[rows] + 1] = -slope[rows], slope[rows]
        return found

    total = np.bincount(cell + 1, slope, 2 * BINS) - np.bincount(cell, slope, 2 * BINS)
    on_prevalence = scores.base * (arm - prevalence) / (n * prevalence * (1 - prevalence))
    through_others = max(
        lengths((moves - on_prevalence[rows, None] * total).T).max()
        for rows, moves in scores.through_logits(gradient)
    )
    return np.asarray(counts, float).reshape(2, BINS), float(np.hypot(1, through_others))
