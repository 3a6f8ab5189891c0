"""The sites' checked summaries (t_l, V_l), and from them their estimates (b_l, s_l) of one target.

linear target a't    b_l = a't_l              s_l^2 = a'V_l a
squared norm         b_l = |t_l|^2 - tr V_l   s_l^2 >= 4 theta'V_l theta + 2 tr V_l^2
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rifl.arrays import Bools, Floats, Ints
from rifl.errors import InputError
from rifl.inference import checks
from rifl.inference.inputs import Estimand, Evidence, LinearEstimand, SquaredNormEstimand
from rifl.results.targets import Kind

# A weight is cut back where weight x variance is this many times the median site's. Otherwise one site
# that is far less precise than its weight implies would make the interval as long as it liked.
_WEIGHT_EXCESS = 25.0


@dataclass(frozen=True)
class TargetEstimates:
    """The n contributors' estimates of one target."""

    name: str
    kind: Kind
    columns: tuple[int, ...]
    """The terms on which the target rests."""
    rows: Ints
    """Where the contributors stand in `SiteSummaries`."""
    values: Floats
    own_variances: Floats
    weights: Floats
    shared: Floats | None
    """(n, n), added to diag(own_variances)."""
    inverse_variance: bool
    """Whether `weights` are 1 / s_l^2 of independent sites, which the guaranteed interval may flatten."""

    @cached_property
    def variances(self) -> Floats:
        return self.own_variances if self.shared is None else self.own_variances + self.shared.diagonal()

    @cached_property
    def pair_z(self) -> Floats:
        """(n, n) differences over their standard errors."""
        variances = np.add.outer(self.own_variances, self.own_variances)
        if self.shared is not None:
            common = self.shared.diagonal()
            variances += np.maximum(np.add.outer(common, common) - 2 * self.shared, 0)
        return np.asarray(np.subtract.outer(self.values, self.values) / np.sqrt(variances))

    def ends(self, lower: float, upper: float) -> dict[str, float]:
        """An interval's ends, within the values that the target can take."""
        if self.kind == "squared_norm":
            # Estimates below zero must not shrink the interval to a point.
            lower, upper = max(lower, 0.0), max(upper, 1 / math.sqrt((1 / self.variances).sum()))
        return {"lower": lower, "upper": upper}

    def pool(self, weights: Floats) -> tuple[Floats, Floats]:
        """For (..., n) weights, with a = w / sum(w): the mean a'b and its error sqrt(a'(diag(s^2) + C) a)."""
        shares = weights / weights.sum(axis=-1, keepdims=True)
        variance = shares**2 @ self.own_variances
        if self.shared is not None:
            variance += np.maximum((shares @ self.shared * shares).sum(axis=-1), 0)
        return shares @ self.values, np.sqrt(variance)


