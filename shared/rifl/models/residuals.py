"""Each row's share of a Cox model's score, for the sandwich and for the bias that Firth's penalty leaves.

Row i has the score residual U = w integral of (x - m(t)) (dN - risk dH), (p,), where m is the risk set's mean
and H the baseline hazard. The sandwich is V (sum UU') V, with each cluster's U summed first (Lin and Wei,
JASA 84, 1989).
"""

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.compiled import compiled
from rifl.models.cox import PartialLikelihood


class Residuals:
    """Sums between rows and events at one fit. They go column by column, so that `x` is never copied."""

    def __init__(self, model: PartialLikelihood, coef: Floats) -> None:
        self.model, self.risk, self.dead = model, model.risk(coef), np.flatnonzero(model.event)
        # One slot opens each stratum, and one follows for each of its event times.
        opening = model.time // model.span * model.span
        slots = np.union1d(_distinct(opening), _distinct(model.time[self.dead]))
        self.strata, self.tie = slots // model.span, np.searchsorted(slots, model.time[self.dead])
        # A row is at risk in the slots after `first`, up to and including `last`.
        self.first = np.searchsorted(slots, model.entry if len(model.entry) else opening, "right") - 1
        self.last = np.searchsorted(slots, model.time, "right") - 1
        self.deaths = np.bincount(self.tie)[self.tie]
        step = np.arange(len(self.dead)) - np.searchsorted(self.tie, self.tie)
        self.gone = model.efron * step / self.deaths  # the share of tied deaths that has left
        self.at_risk = self._over_risk_set(self.risk)
        self.hazard = self._over_ties(model.weights[self.dead]) / self.at_risk
        self.exposure = self._over_follow_up(self.hazard)

    def sandwich(self, inverse: Floats, cluster: Ints | None) -> Floats:
        """Lin and Wei's variance. The residuals overwrite the model's `x`, to spare a second copy."""
        x, weights = self.model.lend_x(), self.model.weights[self.dead]
        cluster = None if cluster is None else cluster[self.model.order]
        for column in x.T:
            mean = self._mean(column)
            residual = -self._expected(column, mean)
            residual[self.dead] += weights * (column[self.dead] - self._over_ties(mean))
            column[:] = residual if cluster is None else np.bincount(cluster, residual, len(column))
        return np.asarray(inverse @ (x.T @ x) @ inverse)

    def depletion_bias(self, root: Floats, patient: Ints | None) -> Floats:
        """The first-order bias from the covariance of score and information, which Firth's penalty ignores.

        An early event at high risk raises the score and takes information from later risk sets. The bias is V
        times the sum over patients of q * integral of (x - mean) E dE, where E is the patient's cumulative
        hazard and q is (x - mean)' V (x - mean) at the patient's average departure from the risk sets' means.
        """
        x, risk, events = self.model.x, self.risk, self.risk * self.exposure
        patient = np.arange(len(x)) if patient is None else patient[self.model.order]
        squares = np.zeros(patient.max() + 1)
        for direction in root.T:
            column = x @ direction
            squares += np.bincount(patient, self._expected(column, self._mean(column))) ** 2
        q = (squares / np.maximum(np.bincount(patient, events), 1e-12) ** 2)[patient]

        # On a row, E is `entered` plus risk times the baseline hazard so far.
        baseline = self._so_far(self.hazard)
        entered = _before(patient, events) - risk * baseline[self.first]
        so_far = (baseline[self.tie - 1] + baseline[self.tie]) / 2
        on_rows = np.zeros(len(x))
        for by_row, by_event in ((q * risk * entered, self.hazard), (q * risk**2, self.hazard * so_far)):
            on_rows += by_row * self._over_follow_up(by_event)
            on_rows -= risk * self._over_follow_up(by_event * self._over_risk_set(by_row) / self.at_risk)
        # Like any fitted residuals, these are too small when there are few events for each term.
        return np.asarray(root @ (on_rows @ x @ root) * (1 + root.shape[1] / len(self.dead)))

    def by_slot(self, by_event: Floats) -> Floats:
        return np.asarray(np.bincount(self.tie, by_event, len(self.strata)), float)

    def _mean(self, column: Floats) -> Floats:
        return self._over_risk_set(self.risk * column) / self.at_risk

    def _expected(self, column: Floats, mean: Floats) -> Floats:
        """For each row, its departures from the risk sets' means, times its expected events."""
        return self.risk * (column * self.exposure - self._over_follow_up(self.hazard * mean))

    def _over_risk_set(self, by_row: Floats) -> Floats:
        size = len(self.strata)
        change = np.bincount(self.last, by_row, size) - np.bincount(self.first, by_row, size)
        total = _running(change[::-1].astype(float), self.strata[::-1].copy())[::-1]
        return np.asarray(total[self.tie] - self.gone * np.bincount(self.tie, by_row[self.dead])[self.tie])

    def _over_follow_up(self, by_event: Floats) -> Floats:
        so_far = self._so_far(by_event)
        total = so_far[self.last] - so_far[self.first]
        total[self.dead] -= np.bincount(self.tie, by_event * self.gone)[self.tie]
        return total

    def _so_far(self, by_event: Floats) -> Floats:
        return _running(self.by_slot(by_event), self.strata)

    def _over_ties(self, by_event: Floats) -> Floats:
        return np.asarray(np.bincount(self.tie, by_event)[self.tie] / self.deaths)


def _distinct(rising: Ints) -> Ints:
    return np.asarray(rising[np.append(True, rising[1:] != rising[:-1])])


def _before(patient: Ints, values: Floats) -> Floats:
    """For each row, the sum over that patient's earlier rows."""
    order, before = np.argsort(patient, kind="stable"), -values
    before[order] += _running(values[order], patient[order])
    return before


@compiled
def _running(values: Floats, groups: Ints) -> Floats:
    """Cumulative sums in place, afresh in each group, so that one group's rounding cannot swamp the next."""
    for i in range(1, len(values)):
        if groups[i] == groups[i - 1]:
            values[i] += values[i - 1]
    return values
