"""Who differs, and in what. These describe the data; the guarantee rests on none of them.

The best-fitting majority is a least trimmed squares fit of a common centre c,

    minimise over S and c:  sum over l in S of  mean over terms j of (t_lj - c_j)^2 / V_l,jj,

by the concentration steps of Rousseeuw and Van Driessen (2006), Data Mining and Knowledge Discovery 12.
"""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from scipy.special import chdtrc, ndtri

from rifl.arrays import Bools, Floats, Ints
from rifl.inference.cliques import largest_clique
from rifl.inference.majority import RequiredMajority
from rifl.inference.sites import SiteSummaries, TargetEstimates

_CONCENTRATION_STEPS = 10
_STARTS = np.linspace(0, 1, 9)
_STEPS_BY_TERM = 3
_MOST_GROUPS = 10


class OutlierDiagnostics:
    """The n contributors on the target (column 0) and on the other terms that the majority shares."""

    def __init__(
        self, summaries: SiteSummaries, estimates: TargetEstimates, columns: tuple[int, ...], alpha: float
    ) -> None:
        others = [
            column for column in columns if estimates.kind != "coefficient" or column not in estimates.columns
        ]
        block = np.ix_(estimates.rows, np.array(others, int))
        self._names = [estimates.name, *(summaries.terms[column] for column in others)]
        self._values = np.column_stack([estimates.values, summaries.estimates[block]])
        self._variances = np.column_stack([estimates.own_variances, summaries.variances[block]])
        self._given = np.column_stack([np.ones(len(estimates.rows), bool), summaries.available[block]])
        self._alpha = alpha
        self._threshold = -ndtri(alpha / (2 * self._given.sum()))

    def trimmed(self, required: RequiredMajority) -> Bools:
        """A majority that fits well: from the median, pool the nearest sites until they stay the same."""
        masses = required.masses[:, None] * self._given
        ranks = np.argsort(self._values, axis=0, kind="stable")
        columns = np.arange(ranks.shape[1])
        running = np.cumsum(masses[ranks, columns], axis=0)
        centre = self._values[ranks[(running < running[-1] / 2).sum(axis=0), columns], columns]
        members = np.zeros(len(masses), bool)
        for _ in range(_CONCENTRATION_STEPS):
            nearest = np.argsort(self._mean_squares(centre), kind="stable")
            size = max(
                required.sites, int(np.searchsorted(np.cumsum(required.masses[nearest]), required.mass)) + 1
            )
            if members[nearest[:size]].all():
                break
            members = np.zeros(len(masses), bool)
            members[nearest[:size]] = True
            centre = self._centre(members)[0]
        return members

    def reweighted(self, trimmed: Bools) -> Bools:
        """The trimmed majority, with every site that does not depart from it."""
        return np.asarray(trimmed | (self._departures(trimmed) <= self._threshold).all(axis=1))

    def agrees_on_other_terms(self, members: Bools) -> Bools:
        """The sites that depart from these on nothing but, perhaps, the target."""
        return np.asarray((self._departures(members)[:, 1:] <= self._threshold).all(axis=1))

    def departs_on(self, members: Bools) -> list[tuple[str, ...]]:
        """For each site, the terms on which it differs from these sites, allowing for all the comparisons."""
        return self._named(self._departures(members))

    def departs_term_by_term(self) -> list[tuple[str, ...]]:
        """The same where no majority agrees on everything: each term has a reference of its own.

        That is the term's best-fitting half of the sites, joined by those that do not depart from it.
        Each site is compared with the rest of those.
        """
        trimmed = self._trimmed_by_term()
        reweighted = self._given & (self._from_the_rest(trimmed) <= self._threshold)
        return self._named(self._from_the_rest(np.where(reweighted.sum(axis=0) > 1, reweighted, trimmed)))

    def _trimmed_by_term(self) -> Bools:
        """(n, terms). The steps start at several quantiles, since two camps may be nearly of a size."""
        counts, columns = self._given.sum(axis=0), np.arange(len(self._names))
        ranked = np.sort(np.where(self._given, self._values, np.finfo(float).max), axis=0)
        centres = np.where(counts > 0, ranked[np.outer(_STARTS, counts - 1).round().astype(int), columns], 0)
        last = np.maximum((counts - 1) // 2, 1)  # half the sites, and at least two
        for _ in range(_STEPS_BY_TERM):  # on arrays of (starts, n, terms)
            squares = np.where(self._given, (self._values - centres[:, None]) ** 2 / self._variances, np.inf)
            members = self._given & (squares <= np.sort(squares, axis=1)[:, None, last, columns])
            centres = _means(self._values[:, None], (members / self._variances).transpose(1, 0, 2))
        best = np.where(members, squares, 0).sum(axis=1).argmin(axis=0)
        return np.asarray(members[best, :, columns].T)

    def _from_the_rest(self, members: Bools) -> Floats:
        """(n, terms): each site's distance, in SE, from the pool of the other members."""
        weights = capped_at_half(members / self._variances)
        parts = np.array([weights, weights * self._values, weights**2 * self._variances])
        rest, moment, variance = parts.sum(axis=1, keepdims=True) - parts
        errors = np.sqrt(rest**2 * self._variances + np.maximum(variance, 0))
        gaps = np.abs(rest * self._values - moment)
        return np.asarray(np.divide(gaps, errors, out=np.zeros_like(gaps), where=self._given & (errors > 0)))

    def _named(self, departures: Floats) -> list[tuple[str, ...]]:
        counts = (departures > self._threshold).sum(axis=1).tolist()
        ranks = np.argsort(-departures, axis=1, kind="stable").tolist()
        return [
            tuple(self._names[j] for j in rank[:count]) for rank, count in zip(ranks, counts, strict=True)
        ]

    def terms_at_fault(self, trimmed: Bools, on_target: Bools | None) -> tuple[str, ...]:
        """The terms on which even the best-fitting majority disagrees.

        `on_target` is a majority that agrees on the target, which is at fault only if there is none. Where
        the best-fitting majority agrees on all else, the terms that part `on_target` are given instead.
        """
        ranks, failing = self._heterogeneous(trimmed)
        faults = [column for column in ranks if (failing[column] if column else on_target is None)]
        if not faults and on_target is not None:
            ranks, failing = self._heterogeneous(on_target)
            others = [column for column in ranks if column]
            faults = [column for column in others if failing[column]] or others[:1]
        return tuple(self._names[column] for column in faults)

    def _heterogeneous(self, members: Bools) -> tuple[list[int], Bools]:
        """The columns by Cochran's Q among these sites, worst first, and whether each is significant."""
        given = self._given & members[:, None]
        precisions = given / self._variances
        q = (precisions * (self._values - _means(self._values, precisions)) ** 2).sum(axis=0)
        p = chdtrc(np.maximum(given.sum(axis=0) - 1, 1), q)
        return np.lexsort((-q, p)).tolist(), p < self._alpha / len(p)

    def groups(self, compatible: Bools, passes: Callable[[Ints], bool]) -> list[Ints]:
        """Disjoint sets that would each pass as a majority does, largest first."""
        groups: list[Ints] = []
        left = np.arange(len(compatible))
        for _ in range(_MOST_GROUPS):
            ranked = self._by_fit(left[largest_clique(compatible[np.ix_(left, left)])])
            if len(ranked) < 2:
                break
            size = _longest_start(ranked, passes)
            if size > 1:
                groups.append(ranked[:size])
            left = np.setdiff1d(left, ranked[:size])
        return sorted(groups, key=len, reverse=True)

    def _by_fit(self, sites: Ints) -> Ints:
        """Best first: the worst tenth is set aside in turn, so that two camps come apart."""
        aside: list[int] = []
        while len(sites) > 1:
            members = np.zeros(len(self._values), bool)
            members[sites] = True
            sites = sites[np.argsort(self._mean_squares(self._centre(members)[0])[sites], kind="stable")]
            stay = len(sites) - max(1, len(sites) // 10)
            sites, aside = sites[:stay], [*sites[stay:], *aside]
        return np.array([*sites, *aside])

    def _centre(self, members: Bools) -> tuple[Floats, Floats]:
        """Each term's pool and its variance."""
        weights = capped_at_half((self._given & members[:, None]) / self._variances)
        total = weights.sum(axis=0)
        shares = weights / np.where(total > 0, total, 1)
        variance = np.where(total > 0, (shares**2 * self._variances).sum(axis=0), np.inf)
        return (shares * self._values).sum(axis=0), variance

    def _mean_squares(self, centre: Floats) -> Floats:
        squares = self._given * (self._values - centre) ** 2 / self._variances
        return np.asarray(squares.sum(axis=1) / self._given.sum(axis=1))

    def _departures(self, members: Bools) -> Floats:
        centre, variance = self._centre(members)
        return np.asarray(self._given * np.abs(self._values - centre) / np.sqrt(self._variances + variance))


def capped_at_half(weights: Floats) -> Floats:
    """Down each column, cut the largest weight back to the sum of the others, if there are any."""
    rest = np.sort(weights, axis=0)[:-1].sum(axis=0)
    return np.minimum(weights, np.where(rest > 0, rest, np.inf))


def _longest_start(ranked: Ints, passes: Callable[[Ints], bool]) -> int:
    return 1 + bisect_left(range(2, len(ranked) + 1), True, key=lambda size: not passes(ranked[:size]))


def _means(values: Floats, weights: Floats) -> Floats:
    total = weights.sum(axis=0)
    return np.asarray((weights * values).sum(axis=0) / np.where(total > 0, total, 1))