class SiteSummaries:
    """Sites are sorted by what they reported, so that no result depends on the order of arrival.

    A term that a site did not give has estimate 0 and variance 1 here, and is masked by `available`.
    """

    def __init__(self, evidence: Evidence) -> None:
        checks.check_layout(evidence)
        count, terms = evidence.estimates.shape
        everything = np.ones((count, terms), bool)
        available = everything if evidence.available is None else evidence.available
        ineligible = ~everything if evidence.ineligible is None else evidence.ineligible & ~available
        given = available[:, :, None] & available[:, None, :]
        estimates = np.where(available, evidence.estimates, 0.0)
        covariances = np.where(given, evidence.covariances, np.eye(terms))
        checks.check_summaries(evidence.sites, estimates, covariances)
        sizes = np.full(count, np.nan) if evidence.sizes is None else evidence.sizes.astype(float)
        checks.check_positive(evidence.sites, "size", np.where(np.isnan(sizes), 1, sizes))
        answered = available.any(axis=1)

        variances = np.diagonal(covariances, axis1=1, axis2=2)
        order = np.lexsort((np.array(evidence.sites), sizes, *estimates.T, *variances.T))

        def between(matrix: Floats) -> Floats:
            matrix = np.where(np.outer(answered, answered), matrix, 0.0)
            checks.check_between_sites(evidence.sites, matrix)
            return matrix[np.ix_(order, order)]

        self.roster = np.argsort(order)
        """The row of each site, in the order given."""
        self.sites = [evidence.sites[site] for site in order]
        self.terms = list(evidence.terms)
        self.available: Bools = available[order]
        self.ineligible: Bools = ineligible[order]
        self.estimates: Floats = estimates[order]
        self.covariances: Floats = ((covariances + covariances.transpose(0, 2, 1)) / 2)[order]
        self.variances: Floats = variances[order]
        self.sizes: Floats = sizes[order]
        self._given_weights, self._order = evidence.weights, order
        self.calibrated: Bools = np.broadcast_to(evidence.calibrated, count)[order]
        self.shared = None if evidence.shared is None else between(evidence.shared)
        self.distances = evidence.distances and (
            between(evidence.distances[0]),
            between(evidence.distances[1]),
        )

    def columns(self, terms: Sequence[str], where: str) -> tuple[int, ...]:
        for term in terms:
            if term not in self.terms:
                raise InputError(
                    f"{where} names the unknown term {term!r}; use one of: {', '.join(self.terms)}."
                )
        return tuple(sorted({self.terms.index(term) for term in terms}))

    def covariances_of(self, columns: tuple[int, ...]) -> Floats:
        return self.covariances[:, columns][:, :, columns]

    def outside_count(self, columns: tuple[int, ...]) -> Bools:
        """The sites that are ineligible for a target on these terms."""
        return np.asarray(self.ineligible[:, columns].any(axis=1))

    def estimate(self, target: Estimand) -> TargetEstimates:
        kind: Kind
        if isinstance(target, SquaredNormEstimand):
            kind, terms = "squared_norm", self.terms if target.terms is None else target.terms
        else:
            kind = "coefficient" if isinstance(target, str) else "combination"
            target = LinearEstimand(target, {target: 1.0}) if isinstance(target, str) else target
            terms = [term for term, weight in target.weights.items() if weight != 0]
        columns = self.columns(terms, f"The target {target.name!r}")
        if not columns:
            raise InputError(f"The target {target.name!r} rests on no term; give it one.")
        rows = np.flatnonzero(self.available[:, columns].all(axis=1))
        estimates = self.estimates[:, columns][rows]
        covariances = self.covariances_of(columns)[rows]
        given = self._weights(target.name, rows)
        if isinstance(target, SquaredNormEstimand):
            weights = _cut_back(given, 1 / np.trace(covariances, axis1=1, axis2=2))
            eligible = int((~self.outside_count(columns)).sum())
            partners = np.sort(weights)[: max(eligible // 2 - (eligible - len(rows)), 0)].sum()
            values, variances = _squared_norms(estimates, covariances, weights / (weights + partners))
        else:
            loading = np.array([target.weights[self.terms[column]] for column in columns], float)
            if not (np.abs(np.log10(np.abs(loading))) <= 15).all():
                raise InputError(f"The target {target.name!r} needs weights of a size from 1e-15 to 1e15.")
            values, variances = estimates @ loading, covariances @ loading @ loading
            weights = _cut_back(given, 1 / variances)
        shared = None
        if self.shared is not None:
            if isinstance(target, SquaredNormEstimand):
                raise InputError("A squared norm needs sites that are independent; choose another target.")
            shared = self.shared[np.ix_(rows, rows)] * loading[0] ** 2
        inverse_variance = given is None and shared is None and kind != "squared_norm"
        return TargetEstimates(
            target.name, kind, columns, rows, values, variances, weights, shared, inverse_variance
        )

    def _weights(self, target: str, rows: Ints) -> Floats | None:
        given = self._given_weights
        weights = given.get(target) if isinstance(given, Mapping) else given
        if weights is None or not len(rows):
            return None
        weights = weights[self._order[rows]].astype(float)
        checks.check_positive([self.sites[row] for row in rows], "weight", weights)
        return weights


def _cut_back(weights: Floats | None, precisions: Floats) -> Floats:
    if weights is None:
        return precisions
    return np.asarray(np.minimum(weights, _WEIGHT_EXCESS * np.median(weights / precisions) * precisions))


def _squared_norms(estimates: Floats, covariances: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Unbiased estimates |t|^2 - tr V, and a variance that errs high.

    The true variance is 4 theta'V theta + 2 tr V^2. A site's own t, put for theta, understates it just
    when the estimate falls short. So the median t is used where that gives more, and is moved away from
    zero by a pool's error. `shares` is the most that each site can weigh in a bare majority.
    """
    if not len(estimates):
        return np.empty(0), np.empty(0)
    typical, squares = np.median(estimates, axis=0), (covariances**2).sum(axis=(1, 2))
    own = np.einsum("li,lij,lj->l", estimates, covariances, estimates)
    slopes = np.sqrt(np.maximum(own, covariances @ typical @ typical)) + np.sqrt(shares * squares)
    return (estimates**2).sum(axis=1) - np.trace(covariances, axis1=1, axis2=2), 4 * slopes**2 + 2 * squares
