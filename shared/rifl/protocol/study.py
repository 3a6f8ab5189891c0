"""A study, as its file and the REST body give it."""

import tomllib
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints

from rifl import limits
from rifl.errors import InputError
from rifl.protocol.documents import Message, Name
from rifl.protocol.model import Covariate, Level, Model
from rifl.protocol.options import Maximin, Options, Regression, Tate

Duration = Annotated[str, StringConstraints(pattern=r"^[1-9][0-9]{0,3}[smhd]$")]
AgreeOn = Literal["model", "target"] | tuple[Name, ...]
Alpha = Annotated[float, Field(ge=0.001, le=0.5)]
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def duration(text: str) -> timedelta:
    return timedelta(seconds=int(text[:-1]) * _SECONDS[text[-1]])


class Criterion(Message):
    """Keeps a row whose value is among `one_of`, or between `min` and `max` inclusive."""

    column: Name
    one_of: tuple[Level, ...] | None = Field(default=None, max_length=limits.LEVELS)
    min: float | None = None
    max: float | None = None


class Majority(Message):
    """How much of the consortium is assumed to agree. With nothing set: more than half the sites."""

    sites: int | None = Field(default=None, ge=2, le=limits.SITES)
    share: float | None = Field(default=None, ge=0.5, le=1)
    """At least this share of the sites, and more than half."""
    patients: float | None = Field(default=None, ge=0.5, lt=1)
    """Three or more sites that hold more than this share of the patients."""
    sizes: dict[Name, Annotated[int, Field(ge=1, le=10**9)]] = Field(default={}, max_length=limits.SITES)
    """With `patients`: each site's size, so that a silent site can be allowed for."""


class Combination(Message):
    name: Name
    weights: dict[Name, float] = Field(min_length=1, max_length=limits.HIGHDIM_TERMS)


class SquaredNorm(Message):
    name: Name = "squared norm"
    squared_norm: Literal[True] | tuple[Name, ...]
    """`true` for every term, or a list of terms."""


class Study(Message):
    name: Name
    description: str = Field(default="", max_length=5000, pattern=r"^[^\x00-\x08\x0b-\x1f\x7f-\x9f]*$")
    dataset: Name = "default"
    sites: tuple[Name, ...] | None = Field(default=None, min_length=1, max_length=limits.SITES)
    """By default, every enrolled site."""
    analysis: Options = Regression()
    model: Model
    include: tuple[Criterion, ...] = Field(default=(), max_length=limits.CRITERIA)
    targets: tuple[Name | Combination | SquaredNorm, ...] | None = Field(
        default=None, min_length=1, max_length=limits.TARGETS
    )
    """By default, every term."""
    majority: Majority = Majority()
    agree_on: AgreeOn = "model"
    alpha: Alpha = 0.05
    simultaneous: bool = False
    resamples: int = Field(default=1000, ge=100, le=limits.RESAMPLES)
    seed: int | None = Field(default=None, ge=0, lt=2**53)
    """By default, the coordinator draws one."""
    deadline: Duration = "7d"
    """How long each round stays open, as in `90s`, `30m`, `48h` or `7d`."""
    quorum: int | None = Field(default=None, ge=1, le=limits.SITES)
    """How many sites must have replied for a round to close at its deadline; by default, more than half."""
    share_estimates: bool = False
    """Whether every site gets the other sites' estimates and standing."""

    @classmethod
    def from_text(cls, text: str, source: str = "The study") -> Self:
        """Read TOML or JSON."""
        if text.lstrip().startswith("{"):
            return cls.parse(text, source)
        try:
            return cls.parse(tomllib.loads(text), source)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{source} is not valid TOML: {error}") from None

    @classmethod
    def from_file(cls, path: Path | str) -> Self:
        return cls.from_text(Path(path).read_text("utf-8-sig"), str(path))

    @property
    def target_site(self) -> str | None:
        """The site that stands for the target population. It has covariates and no outcome."""
        return self.analysis.target_site if isinstance(self.analysis, Tate | Maximin) else None

    def covariates_at(self, site: str) -> tuple[Covariate, ...]:
        """The covariates that a site reads: a target site has no treatment."""
        if site == self.target_site and isinstance(self.analysis, Tate):
            return tuple(c for c in self.model.covariates if c.label != self.analysis.treatment)
        return self.model.covariates
