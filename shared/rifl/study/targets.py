"""What a study reports: terms, and functions of them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, field_validator

from rifl import limits
from rifl.schema import Message, Name
from rifl.study.parts import Distinct, require_distinct

Terms = Annotated[tuple[Name, ...], Field(max_length=limits.HIGHDIM_TERMS), Distinct]


def word_or_terms(*words: object, spelt: str) -> BeforeValidator:
    """Settles which side of a union is meant, so that an error speaks of that side only."""

    def choose(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return TypeAdapter(Terms).validate_python(value)
        if value not in words:
            raise ValueError(f"write {spelt} or a list of terms")
        return value

    return BeforeValidator(choose)


class Combination(Message):
    name: Name
    weights: dict[Name, float] = Field(min_length=1, max_length=limits.HIGHDIM_TERMS)

    @field_validator("weights")
    @classmethod
    def _are_usable(cls, weights: dict[str, float]) -> dict[str, float]:
        if not 1e-15 <= max(map(abs, weights.values())) <= 1e15:
            raise ValueError("the largest weight must be between 1e-15 and 1e15 in size")
        return weights


class SquaredNorm(Message):
    name: Name = "squared norm"
    squared_norm: Annotated[Literal[True] | tuple[Name, ...], word_or_terms(True, spelt="true")]
    """`true` for every term, or a list of terms."""


_NAME = TypeAdapter[str](Name)


def _choose_target(value: Any) -> Any:
    if isinstance(value, dict):
        return (SquaredNorm if "squared_norm" in value else Combination).model_validate(value)
    if isinstance(value, Combination | SquaredNorm):
        return value
    return _NAME.validate_python(value)


StatedTarget = Annotated[Name | Combination | SquaredNorm, BeforeValidator(_choose_target)]


def name_of(target: StatedTarget) -> str:
    return target if isinstance(target, str) else target.name


def _are_distinct(targets: tuple[StatedTarget, ...]) -> tuple[StatedTarget, ...]:
    if not targets:
        raise ValueError("the list is empty; remove it to get every term")
    require_distinct(map(name_of, targets), "remove or rename one")
    return targets


Targets = Annotated[tuple[StatedTarget, ...], Field(max_length=limits.TARGETS), AfterValidator(_are_distinct)]
