"""What the parts of a study have in common."""

import difflib
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter

from rifl import limits
from rifl.schema import Message, Name

_COMPARED = 500_000  # pairs of characters, in looking for a name like a wrong one


class Part(Message):
    @property
    def parts(self) -> dict[str, Any]:
        """Its fields, without what it has cached."""
        return {name: getattr(self, name) for name in type(self).model_fields}

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        for cached in vars(copy).keys() - type(self).model_fields.keys():
            del vars(copy)[cached]
        return copy

    @classmethod
    def among(cls, siblings: Iterable[type["Part"]], given: Any, because: str) -> Self:
        """Read one of several kinds. Another kind's field may be present only at its default."""
        if not isinstance(given, dict):
            return cls.model_validate(given)
        own = dict(given)
        for name in given:
            if name in cls.__pydantic_fields__:
                continue
            if field := next((s.model_fields[name] for s in siblings if name in s.model_fields), None):
                value = own.pop(name)
                if value not in (field.default, [], (), None) and str(value) != field.default:
                    raise ValueError(f"remove `{name}`: {because}")
        return cls.model_validate(own)


def require_distinct(items: Iterable[Hashable], remedy: str = "remove one") -> None:
    if repeated := [item for item, count in Counter(items).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} appears twice; {remedy}")


def require_known(field: str, names: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in names:
        if name not in known:
            folded = {other.casefold(): other for other in known}
            some = list(folded)[: _COMPARED // max(map(len, [name, *folded])) ** 2 + 5]
            near = difflib.get_close_matches(name.casefold(), some, n=5, cutoff=0.4) or some[:5]
            examples = ", ".join(repr(folded[other]) for other in near)
            raise ValueError(f"{field}: {name!r} is not a {kind} of the model; write one such as {examples}")


def _distinct(items: tuple[str, ...]) -> tuple[str, ...]:
    require_distinct(items)
    if not items:
        raise ValueError("the list is empty; fill it or remove it")
    return items


def _rising(values: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise(values)):
        raise ValueError("each number must be greater than the one before")
    return values


Distinct = AfterValidator(_distinct)
Rising = AfterValidator(_rising)
Level = Annotated[Name, Field(coerce_numbers_to_str=True)]
_LEVEL = TypeAdapter[str](Level)
_LEVELS = TypeAdapter[tuple[str, ...]](
    Annotated[tuple[Level, ...], Field(max_length=limits.LEVELS, fail_fast=True)]
)


def _one_or_several(given: Any) -> str | tuple[str, ...]:
    return (_LEVELS if isinstance(given, list | tuple) else _LEVEL).validate_python(given)


Values = Annotated[Level | tuple[Level, ...], BeforeValidator(_one_or_several)]
"""One value of a column, or a list of them."""


def listed(values: str | tuple[str, ...]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else values


def in_any_order(values: str | tuple[str, ...]) -> str | list[str]:
    """One spelling of the same values, so that respelling them gains no new noise."""
    first, *others = sorted(listed(values))
    return [first, *others] if others else first


Range = Annotated[tuple[float, float], Rising]
