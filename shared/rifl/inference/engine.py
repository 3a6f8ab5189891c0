"""The entry point: evidence in, one result for each target out."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from rifl import limits
from rifl.arrays import Bools, Floats, Ints
from rifl.errors import InputError
from rifl.inference import checks, comparators, majority
from rifl.inference.consortium import Consortium, Estimates
from rifl.inference.diagnostics import Profiles, unswayed
from rifl.inference.guaranteed import Hull, Plausibility
from rifl.inference.inputs import Assumption, Estimand, Evidence, Extras
from rifl.inference.resampling import Resampling, resample
from rifl.inference.votes import Ballot, distance_z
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
    extras: Extras | None = None,
) -> tuple[Target, ...]:
    """Infer each target, by default every term."""
    consortium, extras = Consortium(evidence), extras or Extras()
    targets = consortium.terms if targets is None else targets
    checks.check_names("target", [t if isinstance(t, str) else t.name for t in targets], limits.TARGETS)
    checks.check_options(assumption, len(consortium.sites), extras.resamples, seed)
    study = _Study(consortium, assumption, len(targets), seed, extras)
    estimates = [consortium.estimate(target) for target in targets]
    return tuple(_Inference(study, target).result() for target in estimates)


class _Study:
    """What all the targets have in common."""

    def __init__(
        self, consortium: Consortium, assumption: Assumption, targets: int, seed: int, extras: Extras
    ):
        self.consortium, self.majority, self.seed, self.extras = consortium, assumption.majority, seed, extras
        self.alpha = assumption.alpha / (targets if assumption.simultaneous else 1)
        self.pair_count = targets * len(consortium.sites) * (len(consortium.sites) - 1) // 2
        agree_on = assumption.agree_on
        if isinstance(agree_on, str) and agree_on not in ("model", "target"):
            raise InputError(f'agree_on is {agree_on!r}; give "model", "target" or a list of terms.')
        terms = consortium.terms if agree_on == "model" else () if agree_on == "target" else agree_on
        self.shared_columns = consortium.columns(terms, "agree_on")
        self.votes_on_given_distances = consortium.distances is not None and agree_on != "target"
        self.vector_tests = cache(partial(vector_tests, consortium))
        self.distance_z = cache(partial(distance_z, consortium))


class _Inference:
    """One target."""

    def __init__(self, study: _Study, estimates: Estimates) -> None:
        self.study, self.consortium, self.estimates = study, study.consortium, estimates
        self.counts, self.quota = majority.count(self.consortium, estimates, study.majority)
        self.names = [self.consortium.sites[row] for row in estimates.rows]
        # Sharing one term says no more than sharing a multiple of it.
        linear = estimates.kind != "squared_norm"
        alone = linear and len(estimates.columns) == 1 and study.shared_columns == estimates.columns
        self.columns = () if alone else study.shared_columns

    def result(self) -> Target:
        study, estimates, quota = self.study, self.estimates, self.quota
        about = partial(
            Target, name=estimates.name, kind=estimates.kind, alpha=study.alpha, counts=self.counts
        )
        if quota is None:
            return about(status="too_few_sites", sites=self._standings({}))

        tests = study.vector_tests(self.columns) if self.columns else None
        plausibility = Plausibility(estimates, tests, self.consortium.calibrated[estimates.rows], study.alpha)
        hull, curve = self._hull_and_curve(plausibility, quota)
        profiles = Profiles(self.consortium, estimates, self.columns, study.alpha)
        core = profiles.core(quota)
        details: dict[str, Any] = {}  # of the target
        by_site: dict[str, Sequence[Any]] = {"weight": (estimates.weights / estimates.weights.sum()).tolist()}

        if hull is not None:
            consensus = profiles.consensus(core)
            details |= self._headline(hull, consensus)
            if study.extras.diagnostics:
                by_site["plausible"] = plausibility.possible_members(quota).tolist()
                by_site["departs_on"] = profiles.departs_on(consensus)
        elif study.extras.diagnostics:
            by_site["plausible"] = [False] * len(core)
            groups = profiles.groups(plausibility.compatible(len(core)), plausibility.passes)
            details["groups"] = tuple(map(self._group, groups))
            details["terms_at_fault"] = profiles.terms_at_fault(core)
        if resampling := self._resample():
            details["resampled"], by_site["score"] = self._resampled(resampling), resampling.scores.tolist()
        if study.extras.comparators:
            details["comparators"] = comparators.compare(estimates, self._ballot, study.seed)
            details["heterogeneity"] = comparators.heterogeneity(estimates.values, estimates.variances)
        return about(
            status="no_majority" if hull is None else "ok",
            screened_on=tuple(self.consortium.terms[column] for column in tests.columns) if tests else (),
            curve=curve,
            tipping_point=next((point.may_differ for point in curve if 0.0 not in point), None),
            sites=self._standings(by_site),
            pairs=self._pairs() if study.extras.diagnostics else None,
            **details,
        )

    def _headline(self, hull: Hull, consensus: Bools) -> dict[str, Any]:
        interval = Interval(**self._ends(hull.lower, hull.upper))
        pooled = float(self.estimates.pool(unswayed(self.estimates.weights * consensus))[0])
        return {
            "interval": interval,
            "exact": hull.exact,
            "estimate": min(max(pooled, interval.lower), interval.upper),
            "pooled_sites": int(consensus.sum()),
        }

    def _hull_and_curve(
        self, plausibility: Plausibility, quota: majority.Quota
    ) -> tuple[Hull | None, tuple[CurvePoint, ...]]:
        missing, eligible = self.counts.missing, self.counts.roster - self.counts.ineligible
        by_sites, wanted = self.study.majority.patients is None, self.study.extras.curve
        starts = [quota.sites] * by_sites + [max(majority.bare(eligible) - missing, 1)] * wanted
        hulls = plausibility.nested_hulls(min(starts)) if starts else {}
        curve = tuple(
            CurvePoint(agreeing=size + missing, may_differ=eligible - size - missing, **self._ends(*hull[:2]))
            for size, hull in hulls.items()
            if wanted
        )
        return hulls.get(quota.sites) if by_sites else plausibility.hull(quota), curve

    def _ends(self, lower: float, upper: float) -> dict[str, float]:
        if self.estimates.kind == "squared_norm":
            # Estimates below zero must not shrink the interval to a point.
            error = comparators.pool(self.estimates.values, self.estimates.variances)[1]
            lower, upper = max(lower, 0.0), max(upper, error)
        return {"lower": lower, "upper": upper}

    @cached_property
    def _ballot(self) -> Ballot:
        model_z = None
        if self.columns or self.study.votes_on_given_distances:
            model_z = self.study.distance_z(self.columns)[np.ix_(self.estimates.rows, self.estimates.rows)]
        return Ballot(self.estimates.pair_z, model_z, self.study.alpha)

    def _resample(self) -> Resampling | None:
        """As published: among the contributors alone, and by a count of sites."""
        study, contributing = self.study, self.counts.contributing
        if not study.extras.resamples:
            return None
        size = majority.agreeing(study.majority, contributing, self.counts.roster - contributing)
        return resample(self.estimates, self._ballot, size, study.extras.resamples, study.seed)

    @cached_property
    def _places(self) -> list[int | None]:
        """For each site in the order given, its place among the contributors."""
        places = {row: place for place, row in enumerate(self.estimates.rows.tolist())}
        return [places.get(row) for row in self.consortium.roster.tolist()]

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
            resamples=self.study.extras.resamples,
            undecided=resampling.undecided,
        )

    def _standings(self, by_site: Mapping[str, Sequence[Any]]) -> tuple[Standing, ...]:
        """`by_site` holds further fields, each with one value for each contributor."""
        errors = np.sqrt(self.estimates.variances)
        fields = {"estimate": self.estimates.values.tolist(), "se": errors.tolist(), **by_site}
        ineligible = self.consortium.outside_count(self.estimates.columns)
        return tuple(
            Standing(name=self.consortium.sites[row], status="ineligible" if ineligible[row] else "missing")
            if place is None
            else Standing(
                name=self.names[place], **{field: values[place] for field, values in fields.items()}
            )
            for row, place in zip(self.consortium.roster, self._places, strict=True)
        )

    def _pairs(self) -> Pairs | None:
        if self.study.pair_count > _MOST_VOTES:
            return None
        ballot, order = self._ballot, np.array([place for place in self._places if place is not None])
        first, second = (order[index] for index in np.nonzero(~np.tri(len(order), dtype=bool)))

        def listed(statistics: Floats | None) -> tuple[float, ...]:
            if statistics is None or self.study.pair_count > _MOST_STATISTICS:
                return ()
            return tuple(statistics[first, second].round(2).tolist())

        digits = ballot.votes[np.ix_(order, order)].astype(np.uint8) + ord("0")
        return Pairs(
            sites=tuple(self.names[place] for place in order),
            threshold=ballot.threshold(ballot.alpha),
            votes=tuple(row.tobytes().decode() for row in digits),
            clique=self._in_site_order(ballot.clique),
            target_z=listed(ballot.target_z),
            model_z=listed(ballot.model_z),
        )

    def _group(self, members: Ints) -> Group:
        pooled = comparators.pool_among(self.estimates, members)
        lower, upper = comparators.normal_interval(*pooled, self.study.alpha)
        return Group(sites=self._in_site_order(members), estimate=pooled[0], lower=lower, upper=upper)
