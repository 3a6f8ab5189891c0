"""The coordinator's step: add the sites' counts and moments up."""

import math
from collections.abc import Sequence

import numpy as np

from rifl.analyses.exchange import expect, require, summaries
from rifl.analyses.kind import Conclusion, Transcript
from rifl.disclosure.summaries import ArmSummary, DescriptionSummary, Distribution, Shared, Summary
from rifl.results.analyses import DescriptionResult
from rifl.results.description import ColumnTotals, DescribedColumn, DescribedPatients, Rate
from rifl.study.analysis import Analysis
from rifl.study.description import outcome_levels
from rifl.wire.outbound import Reply

Entries = Sequence[tuple[int, Distribution | None]]  # for each site: the arm's size, and one column in it
_STATUSES = "no event", "event", "competing event"


def check(
    analysis: Analysis, site: str, summary: Summary, shared: Shared | None, earlier: Transcript
) -> None:
    given, model = expect(summary, DescriptionSummary), analysis.model
    require(shared is None and len(given.arms) == len(_arms(analysis)), "one entry for each arm, and no note")
    criteria = len(analysis.include) + bool(getattr(model.outcome, "entry", None))
    require(len(given.excluded) == criteria, "one count for each criterion")
    require(sum(arm.n for arm in given.arms) == given.n, "arms that add up to its patients")
    levels = {covariate.label: len(covariate.categories) for covariate in model.covariates}
    for arm in given.arms:
        require(arm.columns.keys() <= levels.keys(), "only the study's columns")
        sized = [(column, levels[name]) for name, column in arm.columns.items()]
        for column, size in (*sized, (arm.outcome, outcome_levels(model)), (arm.follow_up, 0)):
            if column is not None:
                require(len(column.counts) == size, "one count for each level")
                require((column.mean is None) == (column.variance is None), "a variance with each mean")


def combine(analysis: Analysis, roster: Sequence[str], transcript: Transcript, seed: int) -> Conclusion:
    replies = transcript[0] if transcript else {}
    given = {site: replies[site] for site in summaries(replies, DescriptionSummary)}
    particulars = {
        "description": _description(analysis, [*given.values()]) if given else None,
        "by_site": {site: _description(analysis, [reply]) for site, reply in given.items()},
    }
    return Conclusion("difference", (), shape=DescriptionResult, particulars=particulars)


def _arms(analysis: Analysis) -> tuple[str, ...]:
    return analysis.arm.categories if analysis.arm else ("",)


def _description(analysis: Analysis, replies: Sequence[Reply]) -> DescribedPatients:
    given, model = [expect(reply.summary, DescriptionSummary) for reply in replies], analysis.model
    arms: list[Sequence[ArmSummary]] = list(zip(*(summary.arms for summary in given), strict=True))
    columns = (
        _column(c.label, c.categories, [[(own.n, own.columns.get(c.label)) for own in arm] for arm in arms])
        for c in model.covariates[bool(analysis.arm) :]
    )
    outcomes = [[(own.n, own.outcome) for own in arm] for arm in arms]
    rates = tuple(map(_rate, (*arms, [own for arm in arms for own in arm])))
    return DescribedPatients(
        sites=len(given),
        arms=_arms(analysis),
        n=_not_below_zero([sum(own.n for own in arm) for arm in arms]),
        excluded=_not_below_zero([*map(sum, zip(*(summary.excluded for summary in given), strict=True))]),
        unassigned=max(sum(reply.flow.missing or 0 for reply in replies if reply.flow), 0),
        columns=tuple(columns),
        outcome=_column(model.outcome.label, _STATUSES[: outcome_levels(model)], outcomes)
        if model.family
        else None,
        rates=rates if any(rates) else (),
        protected_sites=sum(reply.protected for reply in replies),
    )


