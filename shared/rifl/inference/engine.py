"""The entry point: evidence in, one result for each target out."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from rifl import limits
from rifl.arrays import Bools, Floats, Ints
from rifl.errors import InputError
from rifl.inference import checks, comparators, majority
from rifl.inference.diagnostics import OutlierDiagnostics, capped_at_half
from rifl.inference.guaranteed import Hull, PlausibleSets
from rifl.inference.inputs import Assumption, Estimand, Evidence, Outputs
from rifl.inference.resampling import Resampling, resample
from rifl.inference.sites import SiteSummaries, TargetEstimates
from rifl.inference.votes import PairwiseTests, distance_z
from rifl.inference.wald import vector_tests
from rifl.results.targets import CurvePoint, Group, Interval, Pairs, Resampled, Standing, Target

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
        self.votes_on_given_distances = summaries.distances is not None and agree_on != "target"
        self.vector_tests = cache(partial(vector_tests, summaries))
        self.distance_z = cache(partial(distance_z, summaries))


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

    def result(self) -> Target:
        common, estimates, required = self.common, self.estimates, self.required
        about = partial(
            Target, name=estimates.name, kind=estimates.kind, alpha=common.alpha, counts=self.counts
        )
        if required is None:
            return about(status="too_few_sites", sites=self._standings({}))

        tests = common.vector_tests(self.columns) if self.columns else None
        plausible = PlausibleSets(estimates, tests, self.summaries.calibrated[estimates.rows], common.alpha)
        hull, curve = self._hull_and_curve(plausible, required)
        outliers = OutlierDiagnostics(self.summaries, estimates, self.columns, common.alpha)
        trimmed = outliers.trimmed(required)
        details: dict[str, Any] = {}  # of the target
        by_site: dict[str, Sequence[Any]] = {"weight": (estimates.weights / estimates.weights.sum()).tolist()}

        if hull is not None:
            reweighted = outliers.reweighted(trimmed)
            details |= self._headline(hull, reweighted)
            if common.outputs.diagnostics:
                by_site["plausible"] = plausible.possible_members(required).tolist()
                by_site["departs_on"] = outliers.departs_on(reweighted)
        elif common.outputs.diagnostics:
            by_site["plausible"] = [False] * len(trimmed)
            groups = outliers.groups(plausible.compatible(len(trimmed)), plausible.passes)
            details["groups"] = tuple(map(self._group, groups))
            details["terms_at_fault"] = outliers.terms_at_fault(trimmed)
        if resampling := self._resample():
            details["resampled"], by_site["score"] = self._resampled(resampling), resampling.scores.tolist()
        if common.outputs.comparators:
            details["comparators"] = comparators.compare(estimates, self._pairwise, common.seed)
            details["heterogeneity"] = comparators.heterogeneity(estimates.values, estimates.variances)
        return about(
            status="no_majority" if hull is None else "ok",
            screened_on=tuple(self.summaries.terms[column] for column in tests.columns) if tests else (),
            curve=curve,
            tipping_point=next((point.may_differ for point in curve if 0.0 not in point), None),
            sites=self._standings(by_site),
            pairs=self._pairs() if common.outputs.diagnostics else None,
            **details,
        )

    def _headline(self, hull: Hull, reweighted: Bools) -> dict[str, Any]:
        interval = Interval(**self._ends(hull.lower, hull.upper))
        pooled = float(self.estimates.pool(capped_at_half(self.estimates.weights * reweighted))[0])
        return {
            "interval": interval,
            "exact": hull.exact,
            "estimate": min(max(pooled, interval.lower), interval.upper),
            "pooled_sites": int(reweighted.sum()),
        }

    def _hull_and_curve(
        self, plausible: PlausibleSets, required: majority.RequiredMajority
    ) -> tuple[Hull | None, tuple[CurvePoint, ...]]:
        missing, eligible = self.counts.missing, self.counts.roster - self.counts.ineligible
        by_sites, wanted = self.common.majority.patients is None, self.common.outputs.curve
        starts = [required.sites] if by_sites else []
        if wanted:
            starts.append(max(majority.bare(eligible) - missing, 1))
        hulls = plausible.nested_hulls(min(starts)) if starts else {}
        curve = tuple(
            CurvePoint(agreeing=size + missing, may_differ=eligible - size - missing, **self._ends(*hull[:2]))
            for size, hull in hulls.items()
            if wanted
        )
        return hulls.get(required.sites) if by_sites else plausible.hull(required), curve

    def _ends(self, lower: float, upper: float) -> dict[str, float]:
        if self.estimates.kind == "squared_norm":
            # Estimates below zero must not shrink the interval to a point.
            error = comparators.pool(self.estimates.values, self.estimates.variances)[1]
            lower, upper = max(lower, 0.0), max(upper, error)
        return {"lower": lower, "upper": upper}

    @cached_property
    def _pairwise(self) -> PairwiseTests:
        model_z = None
        if self.columns or self.common.votes_on_given_distances:
            model_z = self.common.distance_z(self.columns)[np.ix_(self.estimates.rows, self.estimates.rows)]
        return PairwiseTests(self.estimates.pair_z, model_z, self.common.alpha)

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
            **self._ends(resampling.lower, resampling.upper),
            rho=resampling.rho,
            scores=tuple(None if place is None else scores[place] for place in self._places),
            kept=resampling.kept,
            resamples=self.common.outputs.resamples,
            undecided=resampling.undecided,
        )

    def _standings(self, by_site: Mapping[str, Sequence[Any]]) -> tuple[Standing, ...]:
        """`by_site` holds further fields, each with one value for each contributor."""
        errors = np.sqrt(self.estimates.variances)
        fields = {"estimate": self.estimates.values.tolist(), "se": errors.tolist(), **by_site}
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
