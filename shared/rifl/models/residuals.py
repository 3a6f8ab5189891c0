"""Each row's share of a Cox model's score, for the sandwich and for the bias that Firth's penalty leaves."""

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.models.cox import Cox


class Residuals:
    """Sums between rows and events at one fit. They go column by column, so that `x` is never copied."""

    def __init__(self, model: Cox, coef: Floats) -> None:
        self.model, self.risk, self.dead = model, model.risk(coef), np.flatnonzero(model.event)
        times, self.tie, self.deaths = np.unique(
            model.time[self.dead], return_inverse=True, return_counts=True
        )
        entry = model.entry if len(model.entry) else model.time // model.span * model.span
        # A row is at risk at the event times numbered first, ..., last - 1.
        self.first, self.last = (
            np.searchsorted(times, entry, "right"),
            np.searchsorted(times, model.time, "right"),
        )
        step = np.arange(len(self.dead)) - (np.cumsum(self.deaths) - self.deaths)[self.tie]
        self.gone = model.efron * step / self.deaths[self.tie]  # the share of tied deaths that has left
        self.at_risk = self._over_risk_set(self.risk)
        self.hazard = self._over_ties(model.weights[self.dead]) / self.at_risk
        self.exposure = self._over_follow_up(self.hazard)

    def sandwich(self, inverse: Floats, cluster: Ints | None) -> Floats:
        """Lin and Wei's variance. It is the last use of the model's `x`, which the residuals overwrite."""
        x, weights = self.model.x, self.model.weights[self.dead]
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
        baseline = np.append(0, np.cumsum(np.bincount(self.tie, self.hazard)))
        entered = _before(patient, events) - risk * baseline[self.first]
        so_far = (baseline[self.tie] + baseline[self.tie + 1]) / 2
        on_rows = np.zeros(len(x))
        for by_row, by_event in ((q * risk * entered, self.hazard), (q * risk**2, self.hazard * so_far)):
            on_rows += by_row * self._over_follow_up(by_event)
            on_rows -= risk * self._over_follow_up(by_event * self._over_risk_set(by_row) / self.at_risk)
        # Like any fitted residuals, these are too small when there are few events for each term.
        return np.asarray(root @ (on_rows @ x @ root) * (1 + root.shape[1] / len(self.dead)))

    def _mean(self, column: Floats) -> Floats:
        return self._over_risk_set(self.risk * column) / self.at_risk

    def _expected(self, column: Floats, mean: Floats) -> Floats:
        """For each row, its departures from the risk sets' means, times its expected events."""
        return self.risk * (column * self.exposure - self._over_follow_up(self.hazard * mean))

    def _over_risk_set(self, by_row: Floats) -> Floats:
        size = len(self.deaths) + 1
        change = np.bincount(self.last, by_row, size) - np.bincount(self.first, by_row, size)
        tied = np.bincount(self.tie, by_row[self.dead])
        return np.asarray(np.cumsum(change[:0:-1])[::-1][self.tie] - self.gone * tied[self.tie])

    def _over_follow_up(self, by_event: Floats) -> Floats:
        running = np.zeros(len(self.deaths) + 1)
        np.cumsum(np.bincount(self.tie, by_event), out=running[1:])
        total = running[self.last] - running[self.first]
        total[self.dead] -= np.bincount(self.tie, by_event * self.gone)[self.tie]
        return total

    def _over_ties(self, by_event: Floats) -> Floats:
        return np.asarray((np.bincount(self.tie, by_event) / self.deaths)[self.tie])


def _before(patient: Ints, values: Floats) -> Floats:
    """For each row, the sum over that patient's earlier rows."""
    order = np.argsort(patient, kind="stable")
    running, sorted_patients = np.cumsum(values[order]) - values[order], patient[order]
    before = np.empty_like(values)
    before[order] = running - running[np.searchsorted(sorted_patients, sorted_patients)]
    return before
