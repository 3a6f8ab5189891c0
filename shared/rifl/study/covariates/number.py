"""A number: transformed, then centred and scaled."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from rifl.arrays import Column
from rifl.study.covariates.covariate import Covariate
from rifl.study.parts import Range
from rifl.study.variables import Columns, Transformed

_PLURALS = {"units", "points", "years", "months", "weeks", "days", "hours", "minutes"}


class Number(Covariate, Transformed):
    KIND = "number"

    center: float = Field(default=0, ge=-1e15, le=1e15)
    scale: float = Field(default=1, ge=1e-15, le=1e15)
    range: Range | None = None
    """Plausible values, in the column's own units."""

    @staticmethod
    def is_meant(given: Mapping[str, Any]) -> bool:
        return True

    @property
    def label(self) -> str:
        return self.name or (f"{self.transform}({self.column})" if self.transform else self.column)

    @property
    def term_names(self) -> tuple[str, ...]:
        return (self.label,)

    def contrast(self, unit: str | None, levels: Mapping[str, str]) -> str:
        unit = unit or "units"
        if self.scale != 1:
            return f"per {self.scale:g} {unit}"
        return f"per {unit[:-1] if unit in _PLURALS else unit}"

    @property
    def definition(self) -> dict[str, Any]:
        base_is_a_unit = {"transform": "log"} if self.transform in ("log2", "log10") else {}
        return super().definition | base_is_a_unit

    def read(self, columns: Columns) -> Column:
        return self.transformed(columns, columns.number(self.column, self.range))

    def basis(self, values: Column, term: int) -> Column:
        centred = values - self.center if self.center else values
        return centred if self.scale == 1 else centred / self.scale
