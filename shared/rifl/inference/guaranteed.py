"""The guaranteed interval: the hull of the pooled intervals of all plausible majorities.

    interval = hull over plausible S, |S| >= h, of  (sum_S w_l b_l +- z sqrt(sum_S w_l^2 s_l^2)) / sum_S w_l

A set S is plausible if it passes Cochran's Q on the target, a Wald test on the terms that the majority
shares, and a Wald test for each of its pairs. These share the level alpha / 10, and z has the rest, as in
Berger and Boos (1994), JASA 89(427). docs/methods.md proves the coverage. The hull is exact where the
search ends within its budget, and an outer bound elsewhere.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from rifl.arrays import Bools, Floats, Ints
from rifl.inference.cliques import in_some_clique
from rifl.inference.majority import RequiredMajority
from rifl.inference.relaxation import RelaxedConstraints, is_feasible, relax, tabulate
from rifl.inference.search import SetConstraints, SiteColumns, search
from rifl.inference.sites import TargetEstimates
from rifl.inference.wald import MOST_PRECISE, NO_WALD_SUMS, VectorTests, chi_square_limits
from rifl.method import FLATTER_WEIGHTS, JOINT_PAIRS_SHARE, MANY_SITES, PAIRS_SHARE, VECTOR_SHARE

_SCREENING = 0.1  # of alpha, shared among the tests of a set
_FEW_SETS = 50_000  # up to 18 sites
_FULL_WORK = 4e8  # for one end and size, when sets are few
_TRIAL_WORK = 1e8  # over the number of sites: the same when they are many
_NO_SITES = np.zeros(0, bool)


class AlphaSplit(NamedTuple):
    target: float
    vector: float
    pairs: float
    pool: float


def split_alpha(alpha: float, sites: int, vector: bool, pairs: bool, inverse_variance: bool) -> AlphaSplit:
    """How alpha is spent. A test that does not apply leaves its share to Q on the target.

    Among many sites one stray hides in Q, and the search seldom reaches the vector test, so pairs get more.
    With inverse-variance weights the test on the target is the sharper joint one, and keeps more for itself.
    """
    screening, many = _SCREENING * alpha, _ramp(sites, *MANY_SITES)
    on_vector = screening * _between(many, *VECTOR_SHARE) if vector else 0.0
    on_pairs = (
        screening * min(_between(many, *PAIRS_SHARE), JOINT_PAIRS_SHARE if inverse_variance else 1)
        if pairs
        else 0.0
    )
    return AlphaSplit(screening - on_vector - on_pairs, on_vector, on_pairs, alpha - screening)


def weight_power(left_out: int) -> float:
    """Default weights are the precisions to this power, in a set that leaves out so many sites.

    With many sets to choose from, a few large sites that are off carry an inverse-variance pool with them.
    """
    return 1 - _ramp(left_out, *FLATTER_WEIGHTS) / 2


def _ramp(count: int, start: int, end: int) -> float:
    return min(max(count - start, 0) / (end - start), 1)


def _between(share: float, first: float, last: float) -> float:
    return first + share * (last - first)


class Endpoint(NamedTuple):
    """An upper end, or a lower end with its sign changed."""

    value: float = -math.inf
    exact: bool = True


class Hull(NamedTuple):
    lower: float
    upper: float
    exact: bool


class PlausibleSets:
    """The plausible sets for one target. Inside, the unit is the median standard error."""

    def __init__(
        self, estimates: TargetEstimates, tests: VectorTests | None, calibrated: Bools, alpha: float
    ) -> None:
        self.count = count = len(estimates.rows)
        self._rows = estimates.rows
        self._origin = float(np.sort(estimates.values)[[(count - 1) // 2, count // 2]].mean())
        self._unit = math.sqrt(np.sort(estimates.own_variances)[count // 2])
        self._values = (estimates.values - self._origin) / self._unit
        own = estimates.own_variances / self._unit**2
        self._variances = np.maximum(own, 1 / MOST_PRECISE)
        weights = estimates.weights / np.sort(estimates.weights)[count // 2]
        self._weights = np.minimum(weights, MOST_PRECISE)
        self._inverse_variance = estimates.inverse_variance
        self._covariance = np.zeros((0, 0))
        self._overlap: Floats | None = None
        self._precisions = 1 / self._variances
        if estimates.shared is not None:
            self._allow_for(estimates.shared / self._unit**2)

        variances = 1 / self._precisions
        self._pair_q = np.subtract.outer(self._values, self._values) ** 2 / np.add.outer(variances, variances)
        self._most_pair_q = self._pair_q.max()
        # The far tail in which pairs are tested is trusted only where the vector test is.
        trusted = np.outer(calibrated, calibrated)
        self._pair_p = np.where(trusted, 2 * ndtr(-np.abs(estimates.pair_z)), 1.0)
        self._vectors = NO_WALD_SUMS
        self.levels = split_alpha(
            alpha, count, tests is not None, bool(calibrated.sum() > 1), self._inverse_variance
        )
        if tests is not None:
            on_vector = tests.pair_p[np.ix_(self._rows, self._rows)]
            self._pair_p = np.where(np.isnan(on_vector), self._pair_p, on_vector)
            self._vectors = tests.at_level(self.levels.vector)
        self._q_limits = chi_square_limits(self.levels.target, count)
        self.z = -float(ndtri(self.levels.pool / 2))
        self._nested = [
            (Endpoint(), Endpoint())
        ]  # the ends over no set, sets of n, sets of n - 1 or more, ...

    def _allow_for(self, shared: Floats) -> None:
        """Sets are judged on their true covariance. Bounds need sums over sites, erring on the safe side."""
        self._covariance = np.diag(self._variances) + shared
        # Q sees contrasts only, and on those `shared` is at most `excess` times the sites' own variances.
        means = shared @ self._precisions / self._precisions.sum()
        contrasts = shared - np.add.outer(means, means) + means @ self._precisions / self._precisions.sum()
        excess = np.linalg.eigvalsh(contrasts * np.sqrt(np.outer(self._precisions, self._precisions)))[-1]
        self._precisions = self._precisions / (1 + max(excess, 0))
        # overlap[l, k - 1]: the most that site l can share with a set of k sites.
        self._overlap = np.cumsum(np.sort(np.maximum(shared * self._weights, 0))[:, ::-1], axis=1)

    def nested_hull(self, fewest: int) -> Hull | None:
        """The hull of the plausible sets of `fewest` or more sites."""
        for size in range(self.count - len(self._nested) + 1, fewest - 1, -1):
            required = RequiredMajority.of_sites(size, self.count)
            self._nested.append(self._extend(self._nested[-1], required, [size]))
        return self._hull(self._nested[self.count - fewest + 1])

    def hull(self, required: RequiredMajority) -> Hull | None:
        """The hull of the plausible sets that hold the majority with no site to spare."""
        return self._hull(self._extend((Endpoint(), Endpoint()), required, required.set_sizes()))

    def compatible(self, size: int) -> Bools:
        """(n, n): the pairs that may be together in a set of this size."""
        passing = self._pair_p >= self.levels.pairs / max(math.comb(size, 2), 1)
        # A set's Q is at least that of any pair in it.
        limit = self._q_limits[size - 1 + self._flattened(size)]
        return np.asarray(passing if self._most_pair_q <= limit else passing & (self._pair_q <= limit))

    def passes(self, members: Ints) -> bool:
        required = RequiredMajority.of_sites(len(members), self.count)
        sites = self._sites(required, len(members))
        found = np.zeros(self.count, bool)
        self._search(sites, required, [len(members)], members, -math.inf, math.inf, found)
        return bool(found.any())

    def possible_members(self, required: RequiredMajority) -> Bools:
        """False for the sites that are proved to be in no plausible set that just holds the majority."""
        sizes = required.set_sizes()
        sites = self._sites(required, sizes[-1])
        candidates = self._candidates(sites, sizes)
        possible, few = np.zeros(self.count, bool), _few(len(candidates), sizes)
        for site in candidates[np.argsort(-np.abs(self._values[candidates]), kind="stable")]:
            if possible[site]:
                continue
            others = candidates[candidates != site]
            others = others[np.argsort(-self._pair_p[site, others], kind="stable")]
            order = np.append(site, others)
            work = (_FULL_WORK if few else _TRIAL_WORK / self.count) / self.count
            if self._search(sites, required, sizes, order, -math.inf, work, possible)[1] < 0:
                possible[site] = self._relax(sites, required, sizes, others, -math.inf, site) > -math.inf
        return possible

    def _hull(self, ends: tuple[Endpoint, Endpoint]) -> Hull | None:
        upper, lower = ends
        # Outer bounds that cross prove, as infinite ones do, that no set is left.
        if upper.value < -lower.value:
            return None
        origin, unit = self._origin, self._unit
        return Hull(origin - unit * lower.value, origin + unit * upper.value, upper.exact and lower.exact)

    def _extend(
        self, ends: tuple[Endpoint, Endpoint], required: RequiredMajority, sizes: Sequence[int]
    ) -> tuple[Endpoint, Endpoint]:
        sites = self._sites(required, sizes[-1])
        candidates = self._candidates(sites, sizes)
        if len(candidates) < sizes[0] or required.masses[candidates].sum() < required.mass:
            return ends
        upper = self._raise(ends[0], sites, required, sizes, candidates)
        if upper.value == -math.inf:
            return ends
        lower = self._raise(ends[1], sites._replace(values=-sites.values), required, sizes, candidates)
        if lower.value == -math.inf:
            return ends
        return self._widen(upper, lower, sizes[-1]) if sites.joint else (upper, lower)

    def _widen(self, upper: Endpoint, lower: Endpoint, size: int) -> tuple[Endpoint, Endpoint]:
        """A set that barely passes the joint test keeps a sliver. That is poor fit, not precision."""
        length = upper.value + lower.value
        shortest = 2 * self.z / math.sqrt(np.sort(self._precisions)[-size:].sum())
        margin = (shortest - length) / 2 if 0 <= length < shortest else 0.0
        return Endpoint(upper.value + margin, upper.exact), Endpoint(lower.value + margin, lower.exact)

    def _raise(
        self,
        end: Endpoint,
        sites: SiteColumns,
        required: RequiredMajority,
        sizes: Sequence[int],
        candidates: Ints,
    ) -> Endpoint:
        """Raise an upper end until it holds every plausible set of these sizes."""
        few = _few(len(candidates), sizes)
        bound = math.inf if few else self._relax(sites, required, sizes, candidates, end.value)
        if bound <= end.value:
            return end
        guess = bound if bound < math.inf else max(end.value, 0.0)
        order = candidates[np.argsort((sites.weights * (guess - sites.values))[candidates], kind="stable")]
        work = _FULL_WORK if few else _TRIAL_WORK / self.count
        best, work = self._search(sites, required, sizes, order, end.value, work)
        if work >= 0:
            return Endpoint(best) if best > end.value else end
        if few:
            bound = self._relax(sites, required, sizes, candidates, best)
        return Endpoint(bound, False) if bound > end.value else end

    def _flattened(self, size: int) -> bool:
        """Flatter weights move the pool away from the mean about which Q is taken, so Q is taken jointly."""
        return self._inverse_variance and weight_power(self.count - size) < 1

    def _sites(self, required: RequiredMajority, largest: int) -> SiteColumns:
        flattened = self._flattened(largest)
        weights = self._weights ** weight_power(self.count - largest) if flattened else self._weights
        weighted_variances = weights**2 * self._variances
        if self._overlap is not None:
            weighted_variances += weights * self._overlap[:, largest - 1]
        columns = self._values, self._precisions, weights, weighted_variances, required.masses
        return SiteColumns(*columns, self.compatible(largest), self._covariance, self._rows, flattened)

    def _candidates(self, sites: SiteColumns, sizes: Sequence[int]) -> Ints:
        return np.flatnonzero(in_some_clique(sites.compatible, sizes[0]))

    def _search(
        self,
        sites: SiteColumns,
        required: RequiredMajority,
        sizes: Sequence[int],
        order: Ints,
        floor: float,
        work: float,
        found: Bools | None = None,
    ) -> tuple[float, float]:
        """With `found`, it only looks for one set that holds `order[0]`, and marks its sites there."""
        rule = SetConstraints((sizes[0], sizes[-1]), required.sites, required.mass, self._q_limits, self.z)
        anchored = found is not None
        return search(
            sites, self._vectors, rule, order, floor, anchored, work, _NO_SITES if found is None else found
        )

    def _relax(
        self,
        sites: SiteColumns,
        required: RequiredMajority,
        sizes: Sequence[int],
        among: Ints,
        floor: float,
        anchor: int | None = None,
    ) -> float:
        """An outer bound from Q on the target alone. With an anchor, it only tells if a set may exist."""
        limits = self._q_limits[sizes[0] - 1 + sites.joint : sizes[-1] + sites.joint]
        # A set's mean is within reach of each member, or that member alone would pass the limit on Q.
        held = among if anchor is None else np.append(among, anchor)
        reach, rank = np.sqrt(limits[-1] / sites.precisions), sizes[0] - 1
        low = np.sort((sites.values - reach)[held])[rank]
        high = -np.sort(-(sites.values + reach)[held])[rank]
        among = among[(sites.values + reach >= low)[among] & (sites.values - reach <= high)[among]]
        # Where sets differ in size, a line above the limits takes their place.
        allowance = (limits[-1] - limits[0]) / max(len(limits) - 1, 1)
        limit = (limits - allowance * np.asarray(sizes)).max()
        masses = np.sort(required.masses)
        least = max(required.mass, masses[: sizes[0]].sum())
        most = min(masses[-sizes[-1] :].sum(), max(least + masses[-1], masses[-required.sites :].sum()))
        problem = RelaxedConstraints(least, most, limit, allowance, self.z, sites.joint)
        if anchor is not None:
            mass, value, precision = required.masses[anchor], sites.values[anchor], sites.precisions[anchor]
            if least <= mass:
                return math.inf
            problem = RelaxedConstraints(
                least - mass, most - mass, limit + allowance, allowance, self.z, False, value, precision
            )
        if low > high or required.masses[among].sum() < problem.least_mass:
            return floor
        table = tabulate(*(column[among] for column in sites[:5]))
        if anchor is not None and is_feasible(table, problem, (low + high) / 2):
            return math.inf
        return relax(table, problem, low, high, floor)


def _few(candidates: int, sizes: Sequence[int]) -> bool:
    return all(math.comb(candidates, size) <= _FEW_SETS for size in sizes)
