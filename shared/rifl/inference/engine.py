"""The entry point: evidence in, one result for each target out."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from rifl import limits
from rifl.arrays import Floats, Ints
from rifl.errors import InputError
from rifl.inference import checks, comparators, headline, ladder, majority
from rifl.inference.diagnostics import OutlierDiagnostics, capped_at_half
from rifl.inference.guaranteed import PlausibleSets
from rifl.inference.inputs import Assumption, Estimand, Evidence, Outputs
from rifl.inference.middle import middle
from rifl.inference.resampling import Resampling, resample
from rifl.inference.sites import SiteSummaries, TargetEstimates
from rifl.inference.votes import PairwiseTests, distance_z
from rifl.inference.wald import VectorTests, vector_tests
from rifl.results.targets import Group, Interval, Middle, Pairs, Resampled, Rung, Standing, Target

# In pairs x targets: past these, a result leaves out the pairs' statistics, and then their votes too.
_MOST_STATISTICS = 700_000
_MOST_VOTES = 4_000_000


def infer(
    evidence: Evidence,
    targets: Sequence[Estimand] | None,
    assumption: Assumption,
    seed: int,
    outputs: Outputs | None = None,
) -> tuple[Target, ...]:
    """Infer each target, by default every term."""
    summaries, outputs = SiteSummaries(evidence), outputs or Outputs()
    targets = summaries.terms if targets is None else targets
    checks.check_names("target", [t if isinstance(t, str) else t.name for t in targets], limits.TARGETS)
    checks.check_options(assumption, len(summaries.sites), outputs.resamples, seed)
    common = _Common(summaries, assumption, len(targets), seed, outputs)
    estimates = [summaries.estimate(target) for target in targets]
    return tuple(_TargetInference(common, target).result() for target in estimates)


class _Common:
    """What all the targets have in common."""

    def __init__(
        self, summaries: SiteSummaries, assumption: Assumption, targets: int, seed: int, outputs: Outputs
    ):
        self.summaries, self.majority, self.seed, self.outputs = summaries, assumption.majority, seed, outputs
        self.alpha = assumption.alpha / (targets if assumption.simultaneous else 1)
        self.pair_count = targets * len(summaries.sites) * (len(summaries.sites) - 1) // 2
        agree_on = assumption.agree_on
        if isinstance(agree_on, str) and agree_on not in ("model", "target"):
            raise InputError(f'agree_on is {agree_on!r}; give "model", "target" or a list of terms.')
        terms = summaries.terms if agree_on == "model" else () if agree_on == "target" else agree_on
        self.shared_columns = summaries.columns(terms, "agree_on")
        self.vector_tests = cache(partial(vector_tests, summaries))

    @cached_property
    def distance_z(self) -> Floats:
        return distance_z(self.summaries, tuple(range(len(self.summaries.terms))))


class _TargetInference:
    """One target."""

    def __init__(self, common: _Common, estimates: TargetEstimates) -> None:
        self.common, self.summaries, self.estimates = common, common.summaries, estimates
        self.counts, self.required = majority.count(self.summaries, estimates, common.majority)
        self.names = [self.summaries.sites[row] for row in estimates.rows]
        # Sharing one term says no more than sharing a multiple of it.
        linear = estimates.kind != "squared_norm"
        alone = linear and len(estimates.columns) == 1 and common.shared_columns == estimates.columns
        self.columns = () if alone else common.shared_columns
        self.fields: dict[str, Any] = {}  # of the target
        self.by_site: dict[str, Sequence[Any]] = {}  # of the standings, with one value for each contributor

    def result(self) -> Target:
        """Each step fills in some of the target's fields, and some of each contributor's."""
        common, estimates = self.common, self.estimates
        if self.counts.contributing < majority.FEWEST_SITES:
            self._pool_the_few()
        else:
            self._analyse()
        return Target(
            name=estimates.name,
            kind=estimates.kind,
            alpha=common.alpha,
            counts=self.counts,
            sites=self._standings(),
            **self.fields,
        )

    def _pool_the_few(self) -> None:
        common, counts = self.common, self.counts
        self.fields["status"] = "too_few_sites"
        if counts.contributing:
            self.fields["pool"] = comparators.fixed_effect(self.estimates, common.alpha)
        if common.outputs.ladder:
            own = Rung(name="stated", agreeing=counts.assumed, reason="too_few_sites")
            self.fields["ladder"] = ladder.without_intervals(
                own, common.majority, counts.roster - counts.ineligible
            )

    def _analyse(self) -> None:
        common, estimates, fields, required = self.common, self.estimates, self.fields, self.required
        tests = common.vector_tests(self.columns) if self.columns else None
        plausible = self._plausible_sets(tests)
        intervals = ladder.Ladder(self.summaries, estimates, plausible, common.majority)
        fields["middle"] = median = middle(estimates, self.counts.missing, common.alpha)
        fields["headline"] = headline.without_majority(median)
        if common.outputs.ladder:
            fields["ladder"] = intervals.rungs(median, common.alpha)
        if required is None:
            fields["status"] = "too_few_sites"
            return

        own = intervals.under(common.majority)
        fields["screened_on"] = (
            tuple(self.summaries.terms[column] for column in tests.columns) if tests else ()
        )
        fields["curve"] = curve = intervals.curve() if common.outputs.curve else ()
        self.by_site["weight"] = (estimates.weights / estimates.weights.sum()).tolist()
        if own.interval is None:
            self._without_majority(plausible, required, screened=tests is not None)
        else:
            self._with_majority(plausible, required, own.interval, median)
            fields["exact"] = own.exact
            fields["tipping_point"] = next((point.may_differ for point in curve if 0.0 not in point), None)
            if common.outputs.ladder:
                fields["tipping_share"] = intervals.tipping_share()
                if common.majority.patients is None:
                    fields["smallest_majority"] = intervals.smallest_majority(required.sites)
        self._other_methods()

    def _plausible_sets(self, tests: VectorTests | None) -> PlausibleSets:
        calibrated = self.summaries.calibrated[self.estimates.rows]
        return PlausibleSets(self.estimates, tests, calibrated, self.common.alpha)

    def _with_majority(
        self,
        plausible: PlausibleSets,
        required: majority.RequiredMajority,
        interval: Interval,
        median: Middle,
    ) -> None:
        estimates = self.estimates
        outliers = OutlierDiagnostics(self.summaries, estimates, self.columns, self.common.alpha)
        pooled = outliers.reweighted(outliers.trimmed(required))
        weights = capped_at_half(estimates.weights * pooled)
        estimate = min(max(float(estimates.pool(weights)[0]), interval.lower), interval.upper)
        p = headline.agreement_p(estimates, weights, outliers.agrees_on_other_terms(pooled))
        self.fields |= {
            "status": "ok",
            "interval": interval,
            "estimate": estimate,
            "pooled_sites": int(pooled.sum()),
            "headline": headline.with_majority(interval, estimate, median, p, len(estimates.rows)),
        }
        if self.common.outputs.diagnostics:
            self.by_site["plausible"] = plausible.possible_members(required).tolist()
            self.by_site["departs_on"] = outliers.departs_on(pooled)

    def _without_majority(
        self, plausible: PlausibleSets, required: majority.RequiredMajority, screened: bool
    ) -> None:
        common, estimates, count = self.common, self.estimates, self.counts.contributing
        self.fields["status"] = "no_majority"
        if not common.outputs.diagnostics:
            return
        alone = None
        if screened:
            unscreened = ladder.Ladder(self.summaries, estimates, self._plausible_sets(None), common.majority)
            alone = unscreened.under(common.majority).interval
        outliers = OutlierDiagnostics(self.summaries, estimates, self.columns, common.alpha)
        on_target = None
        if alone is not None:
            on_target = OutlierDiagnostics(self.summaries, estimates, (), common.alpha).trimmed(required)
        self.fields |= {
            "contradicted": "target" if alone is None else "other_terms",
            "target_alone": alone,
            "groups": tuple(map(self._group, outliers.groups(plausible.compatible(count), plausible.passes))),
            "terms_at_fault": outliers.terms_at_fault(outliers.trimmed(required), on_target),
        }
        self.by_site |= {"plausible": [False] * count, "departs_on": outliers.departs_term_by_term()}

    def _other_methods(self) -> None:
        common, estimates, fields = self.common, self.estimates, self.fields
        if resampling := self._resample():
            fields["resampled"], self.by_site["score"] = (
                self._resampled(resampling),
                resampling.scores.tolist(),
            )
        if common.outputs.comparators:
            fields["comparators"] = comparators.compare(estimates, self._pairwise, common.seed)
            fields["heterogeneity"] = comparators.heterogeneity(estimates.values, estimates.variances)
        if common.outputs.diagnostics:
            fields["pairs"] = self._pairs()

    @cached_property
    def _pairwise(self) -> PairwiseTests:
        """As published: on every term that was released, whatever the majority is assumed to share."""
        summaries, estimates, model_z = self.summaries, self.estimates, None
        if len(summaries.terms) > 1 or estimates.kind == "squared_norm" or summaries.distances is not None:
            model_z = self.common.distance_z[np.ix_(estimates.rows, estimates.rows)]
        return PairwiseTests(estimates.pair_z, model_z, self.common.alpha)

    def _resample(self) -> Resampling | None:
        """As published: among the contributors alone, and by a count of sites."""
        common, contributing = self.common, self.counts.contributing
        if not common.outputs.resamples:
            return None
        size = majority.agreeing(common.majority, contributing, self.counts.roster - contributing)
        return resample(self.estimates, self._pairwise, size, common.outputs.resamples, common.seed)

    @cached_property
    def _places(self) -> list[int | None]:
        """For each site in the order given, its place among the contributors."""
        places = {row: place for place, row in enumerate(self.estimates.rows.tolist())}
        return [places.get(row) for row in self.summaries.roster.tolist()]

    def _in_site_order(self, members: Ints) -> tuple[str, ...]:
        chosen = set(members.tolist())
        return tuple(self.names[place] for place in self._places if place is not None and place in chosen)

    def _resampled(self, resampling: Resampling) -> Resampled:
        scores = resampling.scores.tolist()
        return Resampled(
            **self.estimates.ends(resampling.lower, resampling.upper),
            rho=resampling.rho,
            scores=tuple(None if place is None else scores[place] for place in self._places),
            kept=resampling.kept,
            resamples=self.common.outputs.resamples,
            undecided=resampling.undecided,
        )

    def _standings(self) -> tuple[Standing, ...]:
        errors = np.sqrt(self.estimates.variances)
        fields = {"estimate": self.estimates.values.tolist(), "se": errors.tolist(), **self.by_site}
        ineligible = self.summaries.outside_count(self.estimates.columns)
        return tuple(
            Standing(name=self.summaries.sites[row], status="ineligible" if ineligible[row] else "missing")
            if place is None
            else Standing(
                name=self.names[place], **{field: values[place] for field, values in fields.items()}
            )
            for row, place in zip(self.summaries.roster, self._places, strict=True)
        )

    def _pairs(self) -> Pairs | None:
        if self.common.pair_count > _MOST_VOTES:
            return None
        pairwise, order = self._pairwise, np.array([place for place in self._places if place is not None])
        first, second = (order[index] for index in np.nonzero(~np.tri(len(order), dtype=bool)))

        def listed(statistics: Floats | None) -> tuple[float, ...]:
            if statistics is None or self.common.pair_count > _MOST_STATISTICS:
                return ()
            return tuple(statistics[first, second].round(2).tolist())

        digits = pairwise.votes[np.ix_(order, order)].astype(np.uint8) + ord("0")
        return Pairs(
            sites=tuple(self.names[place] for place in order),
            threshold=pairwise.threshold(pairwise.alpha),
            votes=tuple(row.tobytes().decode() for row in digits),
            clique=self._in_site_order(pairwise.clique),
            target_z=listed(pairwise.target_z),
            model_z=listed(pairwise.model_z),
        )

    def _group(self, members: Ints) -> Group:
        pooled = comparators.pool_among(self.estimates, members)
        lower, upper = comparators.normal_interval(*pooled, self.common.alpha)
        return Group(sites=self._in_site_order(members), estimate=pooled[0], lower=lower, upper=upper)
