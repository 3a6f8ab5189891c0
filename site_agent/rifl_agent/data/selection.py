"""Which rows an analysis uses, and why each of the others is dropped.

Faults are judged on the whole table. Judged on the eligible rows, a refusal would tell where a faulty row is.
Only a criterion on the faulty column itself can set a row aside.
"""

import json
from collections.abc import Mapping, Sequence

import numpy as np

from rifl.arrays import Bools, Column, Floats, Ints
from rifl.disclosure.noise import Noise
from rifl.errors import FitError
from rifl.pipeline.rows import Gap, Rows
from rifl.study.criteria import Criterion
from rifl.study.model import Model
from rifl.study.outcomes import Timed, TimeToEvent
from rifl.tables.request import shown
from rifl.tables.table import ABSENT, UNKNOWN, Table
from rifl_agent.data.checks import Checks, Implausible
from rifl_agent.data.checksums import Checksums
from rifl_agent.data.plausibility import UNBOUNDED, Bounds, Plausibility
from rifl_agent.storage.source import Source

# Past this share, implausible values point to a wrong unit or a code, and the rest cannot be trusted.
FEW_IMPLAUSIBLE = 0.05


class Selection:
    """Hands out whole columns, as `rifl.study.variables.Columns` asks, and notes their gaps."""

    def __init__(self, table: Table, source: Source, physical: Mapping[str, str], noise: Noise) -> None:
        self.table, self.source, self.physical, self._noise = table, source, physical, noise
        self.checks = Checks(read=len(table.lines))
        self.rows = Rows({}, {}, [], np.ones(len(table.lines), np.bool_), self.checks.dropped)
        self.checksums = Checksums(len(table.lines))
        self._set_aside: dict[str, Bools] = {}  # by physical column
        self._read: list[tuple[str, int]] = []
        self._plausibility = Plausibility(table, physical, noise)
        self._columns: dict[str, Column] = {}  # by physical column, as it was last read
        self._numbers: dict[str, list[Bounds]] = {}  # the plausible range of each use
        self._criteria: dict[str, Bounds] = {}  # by physical column
        self._spans: dict[str, Floats] = {}  # by the column of their end

    def identify(self, definition: object) -> str:
        """What has been read since the last call, and how, in words that no choice of names can change."""
        read, self._read = self._read, []
        return json.dumps([definition, read], sort_keys=True)

    def apply(self, criterion: Criterion) -> None:
        """A row that cannot be judged counts as lost to missing values, unless it fails elsewhere."""
        column = criterion.column
        if criterion.one_of is not None:
            found = self.table.levels(column, criterion.one_of, closed=False)
            self._refuse_misread(criterion, found)
            fails = self._noted(column, found, found == ABSENT) == UNKNOWN
            self._tally_criterion(column, criterion.one_of, found)
        else:
            values, (low, high) = self.number(column), criterion.bounds
            fails = (values < low) | (values > high)
            lowest, highest = self._bounds(column)
            self._criteria[self.physical[column]] = max(low, lowest), min(high, highest)
        self._set_aside[self.physical[column]] = fails | self._set_aside.get(self.physical[column], False)
        self.exclude(fails, f"{column} does not meet the inclusion criteria")

    def number(self, column: str, plausible: tuple[float, float] | None = None) -> Floats:
        values = self.table.numbers[column]
        self._noted(column, values, np.isnan(values))
        self._numbers.setdefault(column, []).append(plausible or UNBOUNDED)
        if plausible is not None:
            self._screen(values, column, plausible, self._judged(~np.isnan(values), column))
        return values

    def days_between(self, start: str, end: str, plausible: tuple[float, float] | None) -> Floats:
        first, last = self.table.days([start, end])
        days = self._noted(end, last, np.isnan(last)) - self._noted(start, first, np.isnan(first))
        self._plausibility.dates(start, end, first, last, plausible or UNBOUNDED)
        self._spans[end] = days
        if plausible is not None:
            self._screen(days, end, plausible, ~np.isnan(days))
        return np.asarray(days)

    def level(self, column: str, levels: Sequence[str], missing: Sequence[str] = ()) -> Column:
        found = self.table.levels(column, (*levels, *missing))
        if missing:
            found[found >= len(levels)] = ABSENT
        if (wrong := self._judged(found == UNKNOWN, column)).any():
            row = wrong.argmax()
            raise FitError(
                "bad_data",
                f"{self.table.at(row, column)}: {shown(self.table.cell(row, column))} is none of the study's "
                f"values {', '.join(map(shown, levels[:20]))}. Correct the cell, or say what it means under "
                f"`codes` or `missing`. If the {self.table.origin.unit} is not data, remove it or list it in "
                f"`skip_lines`.{self.table.origin.encoding_hint}",
                [column],
            )
        return self._noted(column, found, found < 0)

    def group(self, column: str) -> Ints:
        found = self.table.groups(column)
        return self._noted(column, found, found == ABSENT)

    def exclude(self, rows: Bools, cause: str) -> None:
        self.rows.drop(rows, cause)

    def excuse(self, rows: Bools, column: str) -> None:
        gaps = self.rows.gaps
        if own := [at for at, gap in enumerate(gaps) if gap.cause == f"{column} is missing"]:
            gaps[own[-1]] = gaps[own[-1]]._replace(rows=gaps[own[-1]].rows & ~rows)

    def refuse(
        self,
        wrong: Bools,
        values: Column,
        column: str,
        cause: str,
        reason: str = "bad_data",
        *,
        alone: bool = True,
    ) -> None:
        if not wrong.any():
            return
        if alone:
            wrong = wrong & self.usable(column)
        if wrong.any():
            row = wrong.argmax()
            raise FitError(reason, f"{self.table.at(row, column)}: {values[row]:g} {cause}", [column])

    def require_plausible(self, model: Model | None, identified: Ints | None) -> None:
        """Call once all is read. There is no `model` at a site that reads no outcome."""
        check, roles, identifier = self._plausibility, self.rows.roles, self.source.identifier
        grouping = model and (model.patient or model.cluster)
        if grouping and (groups := roles.get("patient", roles.get("cluster"))) is not None:
            check.identifiers(grouping, groups)
        if identifier and identified is not None:
            check.identifiers(identifier, identified, one_row_each=not (grouping or "entry" in roles))
        times = {model.offset.column} if model and model.offset else set()  # usually a time at risk
        if model and isinstance(model.outcome, Timed):
            times |= {use.column for use in model.outcome.uses}
            self._require_follow_up(model.outcome, roles.get("patient", identified))
        check.examine(self._numbers)
        for column, ranges in self._numbers.items():
            widest = min(low for low, _ in ranges), max(high for _, high in ranges)
            values = self.table.numbers[column]
            check.number(column, values, widest, self._bounds(column), is_time=column in times)
        if identifier is None or identified is not None:  # else it shows each row to be another patient's
            columns = [*self._columns.values(), *([] if identified is None else [identified])]
            check.rows(columns)
            if len(self.table.first):  # often an identifier, but it may only number the rows
                check.rows([*columns, self.table.first])

    def _require_follow_up(self, outcome: Timed, patients: Ints | None) -> None:
        column, time = outcome.sources[0], self.rows.roles["time"]
        if isinstance(outcome, TimeToEvent):  # before its horizon, which could search for a faulty row's time
            column = outcome.time or outcome.end_date or column
            time = self.table.numbers[column] if outcome.time else self._spans[column]
        self._plausibility.follow_up(column, time)
        if outcome.entry and patients is not None:
            self._plausibility.periods(outcome.entry, patients, self.rows.roles["entry"], time)

    def usable(self, column: str) -> Bools:
        """The rows whose cell is there, plausible, and not set aside by a criterion on this same column."""
        rows = self._judged(np.ones_like(self.rows.kept), column)
        for gap in (gap for gap in self.rows.gaps if gap.column == column):
            rows &= ~gap.rows
        return rows

    def tally(self, name: str, levels: Sequence[str], found: Column) -> None:
        counts = np.bincount(found[self.rows.kept & (found >= 0)], minlength=len(levels))
        self.checks.levels[name] = dict(zip(levels, counts.tolist(), strict=True))

    def _noted(self, column: str, values: Column, missing: Bools) -> Column:
        physical = self.physical[column]
        self._columns[physical] = values
        self._read.append((physical, self.checksums.add(physical, values)))
        if missing.any():
            self.rows.gaps.append(Gap(column, f"{column} is missing", missing))
        return values

    def _bounds(self, column: str) -> Bounds:
        return self._criteria.get(self.physical[column], UNBOUNDED)

    def _judged(self, rows: Bools, column: str) -> Bools:
        aside = self._set_aside.get(self.physical[column])
        return rows if aside is None else rows & ~aside

    def _tally_criterion(self, column: str, one_of: Sequence[str], found: Column) -> None:
        counts = np.bincount(found[found >= 0], minlength=len(one_of)).tolist()
        self.checks.included[column] = dict(zip(one_of, counts, strict=True))
        # A value that is only coded in another way here would be excluded without a word.
        texts, codes = self.table.text[column]
        others = np.bincount(codes[found == UNKNOWN], minlength=1)
        commonest = np.argsort(-others, kind="stable")[:10].tolist()
        self.checks.excluded[column] = {shown(texts[at]): int(others[at]) for at in commonest if others[at]}

    def _refuse_misread(self, criterion: Criterion, found: Column) -> None:
        """Under a wrong encoding, rows with an accented value would be excluded without a word."""
        hint = self.table.origin.encoding_hint
        for index, value in enumerate(criterion.one_of or () if hint else ()):
            if not value.isascii() and index not in found:
                raise FitError(
                    "bad_data",
                    f"{self.table.origin}: no {criterion.column} is {shown(value)}.{hint} "
                    "If it is right, set `encoding` to confirm it.",
                    [criterion.column],
                )

    def _screen(self, values: Floats, column: str, plausible: tuple[float, float], judged: Bools) -> None:
        outside = ((values < plausible[0]) | (values > plausible[1])) & judged
        if not outside.any():
            return
        row, odd, given = outside.argmax(), values[outside], int(np.count_nonzero(judged))
        found = Implausible(len(odd), plausible, odd.min(), odd.max(), int(self.table.lines[row]))
        few = self._noise.about("implausible", self._read, plausible, given).minimum(FEW_IMPLAUSIBLE * given)
        if found.rows > {"refuse": 0, "few_missing": few, "missing": given}[self.source.out_of_range]:
            raise FitError(
                "bad_data",
                f"{self.table.at(row, column)}: {found.rows} of {given} values lie {found}. "
                'For another unit, set `multiply`; for a code such as 0 for "not measured", set `codes`; '
                'to drop these rows, set `out_of_range = "missing"`.',
                [column],
            )
        self.checks.implausible[column] = found
        self.rows.gaps.append(Gap(column, f"{column} is outside its plausible range", outside))
