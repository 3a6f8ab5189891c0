"""A study's variables as arrays: its covariates, its outcome, and the design matrix."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.study.model import Covariate, Model, Term, Transform, Variable
from rifl_agent.data.selection import Column, Selection

TRANSFORMS: dict[Transform, Callable[[Floats], Floats]] = {
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "square": np.square,
    "inverse": np.reciprocal,
}
LARGEST = 1e100  # so that the product of two terms is finite


class Response(NamedTuple):
    """Whole columns, under the names that `Sample` gives them."""

    y: Column
    time: Floats | None = None
    entry: Floats | None = None
    offset: Floats | None = None
    weights: Floats | None = None


def read_covariate(rows: Selection, covariate: Covariate) -> Column:
    if covariate.levels:
        return rows.level(covariate.column, covariate.levels)
    values = rows.number(covariate.column, covariate.range)
    if covariate.cuts:
        return np.searchsorted(covariate.cuts, values, side="right").astype(np.int16)
    return _transformed(rows, covariate, values)


def read_response(rows: Selection, model: Model) -> Response:
    outcome = model.outcome
    y: Column
    if model.is_binary:
        y = rows.level(outcome.column, outcome.values)
    else:
        y = rows.number(outcome.column, outcome.range)
        rows.refuse(np.abs(y) > LARGEST, y, outcome.column, "is too large. Correct the cell.")
    if model.family == "poisson":
        not_count = (y < 0) | (y != np.round(y))
        rows.refuse(not_count, y, outcome.column, "is not a count. Correct it, or explain it under `codes`.")
    time = entry = offset = weights = None
    if model.family == "cox":
        time, entry = _follow_up(rows, model)
        if outcome.horizon is not None:
            y, time = y * (time <= outcome.horizon), np.minimum(time, outcome.horizon)
    if model.offset is not None:
        offset = _transformed(rows, model.offset, rows.number(model.offset.column))
    if model.weights is not None:
        weights = rows.number(model.weights)
        rows.refuse(weights < 0, weights, model.weights, "is a negative weight. Correct the cell.")
        rows.exclude(weights == 0, f"{model.weights} is zero")
    return Response(y, time, entry, offset, weights)


def design_matrix(terms: Sequence[Term], columns: dict[str, Column], kept: Bools) -> Floats:
    """In Fortran order. Empties `columns` as it goes, so that data and design are never both held whole."""
    x = np.empty((np.count_nonzero(kept), len(terms)), order="F")
    rows = slice(None) if len(x) == len(kept) else kept
    placed: dict[tuple[str, int | None], Floats] = {}
    for term, target in zip(terms, x.T, strict=True):
        (covariate, level), *others = term.factors
        if others:
            first, second = (placed[factor.label, index] for factor, index in term.factors)
            np.multiply(first, second, out=target)
            continue
        if level is None:
            np.subtract(columns.pop(covariate.label)[rows], covariate.center, out=target)
            if covariate.scale != 1:
                target /= covariate.scale
        else:
            target[:] = (columns[covariate.label] == level)[rows]
        placed[covariate.label, level] = target
    return x


def _follow_up(rows: Selection, model: Model) -> tuple[Floats, Floats | None]:
    outcome = model.outcome
    if outcome.time is not None:
        column, time = outcome.time, rows.table.numbers[outcome.time]
        negative = "is a negative time. Correct the cell, or leave it empty."
    else:
        start, end = rows.table.days(outcome.dates)
        rows.screened(start, outcome.dates[0], None)
        column, time = outcome.dates[1], end - start
        negative = f"days: it is before {outcome.start_date}. Correct one of the dates, or leave it empty."
    rows.screened(time, column, outcome.range)
    rows.refuse(time < 0, time, column, negative, "invalid_time")
    if outcome.entry is None:
        return time, None
    entry = rows.number(outcome.entry)
    cause = "is not between 0 and the end of follow-up. Correct the cell, or leave it empty."
    rows.refuse((entry < 0) | (entry > time), entry, outcome.entry, cause, "invalid_time")
    too_late = (entry >= (outcome.horizon or np.inf)) & (entry <= time)
    rows.exclude((entry == time) | too_late, "no time at risk")
    return time, entry


def _transformed(rows: Selection, variable: Variable, values: Floats) -> Floats:
    with np.errstate(all="ignore"):
        result = TRANSFORMS[variable.transform](values) if variable.transform else values
    fault = f"has no usable {variable.transform}" if variable.transform else "is too large"
    remedy = 'Correct the cell; if it means "not measured", say so under `codes`.'
    usable = (result <= LARGEST) & (result >= -LARGEST)
    rows.refuse(~usable, values, variable.column, f"{fault}. {remedy}")
    return result
