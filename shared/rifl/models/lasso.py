"""The cross-validated lasso, linear and logistic, with a free intercept and standardised columns.

For x (n, p), it minimises deviance / 2n + penalty * sum |b_j| SD(x_j) (Tibshirani, JRSS B 58, 1996), by
proximal Newton steps along a path of penalties (Friedman, Hastie and Tibshirani, J Stat Softw 33, 2010).

scikit-learn's coordinate descent solves each penalised least-squares problem, on the few columns that
could be active. The folds descend the path together, so one matrix product checks all their optimality
conditions, and the descent stops once the held-out deviance has clearly turned upward.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from rifl.arrays import Floats
from rifl.errors import FitError

FOLDS = 10
PATH_RATIO = 0.85  # between successive penalties
PATIENCE = 3  # penalties tried past the best
NEWTON_STEPS = 60
PATH_TOLERANCE, FINAL_TOLERANCE = 2e-2, 1e-5  # on the optimality conditions, as shares of the penalty


@dataclass(frozen=True)
class Lasso:
    """Coefficients on the scale of the data."""

    intercept: float
    slopes: Floats
    logistic: bool

    def predict(self, x: Floats) -> Floats:
        return _mean(self.intercept + x @ self.slopes, self.logistic)


def fit_lasso(x: Floats, y: Floats, *, logistic: bool = False, penalty: float | None = None) -> Lasso:
    """Minimise half the mean deviance plus `penalty` times the sum of |slope| x column SD.

    The default penalty minimises the deviance cross-validated over folds of row number modulo ten.
    """
    if np.ptp(y) == 0:
        raise FitError("too_few_events", "The outcome never varies. Check its column and its coding.")
    centre = x.mean(axis=0)
    columns = np.subtract(x, centre, order="F").T  # (p, n), so that a column is contiguous
    scale = np.sqrt(np.einsum("ji,ji->j", columns, columns) / len(y))
    scale[np.ptp(x, axis=0) == 0] = np.inf
    columns /= scale[:, None]

    penalties = _penalties(columns, y)
    if penalty is None:
        penalty = _cross_validate(columns, y, logistic, penalties)
    fit = _Fits(columns, y, logistic, np.ones((1, len(y))))
    for larger in penalties[penalties > penalty][::2]:
        fit.solve(larger, PATH_TOLERANCE)
    fit.solve(penalty, FINAL_TOLERANCE)
    slopes = fit.slopes[0] / scale
    return Lasso(float(fit.intercepts[0] - centre @ slopes), slopes, logistic)


def _penalties(columns: Floats, y: Floats) -> Floats:
    p, n = columns.shape
    largest = max(np.abs(columns @ (y - y.mean())).max() / n, 1e-8 * y.std())
    steps = np.log(1e-2 if n < p else 1e-4) / np.log(PATH_RATIO)
    return np.asarray(largest * PATH_RATIO ** np.arange(steps))


def _cross_validate(columns: Floats, y: Floats, logistic: bool, penalties: Floats) -> float:
    held_out = np.arange(len(y)) % FOLDS == np.arange(FOLDS)[:, None]
    if any(np.ptp(y[~rows]) == 0 for rows in held_out):
        raise FitError("too_few_events", "The outcome varies in too few rows to cross-validate a lasso.")
    fits = _Fits(columns, y, logistic, 1.0 - held_out)
    losses: list[float] = []
    for penalty in penalties:
        fits.solve(penalty, PATH_TOLERANCE)
        losses.append(_loss(fits.predictors.T[held_out.T], y, logistic).sum())
        if len(losses) - np.argmin(losses) > PATIENCE:
            break
    return float(penalties[np.argmin(losses)])


class _Fits:
    """Several lassos on the same columns, each over its own rows, warm-started from penalty to penalty."""

    def __init__(self, columns: Floats, y: Floats, logistic: bool, rows: Floats) -> None:
        self.columns, self.y, self.logistic = columns, y, logistic
        self.shares = rows / rows.sum(axis=1, keepdims=True)  # (fits, n)
        self.intercepts = logit(self.shares @ y) if logistic else self.shares @ y
        self.slopes = np.zeros((len(rows), len(columns)))
        self.predictors = np.outer(self.intercepts, np.ones(len(y)))
        self._differentiate()

    def solve(self, penalty: float, tolerance: float) -> None:
        from sklearn import config_context
        from sklearn.exceptions import ConvergenceWarning

        with warnings.catch_warnings(), config_context(skip_parameter_validation=True):
            warnings.simplefilter("ignore", ConvergenceWarning)  # convergence is judged here, below
            for step in range(NEWTON_STEPS):
                excess = np.abs(self.scores - penalty * np.sign(self.slopes)) - penalty * (self.slopes == 0)
                excess = np.maximum(excess.max(axis=1), np.abs(self.residuals.sum(axis=1)))
                unsolved = np.flatnonzero(~(excess <= tolerance * penalty))
                if not unsolved.size:
                    return
                for fit in unsolved.tolist():
                    self._newton_step(fit, penalty, max(tolerance * 0.1 ** (step + 3), 1e-15))
                self._differentiate()
        raise FitError("not_converged", "The lasso did not converge. Look for nearly identical covariates.")

    def _differentiate(self) -> None:
        self.means = _mean(self.predictors, self.logistic)
        self.residuals = self.shares * (self.y - self.means)
        self.scores = self.residuals @ self.columns.T

    def _newton_step(self, fit: int, penalty: float, gap: float) -> None:
        from sklearn.linear_model import enet_path

        shares, means, predictor = self.shares[fit], self.means[fit], self.predictors[fit]
        working = np.flatnonzero((self.slopes[fit] != 0) | (np.abs(self.scores[fit]) > 0.9 * penalty))
        weights = shares * np.maximum(means * (1 - means), 1e-6) if self.logistic else shares
        x, before = self.columns[working], self.slopes[fit, working]
        centre, shift = x @ weights / weights.sum(), self.residuals[fit].sum() / weights.sum()
        x -= centre[:, None]
        after = before
        if working.size:
            root = np.sqrt(weights)
            design = (x * root).T
            response = design @ before + (self.residuals[fit] - shift * weights) / np.where(root, root, 1)
            after = enet_path(
                design,
                response,
                l1_ratio=1.0,
                alphas=[penalty / len(shares)],
                precompute=design.T @ design,
                Xy=design.T @ response,
                coef_init=before.copy(),
                check_input=False,
                tol=gap,
            )[1][:, 0]
        change = after - before
        move = shift + change @ x

        def objective(length: float) -> float:
            loss = shares @ _loss(predictor + length * move, self.y, self.logistic)
            return float(loss + penalty * np.abs(before + length * change).sum())

        length = 1.0
        if self.logistic and np.abs(move).max() > 0.5:  # a shorter step cannot overshoot
            start = objective(0.0)
            while objective(length) > start:
                length /= 2
        self.slopes[fit, working] = before + length * change
        self.intercepts[fit] += length * (shift - centre @ change)
        predictor += length * move


def _mean(predictor: Floats, logistic: bool) -> Floats:
    return expit(predictor) if logistic else predictor


def _loss(predictor: Floats, y: Floats, logistic: bool) -> Floats:
    return np.logaddexp(0, predictor) - y * predictor if logistic else (y - predictor) ** 2 / 2
