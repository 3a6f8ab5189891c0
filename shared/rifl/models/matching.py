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
WIDEST = 1.5  # the spread of the drawn means, over that of the fitted
RIDGE = 0.1  # on each slope, in patients; it keeps finite a slope of which the donors say nothing


def draw_coefficients(
    gram: Floats, predictors: Ints, responses: Ints, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The fitted and the drawn coefficients, (predictors, dimensions), in residual standard deviations.

    `gram` is Z'Z over the donors. Column 0 of Z is the constant, and so is the first predictor.
    """
    count, sums = gram[0, 0], gram[0, responses]
    ridge = np.diag(RIDGE * (predictors > 0))
    root = np.linalg.inv(np.linalg.cholesky(gram[predictors[:, None], predictors] + ridge)).T
    effects = root.T @ gram[predictors[:, None], responses]  # row 0 is the mean's
    total, axes = np.linalg.eigh(gram[responses[:, None], responses] - sums[:, None] * sums / count)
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
    # Where predictors say little, drawn means would fall far past the fitted, and all take a few donors.
    mean = np.zeros_like(effects)
    mean[0] = effects[0]
    spread, drawn = np.linalg.norm(effects - mean, axis=0), effects - mean + errors
    drawn *= np.minimum(WIDEST * spread / np.linalg.norm(drawn, axis=0), 1)
    return root @ effects, root @ (mean + drawn)


def match(donors: Floats, recipients: Floats, rng: np.random.Generator) -> Ints:
    """For each recipient's means, (recipients, dimensions), the row of a near one among the donors'."""
    ranked, asking = np.argsort(donors[:, 0]), np.argsort(recipients[:, 0])
    donors, uniforms = donors.take(ranked, axis=0), rng.random((2, len(recipients)))
    window = min(DONORS if donors.shape[1] == 1 else CANDIDATES, len(donors))
    near = _nearest(donors, recipients, asking, window, uniforms[0])
    means = donors[:, 0]
    if (means[1:] == means[:-1]).any():
        near = _among_ties(means, near, uniforms[1], rng)
    return np.asarray(ranked[near])


def rematch(values: Floats, means: Floats, wanted: Floats, chosen: Ints, rng: np.random.Generator) -> Ints:
    """Donors whose values are near the `chosen` ones', plus the gap between their means and the `wanted`.

    A large count puts its patient past most donors, and also weighs most in the fit. The nearest donors' own
    values would weaken the effect. Their residuals do not (Schenker and Taylor, CSDA 22, 1996).
    """
    unit = means @ values / max(float(means @ means), 1e-300)  # of the means, in that of the values
    aims = values[chosen] + unit * (wanted - means[chosen])
    return match(values[:, None], aims[:, None], rng)


def _among_ties(means: Floats, near: Ints, uniforms: Floats, rng: np.random.Generator) -> Ints:
    """Any donor with the same mean, lest a few serve everyone. They are first resampled among themselves,
    since drawn coefficients add no uncertainty within such a group (Rubin and Schenker, JASA 81, 1986)."""
    opens = np.append(True, means[1:] != means[:-1])
    starts = np.flatnonzero(opens)
    group = np.cumsum(opens)[near] - 1
    first, size = starts[group], np.diff(starts, append=len(means))[group]
    resampled = rng.random(len(means))[first + (uniforms * size).astype(np.int64)]
    return np.asarray(first + (resampled * size).astype(np.int64))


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
def _nearest(donors: Floats, recipients: Floats, asking: Ints, window: int, uniforms: Floats) -> Ints:
    """`donors` rise in their first dimension, and `asking` lists the recipients likewise."""
    chosen, first = np.empty(len(asking), np.int64), 0
    nearest, distances = np.empty(DONORS, np.int64), np.empty(DONORS)
    for recipient in asking:
        own = recipients[recipient]
        while first + window < len(donors) and donors[first + window, 0] - own[0] < own[0] - donors[first, 0]:
            first += 1
        if window <= DONORS:
            chosen[recipient] = first + int(uniforms[recipient] * window)
            continue
        for candidate in range(first, first + window):
            distance = 0.0
            for axis in range(len(own)):
                distance += (donors[candidate, axis] - own[axis]) ** 2
            place = min(candidate - first, DONORS)  # keep the nearest so far in order
            while place and distance < distances[place - 1]:
                if place < DONORS:
                    nearest[place], distances[place] = nearest[place - 1], distances[place - 1]
                place -= 1
            if place < DONORS:
                nearest[place], distances[place] = candidate, distance
        chosen[recipient] = nearest[int(uniforms[recipient] * DONORS)]
    return chosen
