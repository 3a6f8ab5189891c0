"""The kinds of outcome. A family says which one it models."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from rifl.arrays import Column, Floats
from rifl.schema import Name
from rifl.study.parts import Level, Range, require_distinct
from rifl.study.variables import LARGEST, Columns, Use, Variable


class Response(NamedTuple):
    """Whole columns, under the names that `Sample` gives them."""

    y: Column
    time: Floats | None = None
    entry: Floats | None = None


class Outcome(Variable):
    KIND: ClassVar[str]

    @property
    def categories(self) -> tuple[str, ...]:
        """What stands for 0 and for 1, where those are its only values."""
        return ()

    @property
    def details(self) -> list[str]:
        """Phrases for a methods paragraph."""
        return []

    @abstractmethod
    def read(self, columns: Columns) -> Response: ...


class Continuous(Outcome):
    KIND = "continuous"

    range: Range | None = None
    """Plausible values."""

    def read(self, columns: Columns) -> Response:
        y = columns.number(self.column, self.range)
        columns.refuse(np.abs(y) > LARGEST, y, self.column, "is too large. Correct the cell.")
        return Response(y)


class EventCount(Continuous):
    KIND = "count"

    def read(self, columns: Columns) -> Response:
        y = super().read(columns).y
        cause = "is not a count. Correct it, or explain it under `codes`."
        columns.refuse((y < 0) | (y > np.floor(y)), y, self.column, cause)
        return Response(y)


class Binary(Outcome):
    KIND = "binary"

    event_value: Level = "1"
    non_event_value: Level = "0"

    @property
    def categories(self) -> tuple[str, ...]:
        return self.non_event_value, self.event_value

    @property
    def uses(self) -> tuple[Use, ...]:
        return (Use(self.column, as_text=True),)

    def read(self, columns: Columns) -> Response:
        return Response(columns.level(self.column, self.categories))

    @model_validator(mode="after")
    def _has_two_values(self) -> Self:
        if self.event_value == self.non_event_value:
            raise ValueError(f"`event_value` and `non_event_value` are both {self.event_value!r}; set both")
        return self


class TimeToEvent(Binary):
    KIND = "time_to_event"

    time: Name | None = None
    entry: Name | None = None
    """Delayed entry, or the start of a start-stop row."""
    start_date: Name | None = None
    end_date: Name | None = None
    """With `start_date`, in place of `time`: follow-up is the days between them."""
    horizon: float | None = Field(default=None, gt=0)
    """Follow-up is censored at this time."""
    range: Range | None = None
    """Plausible values of follow-up time."""

    @property
    def uses(self) -> tuple[Use, ...]:
        numbers = (Use(column) for column in (self.time, self.entry) if column)
        dates = (Use(column, as_text=True) for column in (self.start_date, self.end_date) if column)
        return (*super().uses, *numbers, *dates)

    @property
    def details(self) -> list[str]:
        return [f"with follow-up censored at {self.horizon:g}"] if self.horizon else []

    def read(self, columns: Columns) -> Response:
        y, time = super().read(columns).y, self._follow_up(columns)
        entry = self._entry(columns, self.entry, time) if self.entry else None
        if self.horizon is not None:
            y, time = np.where((time > self.horizon) & (y > 0), 0, y), np.minimum(time, self.horizon)
        return Response(y, time, entry)

    def _follow_up(self, columns: Columns) -> Floats:
        if self.time:
            column, time = self.time, columns.number(self.time, self.range)
            cause = "is a negative time. Correct the cell, or leave it empty."
        else:
            assert self.start_date and self.end_date
            column, time = self.end_date, columns.days_between(self.start_date, self.end_date, self.range)
            cause = f"days: it is before {self.start_date}. Correct one of the dates, or leave it empty."
        columns.refuse(time < 0, time, column, cause, "invalid_time", alone=bool(self.time))
        return time

    def _entry(self, columns: Columns, column: str, time: Floats) -> Floats:
        entry = columns.number(column)
        cause = "is not between 0 and the end of follow-up. Correct the cell, or leave it empty."
        columns.refuse((entry < 0) | (entry > time), entry, column, cause, "invalid_time", alone=False)
        too_late = (entry >= (self.horizon or np.inf)) & (entry <= time)
        columns.exclude((entry == time) | too_late, "no time at risk")
        return entry

    @model_validator(mode="after")
    def _has_follow_up(self) -> Self:
        dates = [field for field in ("start_date", "end_date") if getattr(self, field)]
        if self.time and dates:
            raise ValueError(f"remove `{dates[0]}`: follow-up comes from `time` or from two dates, not both")
        if len(dates) == 1:
            raise ValueError("give both `start_date` and `end_date`")
        if not (self.time or dates):
            raise ValueError("this family needs `time`, or `start_date` and `end_date` in its place")
        require_distinct(
            (use.column for use in self.uses), "give each part of the outcome a column of its own"
        )
        return self


AnyOutcome = Binary | Continuous | EventCount | TimeToEvent
OUTCOME_KINDS: dict[str, type[Outcome]] = {kind.KIND: kind for kind in get_args(AnyOutcome)}
