"""What an analysis expects of each column. Its parts say so themselves, as they read a table of no rows."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rifl.arrays import Bools, Column, Floats
from rifl.study.analysis import Analysis


class Expectation(NamedTuple):
    kind: Literal["number", "category", "date", "group"]
    values: tuple[str, ...] = ()
    range: tuple[float, float] | None = None
    closed: bool = True
    """Whether no other value may occur. A criterion lists only those that it keeps."""


def expectations(analysis: Analysis, site: str) -> dict[str, Expectation]:
    """By column, in the study's order. Of two uses of a column, a model's goes before a criterion's."""
    found = {use.column: Expectation("group" if use.as_text else "number") for use in analysis.uses_at(site)}
    for criterion in analysis.criteria_at(site):
        if criterion.one_of:
            found[criterion.column] = Expectation("category", criterion.one_of, closed=False)
    model, table = analysis.model_at(site), _NoRows(found)
    for covariate in (*([analysis.subgroup.by] if analysis.subgroup else []), *model.variables.values()):
        covariate.read(table)
    if model.family and site != analysis.target_site:
        model.outcome.read(table)
    return found


class _NoRows:
    def __init__(self, found: dict[str, Expectation]) -> None:
        self._found = found

    def number(self, column: str, plausible: tuple[float, float] | None = None) -> Floats:
        self._found[column] = Expectation("number", range=plausible or self._found[column].range)
        return np.empty(0)

    def level(self, column: str, levels: Sequence[str], missing: Sequence[str] = ()) -> Column:
        self._found[column] = Expectation("category", (*levels, *missing))
        return np.empty(0, np.int16)

    def days_between(self, start: str, end: str, plausible: tuple[float, float] | None) -> Floats:
        self._found[start] = self._found[end] = Expectation("date")
        return np.empty(0)

    def exclude(self, rows: Bools, cause: str) -> None:
        """There are none."""

    def excuse(self, rows: Bools, column: str) -> None:
        """There are none."""

    def refuse(self, wrong: Bools, *_: object, **__: object) -> None:
        """There are none."""
