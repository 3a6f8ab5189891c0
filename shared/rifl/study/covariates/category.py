"""A category, with the levels that the study lists."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from rifl import limits
from rifl.arrays import Column
from rifl.study.covariates.covariate import Grouping, Type
from rifl.study.parts import Level, require_distinct
from rifl.study.variables import Columns, Use


class Category(Grouping):
    KIND = "category"

    type: Type = "categorical"
    levels: tuple[Level, ...] = Field(default=(), max_length=limits.LEVELS)
    """The reference level first."""

    @staticmethod
    def is_meant(given: Mapping[str, Any]) -> bool:
        return given["type"] == "categorical" if "type" in given else bool(given.get("levels"))

    @property
    def categories(self) -> tuple[str, ...]:
        return self.levels

    @property
    def uses(self) -> tuple[Use, ...]:
        return (Use(self.column, as_text=True),)

    def read(self, columns: Columns) -> Column:
        return columns.level(self.column, self.levels)

    @model_validator(mode="after")
    def _has_levels(self) -> Self:
        if len(self.levels) < 2:
            raise ValueError("a category needs two or more `levels`, the reference first")
        require_distinct(self.levels, "remove one from `levels`")
        return self
