"""The check before any fit: is this table likely to be what its owner meant?

It judges whole columns, never a study's cohort, and its thresholds are blurred by the site's secret. Its
messages quote cells, so they stay at the site.
"""

import os
import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np

from rifl.arrays import Bools, Column, Floats, Ints
from rifl.disclosure.noise import Noise
from rifl.errors import FitError
from rifl.tables.codes import loosely
from rifl.tables.doubts import Doubt, how_to_accept
from rifl.tables.request import accepts, shown
from rifl.tables.table import Table
from rifl.text import plural
from rifl_agent.data import anomalies

Bounds = tuple[float, float]
UNBOUNDED = (-np.inf, np.inf)
LONGEST_LIFE = 120 * 365.25  # days
FEW_REPEATS = 3
LONG = 100_000  # rows

_EPOCH = date(1970, 1, 1)
# What a spreadsheet leaves of a long number: a few digits, and then an exponent or zeros.
_ROUNDED = r"(?i)^(\d[.,]\d{1,8}e\+?\d\d|\d{6,}0{4}|\d{15}0+)$"


class Plausibility:
    """Each method raises a `FitError` that names the line, the column and the remedy."""

    def __init__(self, table: Table, physical: Mapping[str, str], noise: Noise) -> None:
        self._table, self._physical, self._noise = table, physical, noise

    def examine(self, columns: Collection[str]) -> None:
        """Sort these columns of numbers, on several cores if they are long, and remember what that shows."""
        table = self._table

        def findings(column: str) -> tuple[anomalies.Scales | None, list[anomalies.Far]]:
            ordered, caution = _ordered(table.numbers[column]), self._caution(column)
            factor = table.codebook.factor(column)
            far = anomalies.far_values(
                ordered, lambda value: anomalies.looks_like_a_code(value / factor), caution
            )
            return anomalies.two_scales(ordered, caution), far

        new = [column for column in columns if self._key(column) not in table.memo]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            found = pool.map(findings, new) if len(table.lines) > LONG else map(findings, new)
            table.memo.update(zip(map(self._key, new), found, strict=True))

    def number(
        self, column: str, values: Floats, plausible: Bounds, eligible: Bounds, *, is_time: bool
    ) -> None:
        """Of an examined column. The study drops values outside its `plausible` and `eligible` ranges.

        Its bounds are held against a fence, never against the odd values, or it could search for one of them.
        """
        (scales, far), caution = self._table.memo[self._key(column)], self._caution(column)
        used = max(plausible[0], eligible[0]), min(plausible[1], eligible[1])
        if scales:
            lower, upper = (values > 0) & (values < scales.boundary), values >= scales.boundary
            if plausible[0] < caution * (scales.lower * scales.upper) ** 0.5 < plausible[1]:
                cause = (
                    f"the column seems to mix two units, with {lower.sum():,} values near {scales.lower:g} "
                    f"and {upper.sum():,} near {scales.upper:g}. Put them all in one unit."
                )
                self._stop("two_scales", min(lower, upper, key=np.count_nonzero), column, cause)
        else:
            if is_time:
                far = anomalies.from_zero(far)
            if plausible[1] < np.inf:  # the study has said how high a true value can be
                far = [found for found in far if found.is_code or found.nearest < found.rest[0]]
            self._require_none_far(column, values, far, used)
        self._require_no_labels(column, values, used)

    def dates(self, start: str, end: str, first: Floats, last: Floats, bounds: Bounds) -> None:
        """The study uses no follow-up outside `bounds`."""
        tomorrow = (datetime.now(UTC).date() - _EPOCH).days + 1
        for column, days in (start, first), (end, last):
            far = anomalies.far_values(_ordered(days), _looks_like_no_date, self._caution(column))
            self._require_none_far(column, days, far, UNBOUNDED, self._day)
            if self._table.settings.date_format != "days" and (rows := days > tomorrow).any():
                cause = f"{self._day(days[rows.argmax()])} is in the future. {_MEND}"
                self._stop("follow_up", rows, column, cause)
        if bounds[1] > LONGEST_LIFE and (rows := (span := last - first) > LONGEST_LIFE).any():
            cause = f"it is {span[rows.argmax()] / 365.25:,.0f} years after {start}. Correct one date."
            self._stop("follow_up", rows, end, cause)

    def follow_up(self, column: str, time: Floats) -> None:
        given = np.count_nonzero(~np.isnan(time))
        zeros = time == 0
        if np.count_nonzero(zeros) > self._noise.about("no follow-up").minimum(max(given / 2, 10)):
            cause = f"follow-up is 0 in {np.count_nonzero(zeros):,} of {given:,} rows. Export the real times."
            self._stop("follow_up", zeros, column, cause)

    def periods(self, column: str, patient: Ints, entry: Floats, end: Floats) -> None:
        """Nobody is at risk twice at once."""
        first, second = anomalies.overlaps(patient, entry, end)
        if len(first):
            self._stop(
                "repeated_rows",
                second.min(),
                column,
                f"this period overlaps the same patient's on {self._line(first[second.argmin()])}, and "
                f"{plural(len(first), 'row')} in all repeat or overlap another. Remove or correct them.",
            )

    def rows(self, columns: Sequence[Column]) -> None:
        """`columns` are all that an analysis reads, and the patients' identifiers."""
        if not self._doubts("repeated_rows") or len(self._table.lines) < 20:
            return
        if (first := anomalies.repeated_rows(columns)) is None:
            return
        again = first != np.arange(len(first))
        if len(np.unique(first[again])) >= self._noise.about("repeats").minimum(FEW_REPEATS):
            self._stop(
                "repeated_rows",
                again,
                None,
                f"it repeats {self._line(first[again.argmax()])} in every column that the study reads, and "
                f"{np.count_nonzero(again):,} rows in all repeat another. Remove them.",
            )

    def identifiers(self, column: str, groups: Ints, *, one_row_each: bool = False) -> None:
        """Of a column that tells patients apart. With `one_row_each`, the study expects no repeats."""
        sizes = np.bincount(groups[groups >= 0], minlength=2)
        rows, patients = int(sizes.sum()), int(np.count_nonzero(sizes))
        if patients == rows or not self._doubts("few_patients", column):
            return
        values, codes = self._table.text[column]
        shared = (groups >= 0) & (sizes[groups] > 1)
        count = f"{rows:,} rows have only {plural(patients, 'identifier')}"
        rounded = values.str.contains(_ROUNDED).to_numpy()
        if rounded.mean() > 0.5 and (merged := shared & rounded[codes]).any():
            cause = f"is a number that a spreadsheet has rounded, so that {count}. Export the column as text."
        elif one_row_each and rows > self._noise.about("rows each").minimum(1.5 * patients + 10):
            merged, cause = shared, f"is on several rows: {count}. Correct them, or keep one row a patient."
        else:
            return
        self._stop(
            "few_patients", merged, column, f"{shown(self._table.cell(merged.argmax(), column))} {cause}"
        )

    def _require_none_far(
        self,
        column: str,
        values: Floats,
        found: Sequence[anomalies.Far],
        used: Bounds,
        spelt: Callable[[float], str] = "{:g}".format,
    ) -> None:
        for nearest, fence, (low, high), _ in found:
            if used[1] >= fence if nearest > high else used[0] <= fence:
                rows = values >= nearest if nearest > high else values <= nearest
                if nearest != 0:
                    rows &= values != 0
                cause = (
                    f"{spelt(values[rows.argmax()])} is far from the rest of the column, which runs from "
                    f"{spelt(low)} to {spelt(high)} ({plural(int(rows.sum()), 'such value')}). {_MEND} "
                    f"If the {self._table.origin.unit} is not a patient's, list it in `skip_lines`."
                )
                self._stop("far_values", rows, column, cause)

    def _require_no_labels(self, column: str, values: Floats, used: Bounds) -> None:
        """Among measurements, a value with a label such as "Refused" is none."""
        labels = self._table.origin.labels.get(column, {})
        if not labels or len(np.unique(values)) < len(labels) + anomalies.FEW_VALUES:
            return
        for code, label in labels.items():
            if isinstance(number := loosely(code), Decimal) and not re.search(r"\d", label):
                value = float(number) * self._table.codebook.factor(column)
                if used[0] <= value <= used[1] and (rows := values == value).any():
                    cause = f"{value:g} has the label {shown(label)}, so it may be no measurement. {_MEND}"
                    self._stop("far_values", rows, column, cause)

    def _key(self, column: str) -> Hashable:
        return "plausibility", column, self._noise

    def _caution(self, column: str) -> float:
        return self._noise.about("plausibility", self._physical[column]).between(1, 1.2)

    def _doubts(self, doubt: Doubt, column: str | None = None) -> bool:
        return not accepts(self._table.settings, doubt, column or "")

    def _stop(self, doubt: Doubt, rows: Bools | np.integer, column: str | None, cause: str) -> None:
        if self._doubts(doubt, column):
            place = self._table.at(rows.argmax() if rows.ndim else int(rows), column or "")
            message = f"{place}: {cause} {how_to_accept(doubt, column)}"
            raise FitError("bad_data", message, [column] if column else [])

    def _line(self, row: int) -> str:
        return f"{self._table.origin.unit} {self._table.lines[row]}"

    def _day(self, days: float) -> str:
        return f"{days:g}" if self._table.settings.date_format == "days" else str(_EPOCH + timedelta(days))


_MEND = "Correct it or, if it stands for a missing value, list it under `missing` or `codes`."


def _ordered(values: Floats) -> Floats:
    ordered = np.sort(values)
    return ordered[: np.searchsorted(ordered, np.nan)]


def _looks_like_no_date(days: float) -> bool:
    """Programs count days from the turn of some year, and people write one for a date that they lack."""
    return abs(days) < 10**5 and f"{_EPOCH + timedelta(days):%m%d}" in ("1230", "1231", "0101")
