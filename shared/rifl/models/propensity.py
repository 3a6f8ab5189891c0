"""Balancing weights from a logistic propensity score (Li, Morgan and Zaslavsky, JASA 113, 2018).

With e the chance of treatment, a treated row weighs h / e and an untreated one h / (1 - e), where h is
e (1 - e) for the overlap population, 1 for all patients (ATE) and e for the treated (ATT).

The weights are estimated, so row i moves a weighted estimate in two ways: by its own u_i = d estimate /
d log w_i, and through the score's coefficients, by (sum_j u_j s_j z_j') V z_i (a_i - e_i). Here s_j is the
slope of log w_j in the logit, z the covariates, V the inverse information and a the treatment. The squares of
the total add up to the sandwich of the stacked equations (Lunceford and Davidian, Stat Med 23, 2004).
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.errors import FitError
from rifl.method import SELECTION_Z, UNMATCHED_WEIGHT
from rifl.models.blocks import blocks
from rifl.models.families.logistic import BinomialLikelihood
from rifl.models.glm_diagnostics import MOST_LEVERAGE
from rifl.models.sample import Sample

Weighting = Literal["overlap", "ate", "att"]

_POWERS = {"overlap": (1, 1), "ate": (0, 0), "att": (1, 0)}  # of e and of 1 - e, in h
FARTHEST_LOGIT = 30  # a separated row keeps a weight above zero


def tilt(scores: Floats, rest: Floats, weighting: Weighting) -> Floats:
    """h, from e and 1 - e."""
    up, down = _POWERS[weighting]
    return scores**up * rest**down


class Shortfall(NamedTuple):
    ratio: float  # of the variance that the scores lead one to expect, to that of the weights in hand
    shares: Floats  # each row's, of the former


class PropensityScores:
    """Fitted by maximum likelihood, under which overlap weights balance every column's mean exactly."""

    def __init__(self, x: Floats, treated: Bools, weighting: Weighting, base: Floats | None = None) -> None:
        """`x` is (n, p). `base` are the study's own weights, which these multiply."""
        self.treated, self.bounded = treated, weighting == "overlap"
        self.base = np.ones(len(x)) if base is None else base / base.mean()
        sample = Sample(x, treated.astype(float), weights=None if base is None else self.base)
        self._model = BinomialLikelihood(sample)
        with np.errstate(all="ignore"):
            best = self._model.maximise(False)
        if not best.root.size:
            raise arms_apart()
        self._inverse = best.inverse
        logits = np.concatenate([best.coef @ self._model.columns(rows) for rows in blocks(len(x))])
        self.logits = logits.clip(-FARTHEST_LOGIT, FARTHEST_LOGIT)
        self.scores, rest = 1 / (1 + np.exp(-self.logits)), 1 / (1 + np.exp(self.logits))
        up, down = _POWERS[weighting]
        self.tilt = tilt(self.scores, rest, weighting)
        self.weights = self.base * self.tilt / np.where(treated, self.scores, rest)
        self._slopes = (up - treated) * rest - (down - ~treated) * self.scores
        self._residuals = self.base * (treated - self.scores)
        distances = self._model.fitted_rows(best).distances
        self.leverage = np.minimum(self.base * self.scores * rest * distances, MOST_LEVERAGE)

    @cached_property
    def expected_squares(self) -> Floats:
        """What each row would add to the weights' variance, on average over the treatments it might have had.

        Where overlap is poor, most samples lack the rare patients who would weigh most. The sandwich is then
        too small and the estimate biased, alike at every site. Those rows are seen here, in the other arm.
        """
        total = np.zeros(len(self.tilt))
        for chance in (self.scores, 1 - self.scores):
            weights = self.tilt / chance
            heavy = np.flatnonzero(weights > UNMATCHED_WEIGHT)
            # k patients whom nobody matches bias a mean by k / n, however small their scores are.
            heavy = heavy[np.argsort(-weights[heavy])]
            weights[heavy] = np.minimum(weights[heavy], UNMATCHED_WEIGHT * np.arange(1, len(heavy) + 1))
            total += weights
        return np.asarray(total * self.tilt * (self.base / (self.base @ self.tilt)) ** 2)

    def shortfall(self, moves: Floats | None = None) -> Shortfall:
        """Of the weights alone; or given the length of each row's move, of an estimate.

        Outcomes may vary most just where an arm is scarce. The other arm's rows show that too.
        """
        arm = self.treated.astype(np.intp)
        shares, spreads = self.weights / np.bincount(arm, self.weights)[arm], np.ones(len(arm))
        if moves is not None:
            squares = np.square(moves / shares)
            usual = np.bincount(arm, shares * squares)[arm]
            np.divide(squares, usual, out=spreads, where=usual > 0)
        expected = spreads * self.expected_squares
        return Shortfall(float(expected.sum() / (spreads @ shares**2)), expected / expected.sum())

    def through_logits(self, gradient: Callable[[slice], Floats]) -> Iterator[tuple[slice, Floats]]:
        """In blocks, each row's influence on k numbers, given their derivatives in some rows' logits."""
        every = list(blocks(len(self.scores)))
        directions = self._inverse @ sum(self._model.columns(rows) @ gradient(rows) for rows in every)
        for rows in every:
            yield rows, self._model.columns(rows).T @ directions * self._residuals[rows, None]

    def through_weights(self, moves: Floats) -> Floats:
        """The same, (n, k), from their derivatives in each row's log weight."""
        parts = self.through_logits(lambda rows: moves[rows] * self._slopes[rows, None])
        return np.vstack([part for _, part in parts])


def arms_apart() -> FitError:
    return FitError(
        "arms_apart",
        "The covariates give nearly every patient's treatment. Look for one that follows from the treatment.",
    )


def select_confounders(x: Floats, treated: Bools, outcome: Floats, strictness: float = 1) -> Bools:
    """The columns that a lasso finds to predict the treatment, or the outcome, (n,).

    A lasso's own scores are shrunken, and leave confounding behind. A refit on both selections leaves only
    what is weak in both (Belloni, Chernozhukov and Hansen, Rev Econ Stud 81, 2014).
    """
    from rifl.models.lasso import fit_lasso

    n, p = x.shape
    chosen, penalty = np.zeros(p, np.bool_), strictness * SELECTION_Z * np.sqrt(2 * np.log(p + 1) / n)
    for y, logistic in ((treated.astype(float), True), (outcome, False)):
        if np.ptp(y):
            chosen |= fit_lasso(x, y, logistic=logistic, penalty=penalty * y.std()).slopes != 0
    return chosen
