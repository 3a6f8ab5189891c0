"""Cox's partial likelihood (JRSS B 34, 1972), with strata, case weights and (entry, time] rows.

With x (n, p) and risks r = w exp(x'b + offset), each event adds w log(r / R), where R sums r over the rows of
its stratum that are then at risk. At the j-th of d tied events, from zero, Efron's method (JASA 72, 1977)
takes j/d of their risk out of R, and Breslow's none.
"""

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.errors import FitError
from rifl.models.blocks import blocks, centre_of
from rifl.models.newton import Derivatives
from rifl.models.risk_sets import sweep
from rifl.models.sample import Sample

TIED = float(np.sqrt(np.finfo(float).eps))  # as in R's coxph


def time_ranks(times: Floats) -> Ints:
    """Ranks from 1. Neighbours within `TIED`, absolutely or against the mean time, share one."""
    distinct, position = np.unique(times, return_inverse=True)
    apart = np.diff(distinct) > TIED * max(1.0, np.abs(distinct).mean())
    return np.asarray(np.concatenate(([1], 1 + np.cumsum(apart)))[position])


class PartialLikelihood:
    """Rows sorted by stratum and time, events first. Each stratum has its own `span` of one clock."""

    def __init__(self, sample: Sample, *, efron: bool) -> None:
        n, p = sample.x.shape
        if sample.time is None or (sample.entry is None and sample.time.min() < 0):
            raise FitError("invalid_time", "This model needs follow-up times, and none may be negative.")
        if not sample.y.any():
            raise FitError("too_few_events", "There are no events. Check the outcome's event value.")
        ranks = time_ranks(sample.time if sample.entry is None else np.append(sample.time, sample.entry))
        self.span = int(ranks.max()) + 1
        if sample.strata is not None:
            ranks += np.resize(sample.strata, len(ranks)) * self.span
        order = np.argsort(2 * ranks[:n] + (sample.y == 0))
        self.time, self.entry = ranks[order], ranks[n:] if sample.entry is None else ranks[n:][order]
        del ranks
        if len(self.entry) and (self.entry >= self.time).any():
            raise FitError("invalid_time", "A row ends no later than it starts. Check the entry times.")
        self.by_entry = np.argsort(self.entry)
        self.efron, self.event = efron, (sample.y > 0)[order]
        self.weights = np.ones(n) if sample.weights is None else sample.weights[order]
        self.offset = None if sample.offset is None else sample.offset[order]
        self.sample, self.order = sample, order
        # A Fine-Gray model keeps some rows at risk after their time; see `sweep`.
        self.competing: Ints = np.empty(0, np.int64)
        self.uncensored: Floats = np.empty(0)
        self._x: Floats | None
        self._x, self.column_spread = self._sorted_columns()
        self.start, self.size = np.zeros(p), float(self.weights.sum(where=self.event))

    @property
    def x(self) -> Floats:
        if self._x is None:
            self._x = self._sorted_columns()[0]
        return self._x

    def lend_x(self) -> Floats:
        """`x`, to be overwritten. It is made afresh if it is needed again."""
        x, self._x = self.x, None
        return x

    def _sorted_columns(self) -> tuple[Floats, Floats]:
        """The centred covariates in this order of rows, and their root mean squares."""
        n, p = self.sample.x.shape
        centre, x, squares = centre_of(self.sample.x), np.empty((n, p)), np.zeros(p)
        position = np.empty_like(self.order)
        position[self.order] = np.arange(n)
        for rows in blocks(n):
            centred = np.subtract(self.sample.x[rows], centre, order="C")
            x[position[rows]] = centred
            squares += np.einsum("ij,ij->j", centred, centred)
        spread = np.sqrt(squares / n)
        return x, np.where(spread > 0, spread, 1.0)

    def spread(self, information: Floats) -> Floats:
        return self.column_spread  # a column that is constant within strata has only rounding for information

    def risk(self, coef: Floats) -> Floats:
        risk = self.x @ coef
        if self.offset is not None:
            risk += self.offset
        risk -= risk.max()
        np.exp(risk, out=risk)
        risk *= self.weights
        return np.asarray(risk)

    def _sweep(self, risk: Floats, counts: Floats, inverse: Floats) -> tuple[float, Floats, Floats, Floats]:
        clock = (self.time, self.entry, self.by_entry, self.span, self.competing, self.uncensored)
        return sweep(self.x, risk, self.event, counts, *clock, self.efron, inverse)

    def at(self, coef: Floats) -> Derivatives:
        return self.with_counts(self.risk(coef), self.weights)

    def with_counts(self, risk: Floats, counts: Floats) -> Derivatives:
        """The point at these risks when each row's event counts so many times."""
        return Derivatives(*self._sweep(risk, counts, np.empty((0, 0)))[:3])

    def penalty_gradient(self, coef: Floats, inverse: Floats) -> Floats:
        return self._sweep(self.risk(coef), self.weights, inverse)[3]

    def failed_before(self) -> Floats:
        """One minus the Kaplan-Meier curve of all strata, just before each row's time."""
        time = self.time % self.span
        change = np.bincount(time, minlength=self.span) - np.bincount(
            self.entry % self.span, minlength=self.span
        )
        at_risk = np.cumsum(change[::-1])[::-1]
        survival = np.cumprod(1 - np.bincount(time[self.event], minlength=self.span) / np.maximum(at_risk, 1))
        return np.asarray(1 - survival[time - 1])
