"""The kinds of outcome. A family says which one it models."""

from abc import abstractmethod
from itertools import chain
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from rifl.arrays import Bools, Column, Floats
from rifl.schema import Name
from rifl.study.parts import Part, Range, Values, in_any_order, listed, require_distinct
from rifl.study.variables import LARGEST, Columns, Use, Variable, read_groups
from rifl.text import either

EVENT, COMPETING = 1, 2  # a row's status; 0 is no event, and a negative one is a gap


class Response(NamedTuple):
    """Whole columns, under the names that `Sample` gives them."""

    y: Column
    time: Floats | None = None
    entry: Floats | None = None
    competing: Bools | None = None


class Outcome(Part):
    KIND: ClassVar[str]

    @property
    @abstractmethod
    def label(self) -> str:
        """What the study calls it."""

    @property
    @abstractmethod
    def sources(self) -> tuple[str, ...]:
        """The columns that say what happened."""

    @property
    @abstractmethod
    def uses(self) -> tuple[Use, ...]: ...

    @property
    @abstractmethod
    def definition(self) -> dict[str, Any]: ...

    @property
    def categories(self) -> tuple[str, ...]:
        """What stands for 0 and for 1, where those are its only values."""
        return ()

    @property
    def coding(self) -> str:
        """How the study defines it, for a methods paragraph; empty if its name says all."""
        return ""

    @property
    def details(self) -> list[str]:
        """Phrases for a methods paragraph."""
        return []

    @abstractmethod
    def read(self, columns: Columns) -> Response: ...


class NoOutcome(Outcome):
    """Of a model that only lists columns to describe."""

    KIND = "none"

    @property
    def label(self) -> str:
        return ""

    @property
    def sources(self) -> tuple[str, ...]:
        return ()

    @property
    def uses(self) -> tuple[Use, ...]:
        return ()

    @property
    def definition(self) -> dict[str, Any]:
        return {}

    def read(self, columns: Columns) -> Response:
        raise TypeError("There is no outcome to read.")


class _OneColumn(Variable, Outcome):
    @property
    def label(self) -> str:
        return self.column

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.column,)


class Continuous(_OneColumn):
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


class Binary(_OneColumn):
    KIND = "binary"

    event_value: Values = "1"
    non_event_value: Values = "0"
    missing_value: Values = ()
    """Values that mean "not known"."""

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(either(values) for values in self._statuses[:2])

    @property
    def coding(self) -> str:
        if (self.event_value, self.non_event_value, self.missing_value) == ("1", "0", ()):
            return ""
        none, event = self.categories
        unknown = f"; {either(listed(self.missing_value))} was unknown" if self.missing_value else ""
        return f"{self.column} {event}, against {none}{unknown}"

    @property
    def uses(self) -> tuple[Use, ...]:
        return (Use(self.column, as_text=True),)

    @property
    def definition(self) -> dict[str, Any]:
        fields = {name: value for name, value in super().definition.items() if not name.endswith("_value")}
        coded = (*self._statuses, listed(self.missing_value))
        return fields | {"values": [values and in_any_order(values) for values in coded]}

    def read(self, columns: Columns) -> Response:
        return Response(self.status(columns))

    def status(self, columns: Columns) -> Column:
        return read_groups(columns, self.column, self._statuses, listed(self.missing_value))

    @property
    def _statuses(self) -> tuple[tuple[str, ...], ...]:
        return listed(self.non_event_value), listed(self.event_value)

    @model_validator(mode="after")
    def _gives_each_value_one_meaning(self) -> Self:
        if not all(self._statuses):
            raise ValueError("`event_value` and `non_event_value` each need a value; fill the empty list")
        if both := sorted({*listed(self.event_value)} & {*listed(self.non_event_value)}):
            raise ValueError(f"`event_value` and `non_event_value` are both {both[0]!r}; set both")
        require_distinct(chain(*self._statuses, listed(self.missing_value)), "give each value one meaning")
        return self


class Timed(Outcome):
    """A time to an event."""

    KIND = "time_to_event"

    entry: Name | None = None
    """Delayed entry, or the start of a start-stop row."""
    horizon: float | None = Field(default=None, gt=0)
    """Follow-up is censored at this time."""

    @property
    @abstractmethod
    def competes(self) -> bool:
        """Whether another event can prevent it."""

    @property
    @abstractmethod
    def clock(self) -> str | None:
        """The column whose unit its times are in; None if they are days between dates."""

    @abstractmethod
    def follow_up(self, columns: Columns) -> tuple[Column, Floats]:
        """Each row's status, and its time."""

    @property
    def details(self) -> list[str]:
        return [f"with follow-up censored at {self.horizon:g}"] if self.horizon else []

    def read(self, columns: Columns) -> Response:
        status, time = self.follow_up(columns)
        entry = self._entry(columns, self.entry, time) if self.entry else None
        if self.horizon is not None:
            status = np.where((time > self.horizon) & (status > 0), 0, status)
            time = np.minimum(time, self.horizon)
        if not self.competes:
            return Response(status, time, entry)
        competing = status == COMPETING
        return Response(np.where(competing, 0, status), time, entry, competing)

    def _entry(self, columns: Columns, column: str, time: Floats) -> Floats:
        entry = columns.number(column)
        cause = "is not between 0 and the end of follow-up. Correct the cell, or leave it empty."
        columns.refuse((entry < 0) | (entry > time), entry, column, cause, "invalid_time", alone=False)
        too_late = (entry >= (self.horizon or np.inf)) & (entry <= time)
        columns.exclude((entry == time) | too_late, "no time at risk")
        return entry


class TimeToEvent(Timed, Binary):
    competing_value: Values = ()
    """Events that prevent this one. A Cox model censors at them."""
    time: Name | None = None
    start_date: Name | None = None
    end_date: Name | None = None
    """With `start_date`, in place of `time`: follow-up is the days between them."""
    range: Range | None = None
    """Plausible values of follow-up time."""

    @property
    def competes(self) -> bool:
        return bool(self.competing_value)

    @property
    def clock(self) -> str | None:
        return self.time

    @property
    def coding(self) -> str:
        if not self.competes:
            return super().coding
        own = super().coding or f"{self.column} 1, against 0"
        return f"{own}; {either(listed(self.competing_value))} was a competing event"

    @property
    def uses(self) -> tuple[Use, ...]:
        numbers = (Use(column) for column in (self.time, self.entry) if column)
        dates = (Use(column, as_text=True) for column in (self.start_date, self.end_date) if column)
        return (*super().uses, *numbers, *dates)

    def follow_up(self, columns: Columns) -> tuple[Column, Floats]:
        status = self.status(columns)
        if self.time:
            column, time = self.time, columns.number(self.time, self.range)
            cause = "is a negative time. Correct the cell, or leave it empty."
        else:
            assert self.start_date and self.end_date
            column, time = self.end_date, columns.days_between(self.start_date, self.end_date, self.range)
            cause = f"days: it is before {self.start_date}. Correct one of the dates, or leave it empty."
        columns.refuse(time < 0, time, column, cause, "invalid_time", alone=bool(self.time))
        return status, time

    @property
    def _statuses(self) -> tuple[tuple[str, ...], ...]:
        return (*super()._statuses, *([listed(self.competing_value)] if self.competes else []))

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
