"""Reading for feasibility. A column that does not suit the study gets a verdict, and is then left empty."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import polars as pl

from rifl.disclosure.summaries import Verdict
from rifl.errors import AbsentColumnsError, ColumnError, FitError
from rifl.study.expectations import Expectation
from rifl.study.variables import Use
from rifl.tables.codes import Codebook
from rifl.tables.request import Origin
from rifl.tables.table import Table, TextColumn
from rifl.text import listing
from rifl_agent.data.cohort import Cohort, SiteData
from rifl_agent.data.patients import identified_rows
from rifl_agent.data.reading import read
from rifl_agent.storage.source import Source

T = TypeVar("T")
Faults = Mapping[str, tuple[Verdict, str]]  # by the study's column, with a message that stays at the site


@dataclass(frozen=True)
class Survey:
    data: SiteData
    faults: Faults

    @classmethod
    def read(cls, uses: Collection[Use], source: Source, physical: Mapping[str, str], folder: Path) -> Self:
        faults: dict[str, tuple[Verdict, str]] = {}
        while sound := [use for use in uses if use.column not in faults]:
            try:
                table = read(sound, source, folder)
                identified = identified_rows(table, source.identifier)
                break
            except ColumnError as error:
                verdict: Verdict = "absent" if isinstance(error, AbsentColumnsError) else "unreadable"
                faults |= _new_faults(error, verdict, faults, physical)
        else:
            table, identified = (
                Table(Origin(""), source, Codebook(source), np.empty(0, np.int64), {}, {}),
                None,
            )
        return cls(SiteData(_emptied(table, faults), source, physical, identified), faults)

    def attempt(self, step: Callable[[SiteData], T], expected: Mapping[str, Expectation]) -> tuple[T, Faults]:
        """Run the step, again and again, until no column stops it."""
        faults = dict(self.faults)
        while True:
            try:
                done = step(replace(self.data, table=_emptied(self.data.table, faults)))
                return done, {column: fault for column, fault in faults.items() if column in expected}
            except (ColumnError, FitError) as error:
                kinds = {expected[column].kind for column in error.columns if column in expected}
                verdict: Verdict = "values" if isinstance(error, FitError) else "unreadable"
                if kinds & {"category", "group"}:
                    verdict = "codes"
                faults |= _new_faults(error, verdict, faults, self.data.physical)


def unmatched(cohort: Cohort) -> Faults:
    """Criteria whose values are rare in the whole table, or absent: the site may code them otherwise."""
    if cohort.prepared.patient is not None:  # one patient could have many such rows
        return {}
    checks, least = cohort.checks, cohort.protection.minimums.patients
    return {
        column: ("codes", f"Few rows of {column} are {listing([*counts])}. Map its values under `codes`.")
        for column, counts in checks.included.items()
        if sum(counts.values()) < least <= checks.read / 2
    }


def _new_faults(
    error: ColumnError | FitError, verdict: Verdict, known: Faults, physical: Mapping[str, str]
) -> Faults:
    """All names for one column share its verdict, so that each cannot ask about another value."""
    at_fault = {physical[column] for column in error.columns if column in physical and column not in known}
    if not at_fault:  # the fault is the whole table's
        raise error
    return {column: (verdict, str(error)) for column in physical if physical[column] in at_fault}


def _emptied(table: Table, columns: Collection[str]) -> Table:
    rows = len(table.lines)
    numbers = dict.fromkeys(columns, np.full(rows, np.nan))
    text = dict.fromkeys(columns, TextColumn(pl.Series([""]), np.zeros(rows, np.uint32)))
    return replace(table, numbers=table.numbers | numbers, text=table.text | text)
