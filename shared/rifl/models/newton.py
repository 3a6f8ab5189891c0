"""Newton's method for every likelihood, with Firth's penalty and the limit fit under separation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.errors import FitError

# Every tolerance is free of the covariates' units and of the number of rows.
CONVERGED = 1e-6  # root mean square change in the linear predictor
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
    size: float  # information that a column of unit spread carries at the start

    def spread(self, information: Floats) -> Floats:
        """The root mean square of each centred column, given the information at the start."""

    def at(self, coef: Floats) -> Point: ...

    def penalty_slope(self, coef: Floats, inverse: Floats) -> Floats:
        """The gradient of half the log determinant of the information, given its inverse."""


@dataclass(frozen=True)
class Maximum:
    """Entries of collinear and separated terms mean nothing alone; the rest are those of the whole model."""

    coef: Floats
    score: Floats  # zero unless there is a penalty
    root: Floats  # of a generalised inverse of the information, with independent columns
    whiten: Floats  # a left inverse of `root`
    rank: int  # of the columns
    collinear: Bools
    separated: Bools

    @property
    def inverse(self) -> Floats:
        return self.root @ self.root.T


class Directions(NamedTuple):
    basis: Floats  # columns in which the information, over its size, is the identity
    collinear: Bools
    spread: Floats


def independent_directions(likelihood: Likelihood, information: Floats) -> Directions:
    spread = likelihood.spread(information)
    spread = np.where(spread > 0, spread, 1.0)[:, None]
    scaled = information / (spread * spread.T * likelihood.size)
    if not np.isfinite(scaled.sum()):
        raise too_large()
    values, vectors = np.linalg.eigh(scaled)
    known = values > COLLINEAR
    return Directions(
        vectors[:, known] / np.sqrt(values[known]) / spread, _involved(vectors[:, ~known]), spread
    )


def too_large() -> FitError:
    return FitError("not_converged", "Some values are too large to compute with. Check their units.")


def maximise(likelihood: Likelihood, *, firth: bool, start: Floats | None = None) -> Maximum:
    start = likelihood.start if start is None else start
    with np.errstate(all="ignore"):  # a step that overflows is halved
        point = likelihood.at(start)
        if not np.isfinite(point.loglik):
            raise too_large()
        basis, collinear, spread = independent_directions(likelihood, point.information)
        coef, step, point, root, lost = (_penalised if firth else _plain)(likelihood, start, point, basis)
    score, whiten = point.score - point.information @ step, root.T @ point.information
    return Maximum(coef + step, score, root, whiten, basis.shape[1], collinear, _involved(lost * spread))


def _plain(
    likelihood: Likelihood, coef: Floats, point: Point, basis: Floats
) -> tuple[Floats, Floats, Point, Floats, Floats]:
    """The last iterate, its step, its point, a root of its inverse information, and what diverges.

    A diverging direction is followed until its rows carry no weight, which leaves the limit fit in the rest.
    """
    values, directions = np.ones(basis.shape[1]), basis
    for _ in range(ITERATIONS):
        pull = point.score @ directions / likelihood.size
        at_limit = np.abs(pull) < np.where(values < DIVERGED, 10 * DIVERGED, ROUNDING)
        step = np.where(at_limit, 0, pull / np.maximum(values, ROUNDING))
        if step @ step < CONVERGED**2:
            lost = values < (FADING if (values < DIVERGED).any() else 0)
            root = directions[:, ~lost] / np.sqrt(values[~lost] * likelihood.size)
            return coef, directions @ step, point, root, directions[:, lost]
        floor, before = _floor(point.loglik, likelihood), point.information
        coef, point = next(t for t in _trials(likelihood, coef, directions @ step) if t[1].loglik >= floor)
        if point.information is not before:  # that of least squares never changes
            values, axes = np.linalg.eigh(basis.T @ point.information @ basis / likelihood.size)
            directions = basis @ axes
    raise _stuck()


def _penalised(
    likelihood: Likelihood, coef: Floats, point: Point, basis: Floats
) -> tuple[Floats, Floats, Point, Floats, Floats]:
    """As `_plain`, for the likelihood times the root determinant of its information. Nothing diverges."""
    basis = basis / np.sqrt(likelihood.size)
    step, slope = np.zeros((2, basis.shape[1]))
    information, root, height = np.eye(len(step)), basis, point.loglik
    bend = np.zeros_like(information)  # the penalty's curvature, learnt from its slopes
    for _ in range(ITERATIONS):
        slope, before = likelihood.penalty_slope(coef, root @ root.T) @ basis, slope
        bend = _secant_update(bend, step, before - slope)
        gradient = point.score @ basis + slope
        step = np.linalg.solve(information + bend, gradient)
        if not step @ gradient > 0:
            bend = np.zeros_like(bend)
            step = np.linalg.solve(information, gradient)
        if step @ step < CONVERGED**2 * likelihood.size:
            return coef, basis @ step, point, root, basis[:, :0]
        floor, trials = _floor(height, likelihood), _trials(likelihood, coef, basis @ step)
        while True:
            coef, point = next(trials)
            information = basis.T @ point.information @ basis
            factor = cholesky(information)
            if factor is not None and (height := point.loglik + np.log(factor.diagonal()).sum()) >= floor:
                break
            step /= 2
        root = basis @ np.linalg.inv(factor).T
    raise _stuck()


def cholesky(matrix: Floats) -> Floats | None:
    """The lower factor, if the matrix is positive definite."""
    try:
        return np.asarray(np.linalg.cholesky(matrix), float)
    except np.linalg.LinAlgError:
        return None


def _trials(likelihood: Likelihood, coef: Floats, step: Floats) -> Iterator[tuple[Floats, Point]]:
    """Points at the step, then at half of it, and so on. One that overflows has no likelihood."""
    for halvings in range(HALVINGS):
        trial = coef + step / 2**halvings
        point = likelihood.at(trial)
        finite = math.isfinite(point.loglik + point.information.trace())
        yield trial, point if finite else point._replace(loglik=-math.inf)
    raise _stuck()


def _floor(height: float, likelihood: Likelihood) -> float:
    """The least that a step may reach, allowing for rounding."""
    return height - 100 * ROUNDING * (abs(height) + likelihood.size)


def _stuck() -> FitError:
    return FitError("not_converged", "The fit did not converge. Look for extreme values, or use fewer terms.")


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
