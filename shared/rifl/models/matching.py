"""Predictive mean matching (Little, J Bus Econ Stat 6, 1988): a gap takes the value of a like patient.

Donors are placed at their fitted means, and recipients at the means that a posterior draw of the coefficients
gives them. Each recipient takes one of its `DONORS` nearest, at random. A column with several terms, such as
a spline, has a mean for each, and matches on the few combinations of them that are best predicted.
"""

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.compiled import compiled

DONORS = 5
DIMENSIONS = 3
CANDIDATES = 200  # the nearest in the first dimension, among which the others decide
RIDGE = 0.1  # on each slope, in patients; it keeps finite a slope of which the donors say nothing


def draw_coefficients(
    gram: Floats, predictors: Ints, responses: Ints, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The fitted and the drawn coefficients, (predictors, dimensions), in residual standard deviations.

    `gram` is Z'Z over the donors. Column 0 of Z is the constant, and so is the first predictor.
    """
    count, sums = gram[0, 0], gram[0, responses]
    ridge = np.diag(RIDGE * (predictors > 0))
    root = np.linalg.inv(np.linalg.cholesky(gram[np.ix_(predictors, predictors)] + ridge)).T
    effects = root.T @ gram[np.ix_(predictors, responses)]  # row 0 is the mean's
    total, axes = np.linalg.eigh(gram[np.ix_(responses, responses)] - np.outer(sums, sums) / count)
    varies = total > 1e-9 * count
    if not varies.any():
        return np.zeros((len(predictors), 1)), np.zeros((len(predictors), 1))
    effects = effects @ (axes[:, varies] / np.sqrt(total[varies]))
    explained, axes = np.linalg.eigh(effects[1:].T @ effects[1:])  # squared canonical correlations
    explained, effects = explained[::-1][:DIMENSIONS], effects @ axes[:, ::-1][:, :DIMENSIONS]
    effects *= np.copysign(1, effects[1:].sum(axis=0))  # rounding must not choose an eigenvector's sign
    freedom = max(count - len(predictors), 1)
    effects /= np.sqrt(np.maximum(1 - explained, 1e-9) / freedom)
    errors = rng.standard_normal(effects.shape) * np.sqrt(freedom / rng.chisquare(freedom, len(explained)))
    return root @ effects, root @ (effects + errors)


def match(donors: Floats, recipients: Floats, rng: np.random.Generator) -> Ints:
    """For each recipient's means, (recipients, dimensions), the row of a near one among the donors'."""
    ranked, asking = np.argsort(donors[:, 0]), np.argsort(recipients[:, 0])
    chosen = np.empty(len(recipients), np.int64)
    window = DONORS if donors.shape[1] == 1 else CANDIDATES
    _choose(donors.take(ranked, axis=0), ranked, recipients, asking, window, rng, chosen)
    return chosen


@compiled
def predict(z: Floats, rows: Ints, coef: Floats) -> Floats:
    """z[rows] @ coef', in which equal rows get equal means. BLAS rounds by a row's position."""
    means = np.empty((len(rows), len(coef)))
    for axis in range(len(coef)):
        for i in range(len(rows)):
            row, total = rows[i], 0.0
            for column in range(z.shape[1]):
                total += z[row, column] * coef[axis, column]
            means[i, axis] = total
    return means


@compiled
def _choose(
    donors: Floats,
    ranked: Ints,
    recipients: Floats,
    asking: Ints,
    window: int,
    rng: np.random.Generator,
    chosen: Ints,
) -> None:
    """`donors` rise in their first dimension, and `asking` lists the recipients likewise."""
    count, window = len(donors), min(window, len(donors))
    _resample_ties(donors, ranked, rng)
    nearest, distances = np.empty(DONORS, np.int64), np.empty(DONORS)
    first = 0
    for recipient in asking:
        own = recipients[recipient]
        while first + window < count and donors[first + window, 0] - own[0] < own[0] - donors[first, 0]:
            first += 1
        if window <= DONORS:
            near = first + int(rng.random() * window)
        else:
            distances[:], farthest = np.inf, 0
            for candidate in range(first, first + window):
                distance = 0.0
                for axis in range(len(own)):
                    distance += (donors[candidate, axis] - own[axis]) ** 2
                if distance < distances[farthest]:
                    nearest[farthest], distances[farthest] = candidate, distance
                    farthest = int(distances.argmax())
            near = nearest[int(rng.random() * DONORS)]
        chosen[recipient] = ranked[_among_ties(donors, near, rng)]


@compiled
def _resample_ties(donors: Floats, ranked: Ints, rng: np.random.Generator) -> None:
    """Donors with one mean are replaced by a bootstrap sample of themselves (Rubin and Schenker, JASA 81,
    1986). Drawn coefficients would add no uncertainty within such a group."""
    start = 0
    for end in range(1, len(donors) + 1):
        if end == len(donors) or donors[end, 0] != donors[start, 0]:
            if end - start > 1:
                group = np.sort(ranked[start:end])
                for at in range(start, end):
                    ranked[at] = group[int(rng.random() * len(group))]
            start = end


@compiled
def _among_ties(donors: Floats, near: int, rng: np.random.Generator) -> int:
    """Any of the donors that have this one's mean, lest the same few serve everyone."""
    means, mean = donors[:, 0], donors[near, 0]
    if (near == 0 or means[near - 1] != mean) and (near + 1 == len(means) or means[near + 1] != mean):
        return near
    low, high = np.searchsorted(means, mean), np.searchsorted(means, mean, side="right")
    return int(low + rng.random() * (high - low))
