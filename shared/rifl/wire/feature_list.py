"""A set of features as text, in a header or in the database: sorted names, joined by commas."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field, StringConstraints

Feature = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.:/=-]{1,64}$")]
FeatureList = Annotated[tuple[Feature, ...], Field(max_length=100)]


def join(features: Iterable[str]) -> str:
    return ",".join(sorted(set(features)))


def split(text: str) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()


def covers(offered: str, required: str) -> bool:
    return set(split(required)) <= set(split(offered))
