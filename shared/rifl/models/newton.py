"""Newton's method for every likelihood, with Firth's penalty and the limit fit under separation."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.errors import FitError

# Every tolerance is free of the covariates' units and of the number of rows.
CONVERGED = 1e-7  # root mean square change in the linear predictor
COLLINEAR = 1e-11  # information of a direction at the start, against that of an independent column
DIVERGED = 1e-10  # share of its starting information that a direction has left
FADING = 1e-7  # the same share, for directions that follow one that has diverged
INVOLVED = 1e-5  # loading of a term on a direction without information
ROUNDING = 1e-14
ITERATIONS = 200
HALVINGS = 60


class Point(NamedTuple):
    loglik: float
    score: Floats
    information: Floats


class Likelihood(Protocol):
    start: Floats
    spread: Floats  # root mean square of each centred column
    size: float  # information that a column of unit spread carries at the start

    def at(self, coef: Floats) -> Point: ...

    def penalty_slope(self, coef: Floats, inverse: Floats) -> Floats:
        """The gradient of half the log determinant of the information, given its inverse."""


@dataclass(frozen=True)
class Maximum:
    """Entries of collinear and separated terms mean nothing alone; the rest are those of the whole model."""

    coef: Floats
    inverse: Floats  # generalised inverse of the information
    rank: int  # of the columns
    collinear: Bools
    separated: Bools


def maximise(likelihood: Likelihood, *, firth: bool) -> Maximum:
    with np.errstate(all="ignore"):  # a step that overflows is halved
        point = likelihood.at(likelihood.start)
        spread = np.where(likelihood.spread > 0, likelihood.spread, 1.0)
        scaled = point.information / np.outer(spread, spread) / likelihood.size
        if not np.isfinite(scaled).all():
            raise FitError("not_converged", "Some values are too large to compute with. Check their units.")
        values, vectors = np.linalg.eigh(scaled)
        known = values > COLLINEAR
        # In this basis the starting information, over its size, is the identity.
        basis = vectors[:, known] / np.sqrt(values[known]) / spread[:, None]
        coef, values, axes = _climb(likelihood, point, basis, firth)

    lost = values < (FADING if (values < DIVERGED).any() else 0)
    directions = basis @ axes
    root = directions[:, ~lost] / np.sqrt(values[~lost] * likelihood.size)
    return Maximum(
        coef,
        root @ root.T,
        rank=int(known.sum()),
        collinear=_involved(vectors[:, ~known]),
        separated=_involved(directions[:, lost] * spread[:, None]),
    )


def _climb(likelihood: Likelihood, point: Point, basis: Floats, firth: bool) -> tuple[Floats, Floats, Floats]:
    """The maximiser, and the eigenvalues and eigenvectors of the information there, in the basis."""
    size, coef = likelihood.size, likelihood.start
    step, slope = np.zeros((2, basis.shape[1]))
    values, axes = np.ones(len(step)), np.eye(len(step))
    bend = np.zeros_like(axes)  # the penalty's curvature, learnt from its slopes
    height = point.loglik

    for _ in range(ITERATIONS):
        gradient = point.score @ basis / size
        if firth:
            root = basis @ axes / np.sqrt(values * size)
            slope, before = likelihood.penalty_slope(coef, root @ root.T) @ basis / size, slope
            bend = _secant_update(bend, step, before - slope)
            gradient += slope
            step = np.linalg.solve((axes * values) @ axes.T + bend, gradient)
            if not step @ gradient > 0:
                bend = np.zeros_like(bend)
                step = axes @ (gradient @ axes / values)
        else:
            pull = gradient @ axes
            at_limit = np.abs(pull) < np.where(values < DIVERGED, 10 * DIVERGED, ROUNDING)
            step = axes @ np.where(at_limit, 0, pull / np.maximum(values, ROUNDING))
        if step @ step < CONVERGED**2:
            return coef + basis @ step, values, axes

        for _ in range(HALVINGS):
            trial = coef + basis @ step
            point = likelihood.at(trial)
            if np.isfinite(point.loglik + point.information.sum()):
                values, axes = np.linalg.eigh(basis.T @ point.information @ basis / size)
                reached = point.loglik + (np.log(values).sum() / 2 if firth else 0)
                if reached >= height - 100 * ROUNDING * (abs(height) + size):
                    break
            step /= 2
        else:
            break
        coef, height = trial, reached
    raise FitError("not_converged", "The fit did not converge. Look for extreme values, or use fewer terms.")


def _secant_update(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """The symmetric rank-one update, skipped where it would be unstable."""
    miss = change - curvature @ step
    along = miss @ step
    if along**2 <= 1e-6 * (miss @ miss) * (step @ step):
        return curvature
    return np.asarray(curvature + miss[:, None] * miss / along)


def _involved(directions: Floats) -> Bools:
    """Which terms move along any of these directions (columns)."""
    if not directions.size:
        return np.zeros(len(directions), dtype=bool)
    return np.asarray(np.linalg.norm(np.linalg.qr(directions).Q, axis=1) > INVOLVED)
