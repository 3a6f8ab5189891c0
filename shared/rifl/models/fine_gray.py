"""Fine and Gray's model of the subdistribution hazard (JASA 94, 1999), in time linear in the rows.

It is Cox's partial likelihood with Breslow's ties, where a row that a competing event ends at T stays at risk
at later t with the weight G(t) / G(T). G is the Kaplan-Meier curve of censoring in the row's stratum, just
before that time. The weight factorises, so each risk set is a sum over later rows plus G(t) times a sum over
earlier ones (Kawaguchi, Shen, Suchard and Li, JCGS 30, 2021).

Estimating G adds w integral of q(u) / Y(u) dMc(u) to a row's score residual, (p,). Y is the weight still
followed, Mc the row's censoring martingale, and q(u) the sum, over competing events before u, of their
risk times the integral from u on of (x - m(t)) G(t) / G(T) dH(t).
"""

from functools import cached_property

import numpy as np

from rifl.arrays import Bools, Floats, Ints
from rifl.compiled import compiled
from rifl.errors import FitError
from rifl.models.cox import PartialLikelihood
from rifl.models.cox_diagnostics import CoxDiagnostics, accumulate, cumulate
from rifl.models.influence import RowInfluence, RowMoves
from rifl.models.residuals import Residuals
from rifl.models.sample import Sample


class FineGrayLikelihood(PartialLikelihood):
    def __init__(self, sample: Sample) -> None:
        if sample.entry is not None:
            raise FitError("invalid_time", "A Fine-Gray model cannot take delayed entry. Remove `entry`.")
        super().__init__(sample, efron=False)
        if sample.competing is not None:
            self.competing = np.flatnonzero(sample.competing[self.order])
        self.censored = ~self.event
        self.censored[self.competing] = False
        self.followed, self.uncensored = _censoring(self.time, self.span, self.weights, self.censored)


class FineGrayResiduals(Residuals):
    model: FineGrayLikelihood

    @cached_property
    def uncensored(self) -> Floats:
        """G, by slot."""
        by_slot = np.zeros(len(self.strata))
        by_slot[self.tie] = self.model.uncensored[self.dead]
        return by_slot

    @cached_property
    def carried(self) -> Floats:
        """By row: 1 / G(T) after a competing event, and otherwise zero."""
        carried, rows = np.zeros(len(self.risk)), self.model.competing
        carried[rows] = 1 / self.model.uncensored[rows]
        return carried

    def earlier(self, by_slot: Floats) -> Floats:
        """G times the sum over the stratum's earlier slots, for (slots, k) values, which it overwrites."""
        cumulate(by_slot, self.strata)
        return np.roll(by_slot, 1, axis=0) * self.uncensored[:, None]  # G is zero in an opening slot

    def later(self, by_slot: Floats) -> Floats:
        """The sum of G times such values over the stratum's later slots."""
        later = np.roll(by_slot * self.uncensored[:, None], -1, axis=0)
        cumulate(later[::-1], self.strata[::-1])
        return later

    def _over_risk_set(self, by_row: Floats) -> Floats:
        ended = np.bincount(self.last, by_row * self.carried, len(self.strata)).astype(float)
        return np.asarray(super()._over_risk_set(by_row) + self.earlier(ended[:, None])[self.tie, 0])

    def _over_follow_up(self, by_event: Floats) -> Floats:
        later = self.later(self.by_slot(by_event)[:, None])[:, 0]
        return np.asarray(super()._over_follow_up(by_event) + self.carried * later[self.last])


class FineGrayDiagnostics(CoxDiagnostics):
    model: FineGrayLikelihood

    @cached_property
    def residuals(self) -> FineGrayResiduals:
        return FineGrayResiduals(self.model, self.best.coef)

    def sandwich(self) -> Floats:
        return self._sum_of_squares(self.row_influence(np.eye(len(self.best.coef))))

    def _risk_set_sums(self) -> Floats:
        r, sums = self.residuals, super()._risk_set_sums()
        ended = np.zeros_like(sums)
        accumulate(ended, r.last, self.model.x, r.risk * r.carried)
        sums += r.earlier(ended)
        return sums

    def _score_residuals(
        self, constant: Floats, drifting: Floats | None = None, drift: Floats | None = None
    ) -> RowInfluence:
        model, r = self.model, self.residuals
        while_followed = super()._score_residuals(constant, drifting, drift)
        later = r.later(self._by_slot(constant, drifting, drift)[2])
        added = model.x @ constant.T
        drifted = added[:0] if drifting is None else model.x @ drifting.T
        by_row = model.weights, r.risk * r.carried, model.followed, model.event, model.censored, r.last
        _further_residuals(added, drifted, model.time, model.span, *by_row, later)

        def influence(rows: slice | Ints) -> RowMoves:
            moves = while_followed(rows)
            return moves._replace(actual=moves.actual + added[rows].T)

        return influence


@compiled
def _censoring(time: Ints, span: int, weights: Floats, censored: Bools) -> tuple[Floats, Floats]:
    """Y and G at each of the sorted rows. As in R's crr, a tied event is at risk of censoring."""
    n = len(time)
    followed, uncensored = weights.copy(), np.ones(n)
    for i in range(n - 2, -1, -1):
        if time[i] // span == time[i + 1] // span:
            followed[i] += followed[i + 1]
    lost = 0.0
    for i in range(1, n):
        lost += censored[i - 1] * weights[i - 1]
        if time[i] == time[i - 1]:
            followed[i], uncensored[i] = followed[i - 1], uncensored[i - 1]
            continue
        if time[i] // span == time[i - 1] // span:
            uncensored[i] = uncensored[i - 1] * (1 - lost / followed[i - 1])
        lost = 0.0
    return followed, uncensored


@compiled
def _further_residuals(
    constant: Floats,
    drifting: Floats,
    time: Ints,
    span: int,
    weights: Floats,
    carried: Floats,
    followed: Floats,
    event: Bools,
    censored: Bools,
    last: Ints,
    later: Floats,
) -> None:
    """Overwrite `constant`, (n, k), with what a row's score gains after a competing event, and through G.

    `drifting` is like it, or empty. `carried` is risk / G(T) after a competing event. By slot, `later` has
    the integrals of (m, 1, g) G dH that are still to come.
    """
    n, k = constant.shape
    u, v, q, expected = np.zeros(k), np.zeros(k), np.zeros(k), np.zeros(k)  # u, v: sums of carried rows
    first, total = 0, 0.0
    while first < n:
        if first and time[first] // span != time[first - 1] // span:
            u[:], v[:], expected[:], total = 0.0, 0.0, 0.0, 0.0
        stop, lost = first, 0.0
        while stop < n and time[stop] == time[first]:
            stop, lost = stop + 1, lost + censored[stop] * weights[stop]
        now, after = last[first] - event[first], last[first]  # q takes in the events at this time
        for a in range(k if lost else 0):
            q[a] = (u[a] * later[now, k] + v[a] * later[now, k + 1] - total * later[now, a]) / followed[first]
            expected[a] += q[a] * lost / followed[first]
        for i in range(first, stop):
            total += carried[i]
            for a in range(k):
                own, drifted = constant[i, a], drifting[i, a] if len(drifting) else 0.0
                u[a], v[a] = u[a] + carried[i] * own, v[a] + carried[i] * drifted
                ahead = own * later[after, k] + drifted * later[after, k + 1] - later[after, a]
                constant[i, a] = weights[i] * (censored[i] * q[a] - expected[a]) - carried[i] * ahead
        first = stop
