"""Newton's method for every likelihood, with Firth's penalty and the limit fit under separation.

Coefficients b, (p,), step by I^-1 U, for the score U and the information I, (p, p); a step is halved until
the objective does not fall. That is the log likelihood or, to reduce bias, that plus log(det I) / 2 (Firth,
Biometrika 80, 1993).
"""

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


class Derivatives(NamedTuple):
    loglik: float
    score: Floats
    information: Floats


class Likelihood(Protocol):
    start: Floats
    size: float  # information that a column of unit spread carries at the start

    def spread(self, information: Floats) -> Floats:
        """The root mean square of each centred column, given the information at the start."""

    def at(self, coef: Floats) -> Derivatives: ...

    def penalty_gradient(self, coef: Floats, inverse: Floats) -> Floats:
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
        current = likelihood.at(start)
        if not np.isfinite(current.loglik):
            raise too_large()
        basis, collinear, spread = independent_directions(likelihood, current.information)
        coef, step, current, root, lost = (_penalised if firth else _plain)(likelihood, start, current, basis)
    score, whiten = current.score - current.information @ step, root.T @ current.information
    return Maximum(coef + step, score, root, whiten, basis.shape[1], collinear, _involved(lost * spread))


def _plain(
    likelihood: Likelihood, coef: Floats, current: Derivatives, basis: Floats
) -> tuple[Floats, Floats, Derivatives, Floats, Floats]:
    """The last iterate, its step, the derivatives, a root of its inverse information, and what diverges.

    A diverging direction is followed until its rows carry no weight, which leaves the limit fit in the rest.
    """
    values, directions = np.ones(basis.shape[1]), basis
    for _ in range(ITERATIONS):
        gradient = current.score @ directions / likelihood.size
        at_limit = np.abs(gradient) < np.where(values < DIVERGED, 10 * DIVERGED, ROUNDING)
        step = np.where(at_limit, 0, gradient / np.maximum(values, ROUNDING))
        if step @ step < CONVERGED**2:
            lost = values < (FADING if (values < DIVERGED).any() else 0)
            root = directions[:, ~lost] / np.sqrt(values[~lost] * likelihood.size)
            return coef, directions @ step, current, root, directions[:, lost]
        floor, before = _floor(current.loglik, likelihood), current.information
        coef, current = next(t for t in _trials(likelihood, coef, directions @ step) if t[1].loglik >= floor)
        if current.information is not before:  # that of least squares never changes
            values, axes = np.linalg.eigh(basis.T @ current.information @ basis / likelihood.size)
            directions = basis @ axes
    raise _stuck()


def _penalised(
    likelihood: Likelihood, coef: Floats, current: Derivatives, basis: Floats
) -> tuple[Floats, Floats, Derivatives, Floats, Floats]:
    """As `_plain`, for the likelihood times the root determinant of its information. Nothing diverges."""
    basis = basis / np.sqrt(likelihood.size)
    step, penalty_gradient = np.zeros((2, basis.shape[1]))
    information, root, objective = np.eye(len(step)), basis, current.loglik
    penalty_hessian = np.zeros_like(information)  # negated, and learnt from the penalty's gradients
    for _ in range(ITERATIONS):
        before, penalty_gradient = penalty_gradient, likelihood.penalty_gradient(coef, root @ root.T) @ basis
        penalty_hessian = _secant_update(penalty_hessian, step, before - penalty_gradient)
        gradient = current.score @ basis + penalty_gradient
        step = np.linalg.solve(information + penalty_hessian, gradient)
        if not step @ gradient > 0:
            penalty_hessian = np.zeros_like(penalty_hessian)
            step = np.linalg.solve(information, gradient)
        if step @ step < CONVERGED**2 * likelihood.size:
            return coef, basis @ step, current, root, basis[:, :0]
        floor, trials = _floor(objective, likelihood), _trials(likelihood, coef, basis @ step)
        while True:
            coef, current = next(trials)
            information = basis.T @ current.information @ basis
            factor = cholesky(information)
            if (
                factor is not None
                and (objective := current.loglik + np.log(factor.diagonal()).sum()) >= floor
            ):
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


def _trials(likelihood: Likelihood, coef: Floats, step: Floats) -> Iterator[tuple[Floats, Derivatives]]:
    """The step, then half of it, and so on. A trial that overflows has no likelihood."""
    for halvings in range(HALVINGS):
        trial = coef + step / 2**halvings
        current = likelihood.at(trial)
        finite = math.isfinite(current.loglik + current.information.trace())
        yield trial, current if finite else current._replace(loglik=-math.inf)
    raise _stuck()


def _floor(objective: float, likelihood: Likelihood) -> float:
    """The least that a step may reach, allowing for rounding."""
    return objective - 100 * ROUNDING * (abs(objective) + likelihood.size)


def _stuck() -> FitError:
    return FitError("not_converged", "The fit did not converge. Look for extreme values, or use fewer terms.")


def _secant_update(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """The symmetric rank-one update, skipped where it would be unstable."""
    residual = change - curvature @ step
    along = residual @ step
    if along**2 <= 1e-6 * (residual @ residual) * (step @ step):
        return curvature
    return np.asarray(curvature + residual[:, None] * residual / along)


def _involved(directions: Floats) -> Bools:
    """Which terms move along any of these directions (columns)."""
    if not directions.size:
        return np.zeros(len(directions), dtype=bool)
    return np.asarray(np.linalg.norm(np.linalg.qr(directions).Q, axis=1) > INVOLVED)
