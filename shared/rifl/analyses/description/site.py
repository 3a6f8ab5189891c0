"""The site's step: one value for each patient in each column, then counts and moments by arm."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rifl.analyses.kind import Release, SiteRound
from rifl.arrays import Bools, Column, Ints
from rifl.disclosure.description import bulk_of, exclusions, is_dominated, moments, shares_of
from rifl.disclosure.noise import Noise
from rifl.disclosure.protection import Protection
from rifl.disclosure.summaries import ArmSummary, DescriptionSummary, Distribution
from rifl.errors import FitError
from rifl.pipeline.prepared import Prepared
from rifl.study.description import outcome_levels
from rifl.study.outcomes import COMPETING


class _Values(NamedTuple):
    """One for each row of the site's table. Only the first of a patient's kept rows is described."""

    values: Column
    known: Bools
    levels: int  # zero for a number
    rows: int = 1  # of the table that it is in
    is_time: bool = False
    bounds: tuple[float, float] | None = None  # as the study states them, so that they tell of no patient


class _Arm(NamedTuple):
    rows: Ints
    size: int  # as released
    least: float  # patients, for it to be described


def answer(request: SiteRound, prepared: Prepared) -> Release:
    arm, protection, rows = request.analysis.arm, request.protection, prepared.rows
    if arm and prepared.patient is not None:
        _require_one_arm_each(prepared.patient, rows.covariates[arm.label], prepared.usable[arm.label])
    first = _first_rows(prepared)
    if len(first) < protection.minimums.patients:
        raise FitError("too_few_patients", f"This answer needs {protection.minimums.patients} patients.")
    n = protection.patients(len(first))
    noise = protection.noise.about("description", arm and protection.identity(arm.label))
    members = [first]
    if arm:
        arms = rows.covariates[arm.label]
        members = [first[arms[first] == level] for level in range(len(arm.categories))]
    sizes = shares_of(n, np.array([len(own) for own in members]), noise.about("arms"))

    # Each arm has its own blur. Otherwise arms of known size would show the threshold, and it another's size.
    least = [noise.about("least", at).minimum(protection.minimums.term_support) for at in range(len(members))]
    groups = [_Arm(*parts) for parts in zip(members, sizes, least, strict=True)]

    def by_arm(column: _Values | None, *identity: object) -> list[Distribution | None]:
        if column is None:
            return [None] * len(members)
        return _distributions(column, groups, protection, noise.about(*identity))

    listed = [c for c in prepared.model.covariates[bool(arm) :] if c.label in prepared.usable]
    columns = {
        c.label: by_arm(
            _Values(
                rows.covariates[c.label],
                prepared.usable[c.label],
                len(c.categories),
                len(listed),
                bounds=_bounds(c),
            ),
            "column",
            protection.identity(c.label),
        )
        for c in listed
    }
    outcome, follow_up = _outcome(prepared, first)
    outcomes = by_arm(outcome, "outcome", protection.outcome)
    times = by_arm(follow_up, "follow-up", protection.outcome)
    summaries = [
        ArmSummary(
            n=size,
            columns={label: found for label, each in columns.items() if (found := each[at])},
            outcome=outcomes[at],
            follow_up=_over_the_same_patients(times[at], outcomes[at]),
        )
        for at, size in enumerate(sizes)
    ]
    counts = prepared.exclusions[: len(request.analysis.include) + ("entry" in rows.roles)]
    excluded = exclusions(counts, protection) if counts else []
    return Release(DescriptionSummary(n=n, excluded=tuple(excluded), arms=tuple(summaries)))


def _bounds(part: object) -> tuple[float, float] | None:
    return None if getattr(part, "transform", None) else getattr(part, "range", None)


def _require_one_arm_each(patient: Ints, arms: Column, known: Bools) -> None:
    """Judged on the whole table, as every fault is."""
    patient, arms = patient[known], arms[known]
    if len(np.unique(patient + 1j * arms)) > len(np.unique(patient)):
        message = "Some patients have rows in several arms. Keep one row for each, or describe without `arm`."
        raise FitError("bad_data", message)


def _first_rows(prepared: Prepared) -> Ints:
    kept = np.flatnonzero(prepared.rows.kept)
    if prepared.patient is None:
        return kept
    return kept[np.unique(prepared.patient[kept], return_index=True)[1]]


def _outcome(prepared: Prepared, first: Ints) -> tuple[_Values | None, _Values | None]:
    """Each patient's outcome and time at risk, over all their rows."""
    model, rows, roles = prepared.model, prepared.rows, prepared.rows.roles
    if not model.family:
        return None, None
    known = rows.observed(*(use.column for use in model.response_uses))
    y = roles["y"] + COMPETING * roles["competing"] if "competing" in roles else roles["y"]
    time = roles["time"] - roles.get("entry", 0) if "time" in roles else None
    if "offset" in roles:
        time = np.exp(roles["offset"].clip(max=200))
    levels = outcome_levels(model)
    span = (0.0, horizon) if (horizon := getattr(model.outcome, "horizon", None)) else None
    if (patient := prepared.patient) is None:
        y = y if levels else roles["y"].astype(float)
        outcome = _Values(y, known, levels, bounds=None if "time" in roles else _bounds(model.outcome))
        return outcome, None if time is None else _Values(time, known, 0, is_time=True, bounds=span)

    used = known & rows.kept

    def summed(values: Column) -> Column:
        return np.bincount(patient[used], values[used], len(patient))[patient]

    events, counted = summed(roles["y"]), summed(used)
    known = np.zeros_like(known)
    known[first] = counted[first] > 0
    if levels:
        y = np.where(events > 0, 1, COMPETING * (summed(y == COMPETING) > 0))
    else:
        y = events / np.maximum(counted, 1) if model.outcome.KIND == "continuous" else events
    return _Values(y, known, levels), None if time is None else _Values(
        summed(time), known, 0, is_time=True, bounds=span
    )


def _distributions(
    column: _Values, arms: Sequence[_Arm], protection: Protection, noise: Noise
) -> list[Distribution | None]:
    """Noise goes by the whole column. Else it would show which arm holds its outlier.

    A column that a few patients dominate is not withheld: the sites that remained would be those with many
    such patients, and their pool too extreme.
    """
    values, known, levels, rows, is_time, bounds = column
    span, limited = None, False
    if not levels and len(whole := values[known]):
        span = whole.min(), whole.max()
        if is_dominated(whole, protection.minimums, noise):
            span, limited = bounds or bulk_of(whole, protection.minimums), bounds is None
            span = (0.0, span[1]) if is_time else span  # a short time is no outlier
            values = values.clip(*span)

    def described(own: Ints, size: int, least: float, noise: Noise) -> Distribution:
        present = values[own[known[own]]]
        counts = np.bincount(present, minlength=levels) if levels else [len(present)]
        *released, missing = shares_of(size, np.append(counts, len(own) - len(present)), noise, rows)
        if levels:
            return Distribution(missing=missing, counts=tuple(released))
        if span is None or len(present) < max(least, 2):
            return Distribution(missing=missing)
        mean, variance = moments(present, span, noise.about("moments"), rows)
        return Distribution(missing=missing, mean=mean, variance=variance, limited=limited)

    return [
        described(*arm, noise.about("arm", at)) if len(arm.rows) >= arm.least else None
        for at, arm in enumerate(arms)
    ]


def _over_the_same_patients(time: Distribution | None, outcome: Distribution | None) -> Distribution | None:
    """The two are missing together, and a second count would be a second look."""
    return time and outcome and time.model_copy(update={"missing": outcome.missing})
