"""A row of totals or means above or below a table would pass for one more patient."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from rifl.arrays import Floats

EDGE = 8  # rows, at each end of the table
COINCIDENCE = 2e-6  # the chance that a patient is as close to every mean
_LABEL = (
    r"(?i)(^|\s)((sub-?)?totals?|totale|totaal|sum|summe|gesamt"
    r"|mean|average|median|mittelwert|moyenne)\s*:?\s*$"
)


def labelled_rows(cells: pl.Series) -> list[int]:
    """Those whose cell says "Total" or the like."""
    return cells.str.contains(_LABEL).arg_true().to_list() if cells.dtype == pl.String else []


def summary_row(columns: Sequence[Floats]) -> tuple[int, str] | None:
    """Such a row, and what it holds. Rows of other statistics may lie between it and the patients."""
    rows = len(columns[0]) if columns else 0
    edge = min(EDGE, rows // 4)
    middles: dict[int, tuple[float, int]] = {}  # each column is summed once, and only if it is needed

    def sum_and_count(at: int, start: int, stop: int) -> tuple[float, int]:
        values = columns[at]
        if at not in middles:
            middles[at] = _sum_and_count(values[edge : rows - edge])
        total, count = _sum_and_count(np.concatenate([values[start:edge], values[rows - edge : stop]]))
        return total + middles[at][0], count + middles[at][1]

    for row, start, stop in _candidates(rows, edge):
        for statistic in ("totals", "means"):
            matched = []
            for at, values in enumerate(columns):
                if math.isnan(value := values[row]):
                    continue
                total, count = sum_and_count(at, start, stop)
                if statistic == "totals":
                    fits = math.isclose(total, value, rel_tol=1e-3, abs_tol=0.005)
                else:
                    fits = count > 0 and abs(total / count - value) <= _rounding(value)
                if not fits:
                    break
                matched.append((values[start:stop], value))
            else:
                if _is_total(matched) if statistic == "totals" else _is_mean(matched):
                    return row, statistic
    return None


def _candidates(rows: int, edge: int) -> Iterator[tuple[int, int, int]]:
    """A row, and the span of patients that it may summarise."""
    for others in range(1, edge + 1):
        for at in range(others):
            yield rows - others + at, 0, rows - others
            yield at, others, rows


def _sum_and_count(values: Floats) -> tuple[float, int]:
    with np.errstate(over="ignore", invalid="ignore"):
        if not math.isnan(total := float(values.sum())):
            return total, len(values)
        return float(np.nansum(values)), int(np.count_nonzero(~np.isnan(values)))


def _rounding(value: float) -> float:
    """Half a unit of its last decimal."""
    decimals = next((places for places in range(7) if round(value, places) == value), 7)
    return 0.5001 / 10.0**decimals


def _is_total(matched: Sequence[tuple[Floats, float]]) -> bool:
    """Among enough values that a sum is no coincidence."""
    sizes = ((np.abs(np.nan_to_num(values)), value) for values, value in matched)
    return any(np.count_nonzero(size) > 4 and abs(value) > 2 * size.max() for size, value in sizes)


def _is_mean(matched: Sequence[tuple[Floats, float]]) -> bool:
    """A cell that was filled with its column's mean is no sign, so one column never suffices."""
    chance = 1.0
    for values, value in matched:
        given, rounding = values[~np.isnan(values)], _rounding(value)
        with np.errstate(all="ignore"):
            smooth = min(1, rounding / given.std())
        chance *= max(float(np.mean(np.abs(given - value) <= rounding)), smooth, 1e-4)
    return chance < COINCIDENCE