def _column(name: str, levels: tuple[str, ...], arms: Sequence[Entries]) -> DescribedColumn:
    first, *later = pooled = [_pooled(entries) for entries in arms]
    overall = _pooled([entry for entries in arms for entry in entries])
    if overall:
        measured = overall.mean is not None
        reporting = sum(
            any(c and not (measured and c.mean is None) for _, c in own) for own in zip(*arms, strict=True)
        )
        totals = _sum_of([arm for arm in pooled if arm])
        overall = overall.model_copy(update={"sites": reporting, **totals})
    return DescribedColumn(
        name=name,
        levels=levels,
        arms=tuple(pooled),
        overall=overall,
        standardised_differences=tuple(first and arm and _standardised(first, arm) for arm in later),
    )


def _sum_of(arms: Sequence[ColumnTotals]) -> dict[str, object]:
    """So that a row adds up, even where noise took an arm's count below zero."""
    counts = tuple(map(sum, zip(*(arm.counts for arm in arms), strict=True)))
    return {"n": sum(arm.n for arm in arms), "missing": sum(arm.missing for arm in arms), "counts": counts}


def _pooled(entries: Entries) -> ColumnTotals | None:
    given = [(n, column) for n, column in entries if column]
    if not given:
        return None
    missing = sum(column.missing for _, column in given)
    by_level = [*map(sum, zip(*(column.counts for _, column in given), strict=True))]
    *counts, missing = _not_below_zero([*(by_level or [sum(n for n, _ in given) - missing]), missing])
    pooled = ColumnTotals(
        sites=len(given), n=sum(counts), missing=missing, counts=tuple(counts) if by_level else ()
    )
    pooled = pooled.model_copy(update={"limited": any(column.limited for _, column in given)})
    measured = [(max(n - c.missing, 1), c.mean, c.variance) for n, c in given if c.mean is not None]
    if not measured:
        return pooled
    sizes, means, variances = np.array(measured, dtype=float).T
    weights = sizes / sizes.sum()
    mean = float(weights @ means)
    unit = max(np.abs(means - mean).max(), np.sqrt(np.abs(variances).max())) or 1  # lest squares overflow
    squares = (sizes - 1) @ (variances / unit / unit) + sizes @ ((means - mean) / unit) ** 2
    sd = unit * math.sqrt(max(squares, 0) / max(sizes.sum() - 1, 1))
    return pooled.model_copy(update={"mean": mean, "sd": float(sd), "sites": len(measured)})


def _not_below_zero(counts: Sequence[int]) -> tuple[int, ...]:
    """Noise can take a small total below zero. The others then make that up, so that the sum stays."""
    kept = np.maximum(np.array(counts, dtype=float), 0)
    scaled = kept * max(sum(counts), 0) / max(kept.sum(), 1)
    return tuple(int(count) for count in np.diff(np.cumsum(scaled).round(), prepend=0))


def _standardised(first: ColumnTotals, other: ColumnTotals) -> float | None:
    """The difference over the root of the arms' mean variance; for more than two levels, Mahalanobis's."""
    if not first.counts:
        if first.mean is None or other.mean is None:
            return None
        spread = math.hypot(first.sd or 0, other.sd or 0) / math.sqrt(2)
        return (other.mean - first.mean) / spread if spread > 1e-50 else None
    p, q = np.array(first.shares), np.array(other.shares)
    cov = (np.diag(p + q) - np.outer(p, p) - np.outer(q, q)) / 2
    if not (first.n and other.n and p @ q):  # arms that share no level are infinitely far apart
        return None
    distance = math.sqrt(max((q - p) @ np.linalg.pinv(cov, 1e-12, hermitian=True) @ (q - p), 0))
    return math.copysign(distance, q[1] - p[1]) if len(p) == 2 else distance


def _rate(arms: Sequence[ArmSummary]) -> Rate | None:
    events = time = 0.0
    for arm in arms:
        outcome, follow_up = arm.outcome, arm.follow_up
        if (
            outcome
            and follow_up
            and follow_up.mean is not None
            and (outcome.counts or outcome.mean is not None)
        ):
            known = arm.n - outcome.missing
            events += outcome.counts[1] if outcome.counts else known * (outcome.mean or 0)
            time += known * follow_up.mean
    if time < 1e-50:
        return None
    return Rate(events=round(max(events, 0)), person_time=time, rate=max(events, 0) / time)
