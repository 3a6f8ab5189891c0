"""Outcomes made of several columns, and how a family's outcome is read."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from rifl import limits
from rifl.arrays import Column, Floats
from rifl.models.family import Family
from rifl.schema import Name
from rifl.study.outcomes import (
    COMPETING,
    EVENT,
    Binary,
    Continuous,
    EventCount,
    NoOutcome,
    Outcome,
    Response,
    Timed,
    TimeToEvent,
)
from rifl.study.parts import require_distinct
from rifl.study.variables import Columns, Use
from rifl.text import listing


class _Composite(Outcome):
    name: Name | None = None
    """By default, its columns joined by "or"."""
    any_of: Sequence[Binary]

    @property
    def label(self) -> str:
        return self.name or " or ".join(self.sources)

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(part.column for part in self.any_of)

    @property
    def uses(self) -> tuple[Use, ...]:
        return tuple(use for part in self._parts for use in part.uses)

    @property
    def definition(self) -> dict[str, Any]:
        own = self.model_dump(exclude_defaults=True, exclude={"name", "any_of"})
        return own | {"any_of": [part.definition for part in self._parts]}

    @property
    def categories(self) -> tuple[str, ...]:
        return "no event", "event"

    @property
    def _codings(self) -> str:
        return listing(
            [f"({part.coding})" if part.coding else part.column for part in self.any_of], limits.COMPONENTS
        )

    @property
    def _parts(self) -> Sequence[Any]:
        """In one order, so that listing them in another gains no new noise."""
        return sorted(self.any_of, key=lambda part: part.column)

    @model_validator(mode="after")
    def _has_distinct_columns(self) -> Self:
        require_distinct(self.sources, "list its values together in `event_value`")
        return self


class AnyEvent(_Composite):
    """One event settles it. Without any, every column must be known."""

    KIND = "binary"

    any_of: tuple[Binary, ...] = Field(min_length=2, max_length=limits.COMPONENTS)

    @property
    def coding(self) -> str:
        return f"any of {self._codings}"

    def read(self, columns: Columns) -> Response:
        statuses = np.array([part.status(columns) for part in self._parts])
        happened = (statuses == EVENT).any(axis=0)
        for column in self.sources:
            columns.excuse(happened, column)
        return Response(np.where(happened, EVENT, statuses.min(axis=0)))


class FirstEvent(Timed, _Composite):
    """The earliest event, competing ones included, while it is followed."""

    any_of: tuple[TimeToEvent, ...] = Field(min_length=2, max_length=limits.COMPONENTS)
    followed: Literal["shortest", "longest"] = "shortest"
    """Which part's follow-up is the composite's, where they differ. Events after it do not count."""

    @property
    def competes(self) -> bool:
        return any(part.competes for part in self.any_of)

    @property
    def clock(self) -> str | None:
        return self.any_of[0].time

    @property
    def coding(self) -> str:
        return f"the first of {self._codings}, within the {self.followed} follow-up of any of them"

    @property
    def uses(self) -> tuple[Use, ...]:
        return (*super().uses, *([Use(self.entry)] if self.entry else []))

    def follow_up(self, columns: Columns) -> tuple[Column, Floats]:
        read = [part.follow_up(columns) for part in self._parts]
        statuses, times = (np.array(values) for values in zip(*read, strict=True))
        event, competing = (
            np.fmin.reduce(np.where(statuses == status, times, np.nan)) for status in (EVENT, COMPETING)
        )
        ending = np.fmin if self.followed == "shortest" else np.fmax
        censored, first = ending.reduce(np.where(statuses == 0, times, np.nan)), np.fmin(event, competing)
        ended, untimed = ~np.isnan(first), ((statuses > 0) & np.isnan(times)).any(axis=0)
        if self.followed == "shortest":  # to count a later event would make censoring depend on the outcome
            ended &= ~(censored < first)
        time = np.where(ended, first, censored)
        for part in self._parts:
            columns.excuse(ended, part.column)
            # Many tables give a time only where the event happened.
            columns.excuse(~untimed & ~np.isnan(time), part.time or part.end_date)
        status = np.select(
            [ended & (event == first), ended], [EVENT, COMPETING], statuses.min(axis=0).clip(max=0)
        )
        return status.astype(np.int16), time

    @model_validator(mode="after")
    def _has_one_horizon(self) -> Self:
        for at, part in enumerate(self.any_of):
            if part.horizon or part.entry:
                field = "horizon" if part.horizon else "entry"
                raise ValueError(f"move `{field}` out of `any_of[{at}]`: it holds for the whole outcome")
        return self


AnyOutcome = Binary | Continuous | EventCount | TimeToEvent | AnyEvent | FirstEvent | NoOutcome
_SINGLE = {kind.KIND: kind for kind in (Binary, Continuous, EventCount, TimeToEvent)}
_COMPOSITE = {kind.KIND: kind for kind in (AnyEvent, FirstEvent)}


def outcome_of(family: Family, given: Any) -> Outcome:
    fields = given.model_dump() if isinstance(given, Outcome) else given
    because = f"the outcome of a {family.title} has none"
    if not (isinstance(fields, dict) and "any_of" in fields):
        return _SINGLE[family.outcome].among(_SINGLE.values(), fields, because)
    if family.outcome not in _COMPOSITE:
        raise ValueError(f"remove `any_of`: {because}")
    return _COMPOSITE[family.outcome].among(_COMPOSITE.values(), fields, because)
