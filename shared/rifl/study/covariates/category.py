"""A category, with the levels that the study lists."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, Self

from pydantic import Field, model_validator

from rifl import limits
from rifl.arrays import Column
from rifl.study.covariates.covariate import Covariate, Grouping, Type
from rifl.study.parts import Level, Values, in_any_order, listed, require_distinct
from rifl.study.variables import Columns, Use, read_groups
from rifl.text import listing


class Category(Grouping):
    KIND = "category"

    type: Type = "categorical"
    levels: tuple[Level, ...] = Field(default=(), max_length=limits.LEVELS)
    """The reference level first."""
    merge: dict[Level, Values] = Field(default={}, max_length=limits.LEVELS)
    """For any of those levels, the values of the column that make it up."""
    missing_value: Values = ()
    """Values that mean "not known"."""

    @staticmethod
    def is_meant(given: Mapping[str, Any]) -> bool:
        return given["type"] == "categorical" if "type" in given else bool(given.get("levels"))

    @property
    def categories(self) -> tuple[str, ...]:
        return self.levels

    @property
    def uses(self) -> tuple[Use, ...]:
        return (Use(self.column, as_text=True),)

    @property
    def coding(self) -> str:
        merged = [
            f"{listing(values, 20)} as {level}"
            for level, values in zip(self.levels, self._values, strict=True)
            if len(values) > 1
        ]
        if self.missing_value:
            merged.append(f"{listing(listed(self.missing_value), 20)} as unknown")
        return f"recoded, with {'; '.join(merged)}" if merged else ""

    @property
    def definition(self) -> dict[str, Any]:
        coded = {"levels": list(map(in_any_order, self._values))}
        unknown = {"missing_value": in_any_order(self.missing_value)} if self.missing_value else {}
        return coded | unknown

    def fixes(self, other: Covariate) -> bool:
        if other.column != self.column:
            return False
        if not isinstance(other, Category):
            return all(len(values) == 1 for values in self._values)
        return all(any({*ours} <= {*theirs} for theirs in other._values) for ours in self._values)

    def read(self, columns: Columns) -> Column:
        return read_groups(columns, self.column, self._values, listed(self.missing_value))

    @property
    def _values(self) -> list[tuple[str, ...]]:
        return [listed(self.merge.get(level, level)) for level in self.levels]

    @model_validator(mode="after")
    def _has_levels(self) -> Self:
        if len(self.levels) < 2:
            raise ValueError("a category needs two or more `levels`, the reference first")
        require_distinct(self.levels, "remove one from `levels`")
        if unknown := [level for level in self.merge if level not in self.levels]:
            raise ValueError(f"merge: {unknown[0]!r} is not in `levels`; add it there")
        if not all(self._values):
            raise ValueError("merge: a level's list is empty; fill it or remove it")
        values = [*chain(*self._values, listed(self.missing_value))]
        require_distinct(values, "give each value one meaning in `levels`, `merge` and `missing_value`")
        if len(values) > limits.CODED_VALUES:
            raise ValueError(f"{len(values):,} values are more than {limits.CODED_VALUES:,}; list fewer")
        return self
