"""Which patients a study is about."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rifl import limits
from rifl.study.parts import Distinct, Level
from rifl.study.variables import Use, Variable


class Criterion(Variable):
    """Keeps a row whose value is among `one_of`, or between `min` and `max` inclusive."""

    one_of: Annotated[tuple[Level, ...], Field(max_length=limits.LEVELS), Distinct] | None = None
    min: float | None = None
    max: float | None = None

    @property
    def uses(self) -> tuple[Use, ...]:
        return (Use(self.column, as_text=self.one_of is not None),)

    @property
    def bounds(self) -> tuple[float, float]:
        low = -float("inf") if self.min is None else self.min
        return low, float("inf") if self.max is None else self.max

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.one_of is None) == (self.min is None and self.max is None):
            raise ValueError("give either `one_of`, or `min`, `max` or both")
        if self.bounds[0] > self.bounds[1]:
            raise ValueError("`min` is above `max`, so no row could pass; swap them")
        return self


Criteria = Annotated[tuple[Criterion, ...], Field(max_length=limits.CRITERIA)]
