"""What a study assumes of its sites, and how sure its intervals are."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rifl import limits
from rifl.schema import Message, Name
from rifl.study.targets import word_or_terms

AgreeOn = Annotated[
    Literal["model", "target"] | tuple[Name, ...],
    word_or_terms("model", "target", spelt='"model", "target"'),
]
Alpha = Annotated[float, Field(ge=0.001, le=0.5)]
Resamples = Annotated[int, Field(ge=100, le=limits.RESAMPLES)]


class Majority(Message):
    """How much of the consortium is assumed to agree. With nothing set: more than half the sites."""

    sites: int | None = Field(default=None, ge=2, le=limits.SITES)
    share: float | None = Field(default=None, ge=0.5, le=1)
    """At least this share of the sites, and more than half."""
    patients: float | None = Field(default=None, ge=0.5, lt=1)
    """Three or more sites that hold more than this share of the patients."""
    sizes: dict[Name, Annotated[int, Field(ge=1, le=10**9)]] = Field(default={}, max_length=limits.SITES)
    """With `patients`: each site's size, so that a silent site can be allowed for."""
    undecided: bool = Field(default=False, exclude=True)
    """As in the template. Such a study can be tried out, but not sent to a consortium."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if [self.sites, self.share, self.patients].count(None) < 2:
            raise ValueError("give only one of `sites`, `share` and `patients`")
        if self.sizes and self.patients is None:
            raise ValueError("remove `sizes`, or set `patients`")
        return self


class Assumptions(Message):
    """A field left out keeps the study's value."""

    majority: Majority | None = None
    agree_on: AgreeOn | None = None
    alpha: Alpha | None = None
    simultaneous: bool | None = None

    @property
    def stated(self) -> dict[str, Any]:
        return {
            name: value for name in Assumptions.model_fields if (value := getattr(self, name)) is not None
        }


class Reanalysis(Assumptions):
    """Other assumptions for the same answers, in each of the study's analyses."""

    label: Name
