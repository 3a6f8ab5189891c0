"""Which rows a study uses, and why each of the others is dropped."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rifl.arrays import Bools, Floats, Ints
from rifl.errors import FitError
from rifl.study.study import Criterion
from rifl.tables.request import shown
from rifl.tables.table import ABSENT, UNKNOWN, Table
from rifl_agent.data.checks import Checks, Implausible
from rifl_agent.data.source import Source

# Past this share, implausible values point to a wrong unit or a code, and the rest cannot be trusted.
FEW_IMPLAUSIBLE = 0.05

Levels = NDArray[np.int16]
Column = NDArray[Any]  # numbers, or the indices of levels


class Selection:
    """Hands out whole columns, and drops the rows in which they are missing."""

    def __init__(self, table: Table, source: Source, criteria: Sequence[Criterion]) -> None:
        self.table = table
        self.source = source
        self.checks = Checks(read=len(table.lines))
        self.kept = np.ones(len(table.lines), dtype=np.bool_)
        self.eligible = self.kept.copy()
        self._faults: list[tuple[Ints, Column, str, str, str]] = []
        # A row whose eligibility is unknown counts as lost to missing values, unless it fails elsewhere.
        unknown = [self._apply(criterion) for criterion in criteria]
        for criterion, rows in zip(criteria, unknown, strict=True):
            self._lose(rows, criterion.column)

    def number(self, column: str, plausible: tuple[float, float] | None = None) -> Floats:
        return self.screened(self.table.numbers[column], column, plausible)

    def screened(self, values: Floats, column: str, plausible: tuple[float, float] | None) -> Floats:
        self._lose(np.isnan(values), column)
        if plausible is not None:
            self._screen(values, column, plausible)
        return values

    def level(self, column: str, levels: Sequence[str]) -> Levels:
        found = self.table.levels(column, levels)
        if (wrong := (found == UNKNOWN) & self.eligible).any():
            row = wrong.argmax()
            raise FitError(
                "bad_data",
                f"{self.table.at(row, column)}: {shown(self.table.cell(row, column))} is none of the study's "
                f"values {', '.join(map(shown, levels[:20]))}. Correct the cell, or say what it means under "
                f"`codes` or `missing`. If the {self.table.origin.unit} is not data, remove it or list it in "
                f"`skip_lines`.{self.table.origin.encoding_hint}",
            )
        self._lose(found < 0, column)
        return found

    def group(self, column: str) -> Ints:
        found = self.table.groups(column)
        self._lose(found == ABSENT, column)
        return found

    def exclude(self, rows: Bools, cause: str) -> None:
        self.eligible &= ~rows
        self._drop(rows, cause)

    def tally(self, name: str, levels: Sequence[str], found: Column) -> None:
        counts = np.bincount(found[self.kept], minlength=len(levels))
        self.checks.levels[name] = dict(zip(levels, counts.tolist(), strict=True))

    def refuse(self, wrong: Bools, values: Column, column: str, cause: str, reason: str = "bad_data") -> None:
        """Note values that must not be fitted. They do no harm in a row that is dropped anyway."""
        if len(rows := np.flatnonzero(wrong & self.kept)):
            self._faults.append((rows, values, column, cause, reason))

    def finish(self) -> Bools:
        """The rows to fit, once every column has been handed out."""
        for rows, values, column, cause, reason in self._faults:
            for row in rows[self.kept[rows]][:1]:
                raise FitError(reason, f"{self.table.at(row, column)}: {values[row]:g} {cause}")
        return self.kept

    def _apply(self, criterion: Criterion) -> Bools:
        """Exclude the rows that fail; return those that cannot be judged."""
        column = criterion.column
        if criterion.one_of is not None:
            found = self.table.levels(column, criterion.one_of)
            self._refuse_misread(criterion, found)
            counts = np.bincount(found[found >= 0], minlength=len(criterion.one_of)).tolist()
            self.checks.included[column] = dict(zip(criterion.one_of, counts, strict=True))
            fails, unknown = found == UNKNOWN, found == ABSENT
            # A value that is only coded in another way here would be excluded without a word.
            texts, codes = self.table.text[column]
            others = np.bincount(codes[fails], minlength=1)
            commonest = np.argsort(-others, kind="stable")[:10].tolist()
            self.checks.excluded[column] = {
                shown(texts[at]): int(others[at]) for at in commonest if others[at]
            }
        else:
            values = self.table.numbers[column]
            low = -np.inf if criterion.min is None else criterion.min
            high = np.inf if criterion.max is None else criterion.max
            fails, unknown = (values < low) | (values > high), np.isnan(values)
        self.exclude(fails, f"{column} does not meet the inclusion criteria")
        return np.asarray(unknown)

    def _refuse_misread(self, criterion: Criterion, found: Levels) -> None:
        """Under a wrong encoding, rows with an accented value would be excluded without a word."""
        hint = self.table.origin.encoding_hint
        for index, value in enumerate(criterion.one_of or () if hint else ()):
            if not value.isascii() and index not in found:
                raise FitError(
                    "bad_data",
                    f"{self.table.origin}: no {criterion.column} is {shown(value)}.{hint} "
                    "If it is right, set `encoding` to confirm it.",
                )

    def _screen(self, values: Floats, column: str, plausible: tuple[float, float]) -> None:
        outside = ((values < plausible[0]) | (values > plausible[1])) & self.eligible
        if not outside.any():
            return
        row, odd = outside.argmax(), values[outside]
        found = Implausible(len(odd), plausible, odd.min(), odd.max(), int(self.table.lines[row]))
        given = np.count_nonzero(self.eligible & ~np.isnan(values))
        allowed = {"refuse": 0, "few_missing": FEW_IMPLAUSIBLE, "missing": 1}[self.source.out_of_range]
        if found.rows > allowed * given:
            raise FitError(
                "bad_data",
                f"{self.table.at(row, column)}: {found.rows} of {given} values lie {found}. "
                'For another unit, set `multiply`; for a code such as 0 for "not measured", set `codes`; '
                'to drop these rows, set `out_of_range = "missing"`.',
            )
        self.checks.implausible[column] = found
        self._drop(outside, f"{column} is outside its plausible range")

    def _lose(self, rows: Bools, column: str) -> None:
        self._drop(rows, f"{column} is missing")

    def _drop(self, rows: Bools, cause: str) -> None:
        if count := int(np.count_nonzero(rows & self.kept)):
            self.checks.dropped[cause] = self.checks.dropped.get(cause, 0) + count
            self.kept &= ~rows
