"""What each assumption buys: one target's interval under a fixed list of them, and under the study's own."""

from bisect import bisect_left
from dataclasses import replace
from typing import get_args

import numpy as np

from rifl.inference import comparators, majority
from rifl.inference.guaranteed import PlausibleSets
from rifl.inference.inputs import MajorityRule
from rifl.inference.sites import SiteSummaries, TargetEstimates
from rifl.results.targets import CurvePoint, Interval, Middle, Rung, RungName, SmallestMajority

RULES: dict[RungName, MajorityRule] = {
    "most_sites": MajorityRule(),
    "most_patients": MajorityRule(patients=0.5),
    "80%_of_patients": MajorityRule(patients=0.8),
    "all_agree": MajorityRule(share=1.0),
}
FIXED: tuple[RungName, ...] = tuple(name for name in get_args(RungName) if name != "stated")
_PERCENTS = range(50, 101, 5)  # of the patients, for the tipping point
# Sites count as small when their pool has this many times the variance that as many average sites would give.
_SMALL = 2.0


class Ladder:
    """The guaranteed interval of one target under any majority. Each is worked out once."""

    def __init__(
        self,
        summaries: SiteSummaries,
        estimates: TargetEstimates,
        plausible: PlausibleSets,
        stated: MajorityRule,
    ) -> None:
        self._summaries, self._estimates, self._plausible = summaries, estimates, plausible
        self._stated = stated
        self._eligible = ~summaries.outside_count(estimates.columns)
        self._sizes = majority.patients_by_site(summaries, stated)
        self._found: dict[tuple[int | None, float | None, float | None], Rung] = {}

    def under(self, rule: MajorityRule) -> Rung:
        key = rule.sites, rule.share, rule.patients
        if key not in self._found:
            self._found[key] = self._guaranteed(replace(rule, sizes=self._stated.sizes))
        return self._found[key]

    def _guaranteed(self, rule: MajorityRule) -> Rung:
        by_sites = rule.patients is None
        if not by_sites and np.isnan(self._sizes[self._eligible]).any():
            return Rung(name="stated", reason="sizes_unknown")
        counts, required = majority.count(self._summaries, self._estimates, rule)
        if required is None:
            return Rung(name="stated", agreeing=counts.assumed, reason="majority_missing")
        hull = self._plausible.nested_hull(required.sites) if by_sites else self._plausible.hull(required)
        if hull is None:
            return Rung(name="stated", agreeing=counts.assumed, reason="contradicted")
        return Rung(
            name="stated",
            agreeing=counts.assumed,
            interval=Interval(**self._estimates.ends(hull.lower, hull.upper)),
            exact=hull.exact,
            rests_on=required.set_sizes()[0],
        )

    def curve(self) -> tuple[CurvePoint, ...]:
        eligible, count = int(self._eligible.sum()), len(self._estimates.rows)
        missing = eligible - count
        return tuple(
            CurvePoint(agreeing=size + missing, may_differ=count - size, **self._estimates.ends(*hull[:2]))
            for size in range(max(majority.bare(eligible) - missing, 1), count + 1)
            if (hull := self._plausible.nested_hull(size))
        )

    def rungs(self, middle: Middle, alpha: float) -> tuple[Rung, ...]:
        estimates, own = self._estimates, self.under(self._stated)
        rungs = {name: self.under(rule).model_copy(update={"name": name}) for name, rule in RULES.items()}
        rungs["no_agreement"] = Rung(
            name="no_agreement",
            interval=Interval(lower=middle.lower, upper=middle.upper),
            estimate=middle.estimate,
            rests_on=middle.rests_on,
        )
        mean, confidence, prediction = comparators.hartung_knapp(estimates, alpha)
        interval = Interval(**estimates.ends(*confidence))
        rungs["random_effects"] = Rung(
            name="random_effects",
            interval=interval,
            estimate=max(mean, interval.lower),
            prediction=Interval(**estimates.ends(*prediction)),
            rests_on=len(estimates.rows),
        )
        if pooled := rungs["all_agree"].interval:
            estimate = min(max(float(estimates.pool(estimates.weights)[0]), pooled.lower), pooled.upper)
            rungs["all_agree"] = rungs["all_agree"].model_copy(update={"estimate": estimate})
        return _marked([rungs[name] for name in FIXED], own, self._stated)

    def tipping_share(self) -> float | None:
        """The greatest share of the patients that may be at sites that differ, with zero still excluded."""

        def at(percent: int) -> Rung:
            return self.under(RULES["all_agree"] if percent == 100 else MajorityRule(patients=percent / 100))

        def rules_out_zero(percent: int) -> bool:
            found = at(percent)
            return found.reason == "contradicted" if found.interval is None else 0.0 not in found.interval

        if at(50).reason == "sizes_unknown":
            return None
        # The ladder's own shares come first: they cost nothing, and the answer must not contradict them.
        high = next((percent for percent in (50, 80, 100) if rules_out_zero(percent)), None)
        if high is None:
            return None
        between = [percent for percent in _PERCENTS if percent <= high and (percent > 80) == (high > 80)]
        least = between[bisect_left(between, True, hi=len(between) - 1, key=rules_out_zero)]
        return (100 - least) / 100 if at(least).interval else None

    def smallest_majority(self, size: int) -> SmallestMajority | None:
        """The `size` smallest contributors, if they are a plausible majority and make the interval long."""
        estimates = self._estimates
        sizes = self._sizes[estimates.rows]
        if np.isnan(sizes).any():
            return None
        smallest = np.argsort(sizes, kind="stable")[:size]
        precisions = 1 / estimates.variances
        small = all(_SMALL * amounts[smallest].mean() <= amounts.mean() for amounts in (sizes, precisions))
        if not (small and self._plausible.passes(smallest)):
            return None
        return SmallestMajority(sites=size, patient_share=float(sizes[smallest].sum() / sizes.sum()))


def without_intervals(own: Rung, stated: MajorityRule, eligible: int) -> tuple[Rung, ...]:
    """The ladder of a target with too few contributors for any of it."""
    counted = {"most_sites": majority.bare(eligible), "all_agree": eligible}
    return _marked(
        [Rung(name=name, agreeing=counted.get(name), reason=own.reason) for name in FIXED], own, stated
    )


def _marked(fixed: list[Rung], own: Rung, stated: MajorityRule) -> tuple[Rung, ...]:
    """Mark the study's assumption. If it is none of the fixed ones, it follows "most_sites"."""
    for place, rung in enumerate(fixed):
        if rung.name in RULES and (RULES[rung.name].patients, rung.agreeing) == (
            stated.patients,
            own.agreeing,
        ):
            return (*fixed[:place], rung.model_copy(update={"assumed": True}), *fixed[place + 1 :])
    return (*fixed[:2], own.model_copy(update={"assumed": True}), *fixed[2:])
