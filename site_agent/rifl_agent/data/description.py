"""The patient flow and baseline table that go with a fit. No count under `least` can be worked out."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rifl import limits
from rifl.arrays import Bools, Floats
from rifl.study.model import Covariate
from rifl.wire.outbound import Baseline, Flow
from rifl_agent.data.selection import Column

HEAVY_LOSS = 0.2  # of eligible patients
FEW_VALUES = 4  # with no more distinct values, n, mean and sd can give back each value's count
GLANCE = 256  # rows that settle most questions about a column


def patient_flow(total: int, eligible: int, fitted: int, least: int) -> Flow:
    """The number fitted is released, so `eligible` would reveal `missing`.

    Another study may give the total, so `eligible` would reveal `excluded` too.
    """
    excluded, missing = total - eligible, eligible - fitted
    hidden = 0 < missing < least or 0 < excluded < least or fitted < least
    return Flow(
        excluded=None if 0 < excluded < least else excluded,
        eligible=None if hidden else eligible,
        missing=None if hidden else missing,
        heavy_loss=min(missing, fitted) >= least and missing > HEAVY_LOSS * eligible,
    )


def baseline_table(
    covariates: Sequence[Covariate], columns: Mapping[str, Column], y: Column, rows: Bools, least: int
) -> tuple[Baseline, ...]:
    """Describe `rows`, one for each patient."""
    # Two views of one column, such as two sets of cuts, could differ by a few patients.
    firsts = {covariate.column.casefold(): covariate for covariate in reversed(covariates)}
    described = [c for c in covariates if firsts[c.column.casefold()] is c][: limits.TERMS]
    if len(y := y[rows]) < max(least, 2):
        return ()

    def others(covariate: Covariate) -> Iterator[Column]:
        yield y
        yield from (columns[other.label][rows] for other in described if other is not covariate)

    table = []
    for covariate in described:
        values = columns[covariate.label][rows]
        if not covariate.categories:
            table.append(_moments(covariate.label, values, least))
            continue
        counts = np.bincount(values, minlength=len(covariate.categories))
        released = suppress(counts.tolist(), least)
        if None in released and any(_nested(values, other) for other in others(covariate)):
            released = [None] * len(counts)
        levels = dict(zip(covariate.categories, released, strict=True))
        table.append(Baseline(covariate=covariate.label, levels=levels))
    return tuple(table)


def suppress(counts: Sequence[int], least: int) -> list[int | None]:
    """Hide the small counts and the largest, or all if the largest leaves too little room for doubt.

    The choice depends only on what is then released, so every value of a small count stays possible.
    """
    small = [level for level, count in enumerate(counts) if 0 < count < least]
    if not small:
        return list(counts)
    hidden = {*small, counts.index(max(counts))}
    released = [None if level in hidden else count for level, count in enumerate(counts)]
    visible = [count for count in released if count]
    largest_at_least = sum(counts) - sum(visible) - len(small) * (least - 1)
    return released if visible and largest_at_least > max(visible) else [None] * len(counts)


def _moments(label: str, values: Floats, least: int) -> Baseline:
    if len(set(values[:GLANCE].tolist())) <= max(FEW_VALUES, least):
        counts = np.unique(values, return_counts=True)[1]
        if 0 < len(values) - counts.max() < least or (len(counts) <= FEW_VALUES and counts.min() < least):
            return Baseline(covariate=label)
    return Baseline(covariate=label, mean=values.mean(), sd=values.std(ddof=1))


def _nested(levels: Column, other: Column) -> bool:
    """Whether one column's groups are unions of the other's, so that its counts tell of the other's."""
    if other.dtype.kind == "f" and len(set(other[:GLANCE].tolist())) > FEW_VALUES:
        return False
    for rows in (slice(GLANCE), slice(None)):
        distinct = len(np.unique(levels[rows])), len(np.unique(other[rows]))
        if len(np.unique(levels[rows] + 1j * other[rows])) > max(distinct):
            return False
    return min(distinct) > 1
