"""Each row's influence on a Cox model, and the test of proportional hazards.

Row i moves the coefficients by V U, where U = w integral of (x - m(t)) (dN - risk dH) is its score residual,
m the risk set's mean and H the baseline hazard (Cain and Lange, Biometrics 40, 1984). One event more or
fewer at the row's end changes U by w (x - m). Here Efron's steps within a tie share their average m.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import betaincc, chdtri

from rifl.arrays import Bools, Floats, Ints
from rifl.compiled import compiled
from rifl.models.cox import PartialLikelihood
from rifl.models.influence import Diagnostics, RowInfluence, RowMoves, ScoreTest
from rifl.models.newton import Maximum
from rifl.models.null import NullModel
from rifl.models.residuals import Residuals


class CoxDiagnostics(Diagnostics):
    def __init__(self, model: PartialLikelihood, best: Maximum, *, robust: bool) -> None:
        super().__init__(model.sample, model.order, robust=robust)
        self.model, self.best = model, best

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals(self.model, self.best.coef)

    def sandwich(self) -> Floats:
        return self.residuals.sandwich(self.best.inverse, self.sample.cluster)

    def row_influence(self, loadings: Floats) -> RowInfluence:
        return self._score_residuals(loadings @ self.best.inverse)

    def hazards_test(self, columns: Sequence[int]) -> ScoreTest | None:
        """The score test that these terms' effects drift as b + c g(t), g being one minus Kaplan and Meier's
        curve (Grambsch and Therneau, Biometrika 81, 1994). Other terms' effects are taken to be constant.

        A robust fit takes the score's variance from its clusters' residuals (Lin and Wei, JASA 84, 1989).
        """
        model, best = self.model, self.best
        drift = model.failed_before()
        drift -= drift.mean(where=model.event)
        risk = self.residuals.risk
        _, score, cross = model.with_counts(risk, model.weights * drift)
        information = model.with_counts(risk, model.weights * drift**2).information
        # The efficient score, since a bias-reduced estimate does not set the score to zero.
        drifting = (np.eye(len(score)) / model.column_spread)[list(columns)]
        constant = -drifting @ cross @ best.inverse
        efficient = drifting @ score + constant @ best.score
        whiten = _whitening((drifting @ information + constant @ cross) @ drifting.T, 1e-10 * model.size)
        if self.robust and len(whiten):
            influence = self._score_residuals(whiten @ constant, whiten @ drifting, drift)
            whiten = _whitening(self._sum_of_squares(influence), 1e-10) @ whiten
        if not len(whiten):
            return None
        statistic, df = float(np.square(whiten @ efficient).sum()), len(whiten)
        if self.robust:  # over G clusters it is G times a beta variable, as in Hotelling's test
            units = self.clusters.count
            p = betaincc(df / 2, (units - df) / 2, min(statistic / units, 1))
            statistic = float(chdtri(df, max(p, 1e-300)))
        influence = self._score_residuals(whiten @ constant, whiten @ drifting, drift)
        return ScoreTest(statistic, df, self.greatest(influence).estimates)

    @cached_property
    def null_model(self) -> NullModel:
        """Events fall evenly on patients, since follow-up moves with the effect, then along their rows."""
        model, sample, x = self.model, self.sample, self.model.x
        shares = model.weights.copy()
        if model.offset is not None:
            shares *= np.exp(model.offset - model.offset.max())
        if self.patients.codes is not None and sample.time is not None and sample.entry is not None:
            length = (sample.time - sample.entry)[self.order]
            shares *= length / self.patients.sums(length)[self.patients.codes]
        shares *= model.size / shares.sum()
        strata = model.time // model.span
        sums = np.zeros((strata[-1] + 1, x.shape[1] + 1))
        accumulate(sums, strata, x, shares)
        means = sums[:, :-1] / np.maximum(sums[:, -1:], 1e-300)

        def columns(rows: slice | Ints) -> Floats:
            return (x[rows] - means.take(strata[rows], axis=0)).T

        weights = model.weights if self.robust and sample.weights is not None else None
        rate_influence = self.most_weighted_events / model.size
        return NullModel(model, columns, x.shape[1], shares, weights, self.patients, rate_influence)

    def _sum_of_squares(self, influence: RowInfluence) -> Floats:
        """Over clusters."""
        totals = (batch.sum(influence(batch.rows).actual) for batch in self.clusters.batches())
        return np.asarray(sum(total @ total.T for total in totals))

    @cached_property
    def _means(self) -> Floats:
        """m in each slot, (slots, p). A stratum's opening slot has the mean of those who start in it."""
        sums = self._risk_set_sums()
        sums[:, :-1] /= np.maximum(sums[:, -1:], 1e-300)
        return sums[:, :-1]

    def _risk_set_sums(self) -> Floats:
        """Of risk times (x, 1), by slot."""
        r, x = self.residuals, self.model.x
        sums = np.zeros((len(r.strata), x.shape[1] + 1))
        accumulate(sums, r.last, x, r.risk)
        if len(self.model.entry):
            opening = np.diff(r.strata, prepend=-1) > 0
            accumulate(sums, r.first, x, np.where(opening[r.first], 0.0, -r.risk))
        cumulate(sums[::-1], r.strata[::-1])
        # Efron's steps take a share of the tied deaths out again.
        gone = r.by_slot(r.gone / r.at_risk) / np.maximum(r.by_slot(1 / r.at_risk), 1e-300)
        accumulate(sums, r.last, x, -gone[r.last] * r.risk * self.model.event)
        return sums

    def _score_residuals(
        self, constant: Floats, drifting: Floats | None = None, drift: Floats | None = None
    ) -> RowInfluence:
        """Of the covariates (constant + g(t) drifting) x, for two (k, p) matrices and g by row."""
        model, r = self.model, self.residuals
        g, means, integrals = self._by_slot(constant, drifting, drift)
        spared = r.by_slot(r.hazard * r.gone)
        cumulate(integrals, r.strata)

        def influence(rows: slice | Ints) -> RowMoves:
            x = model.x[rows]
            actual = x @ constant.T
            possible = np.zeros_like(actual) if drifting is None else x @ drifting.T
            by_row = model.weights[rows], r.risk[rows], model.event[rows], r.first[rows], r.last[rows]
            _residuals(actual, possible, *by_row, g, means, spared, integrals)
            return RowMoves(actual.T, possible.T, r.risk[rows] * r.exposure[rows] / model.weights[rows] ** 2)

        return influence

    def _by_slot(
        self, constant: Floats, drifting: Floats | None, drift: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        """g, those covariates' means m, and (m, 1, g) dH."""
        r, slots = self.residuals, len(self.residuals.strata)
        g, means = np.zeros(slots), self._means @ constant.T
        if drifting is not None and drift is not None:
            g[r.tie] = drift[r.dead]
            means += g[:, None] * (self._means @ drifting.T)
        steps = np.column_stack([means, np.ones(slots), g])
        steps *= r.by_slot(r.hazard)[:, None]
        return g, means, steps


def _whitening(variance: Floats, least: float) -> Floats:
    """Rows that turn a vector with this variance into standard normals, less directions with none."""
    values, vectors = np.linalg.eigh(variance)
    known = values > least
    return np.asarray((vectors[:, known] / np.sqrt(values[known])).T)


@compiled
def accumulate(sums: Floats, slots: Ints, x: Floats, weights: Floats) -> None:
    """Add each row's weight times (x, 1) to its slot."""
    n, p = x.shape
    for i in range(n):
        weight = weights[i]
        if weight != 0:
            row, into = x[i], sums[slots[i]]
            for a in range(p):
                into[a] += weight * row[a]
            into[p] += weight


@compiled
def cumulate(table: Floats, strata: Ints) -> None:
    """Cumulative sums of the rows in place, afresh in each stratum."""
    for i in range(1, len(table)):
        if strata[i] == strata[i - 1]:
            for a in range(table.shape[1]):
                table[i, a] += table[i - 1, a]


@compiled
def _residuals(
    constant: Floats,
    drifting: Floats,
    weights: Floats,
    risk: Floats,
    event: Bools,
    first: Ints,
    last: Ints,
    g: Floats,
    means: Floats,
    spared: Floats,
    integrals: Floats,
) -> None:
    """Overwrite `constant`, (rows, k), with score residuals, and `drifting` with the score of one event.

    By slot, `integrals` are those of (m, 1, g) dH so far, and `spared` is the dH that a tied death escapes.
    """
    rows, k = constant.shape
    for i in range(rows):
        start, end, mean = integrals[first[i]], integrals[last[i]], means[last[i]]
        exposure, drifted, now = end[k] - start[k], end[k + 1] - start[k + 1], g[last[i]]
        weight, own = weights[i], risk[i]
        observed = event[i] * (weight + own * spared[last[i]])
        u, v = constant[i], drifting[i]
        for a in range(k):
            departure = u[a] + now * v[a] - mean[a]
            u[a] = observed * departure - own * (u[a] * exposure + v[a] * drifted - end[a] + start[a])
            v[a] = weight * departure
