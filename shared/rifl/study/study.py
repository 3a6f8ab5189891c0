"""A study, as its file and the REST body give it."""

import re
import tomllib
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, TypeAdapter, field_validator, model_validator

from rifl import limits
from rifl.errors import InputError
from rifl.schema import Message, Name
from rifl.study.model import Covariate, Distinct, Level, Model, require_distinct, require_known
from rifl.study.options import Maximin, Options, Regression, Tate

_DURATION = r"^[1-9][0-9]{0,3}[smhd]$"
Terms = Annotated[tuple[Name, ...], Field(max_length=limits.HIGHDIM_TERMS), Distinct]


def _word_or_terms(*words: object, spelt: str) -> BeforeValidator:
    """Settles which side of a union is meant, so that an error speaks of that side only."""

    def choose(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return TypeAdapter(Terms).validate_python(value)
        if value not in words:
            raise ValueError(f"write {spelt} or a list of terms")
        return value

    return BeforeValidator(choose)


def _require_duration(value: Any) -> Any:
    if not (isinstance(value, str) and re.match(_DURATION, value)):
        raise ValueError('write a whole number and a unit, as in "90s", "30m", "48h" or "7d"')
    return value


Duration = Annotated[str, StringConstraints(pattern=_DURATION), BeforeValidator(_require_duration)]
AgreeOn = Annotated[
    Literal["model", "target"] | tuple[Name, ...],
    _word_or_terms("model", "target", spelt='"model", "target"'),
]
Alpha = Annotated[float, Field(ge=0.001, le=0.5)]
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def duration(text: str) -> timedelta:
    return timedelta(seconds=int(text[:-1]) * _SECONDS[text[-1]])


class Criterion(Message):
    """Keeps a row whose value is among `one_of`, or between `min` and `max` inclusive."""

    column: Name
    one_of: Annotated[tuple[Level, ...], Field(max_length=limits.LEVELS), Distinct] | None = None
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.one_of is None) == (self.min is None and self.max is None):
            raise ValueError("give either `one_of`, or `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`, so no row could pass; swap them")
        return self


class Majority(Message):
    """How much of the consortium is assumed to agree. With nothing set: more than half the sites."""

    sites: int | None = Field(default=None, ge=2, le=limits.SITES)
    share: float | None = Field(default=None, ge=0.5, le=1)
    """At least this share of the sites, and more than half."""
    patients: float | None = Field(default=None, ge=0.5, lt=1)
    """Three or more sites that hold more than this share of the patients."""
    sizes: dict[Name, Annotated[int, Field(ge=1, le=10**9)]] = Field(default={}, max_length=limits.SITES)
    """With `patients`: each site's size, so that a silent site can be allowed for."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if [self.sites, self.share, self.patients].count(None) < 2:
            raise ValueError("give only one of `sites`, `share` and `patients`")
        if self.sizes and self.patients is None:
            raise ValueError("remove `sizes`, or set `patients`")
        return self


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
    squared_norm: Annotated[Literal[True] | tuple[Name, ...], _word_or_terms(True, spelt="true")]
    """`true` for every term, or a list of terms."""


_NAME = TypeAdapter[str](Name)


def _choose_target(value: Any) -> Any:
    if isinstance(value, dict):
        return (SquaredNorm if "squared_norm" in value else Combination).model_validate(value)
    if isinstance(value, Combination | SquaredNorm):
        return value
    return _NAME.validate_python(value)


Target = Annotated[Name | Combination | SquaredNorm, BeforeValidator(_choose_target)]


class Study(Message):
    name: Name
    description: str = Field(default="", max_length=5000, pattern=r"^[^\x00-\x08\x0b-\x1f\x7f-\x9f]*$")
    dataset: Name = "default"
    sites: Annotated[tuple[Name, ...], Field(max_length=limits.SITES), Distinct] | None = None
    """By default, every enrolled site."""
    analysis: Options = Regression()
    model: Model
    include: tuple[Criterion, ...] = Field(default=(), max_length=limits.CRITERIA)
    targets: tuple[Target, ...] | None = Field(default=None, max_length=limits.TARGETS)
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
        if "\0" in text:
            raise InputError(f"{source} is not UTF-8 text, as a study must be. Save it as UTF-8.")
        if text.lstrip().startswith("{"):
            return cls.parse(text, source)
        try:
            return cls.parse(tomllib.loads(text), source)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{source} is not valid TOML: {error}") from None

    @classmethod
    def from_file(cls, path: Path | str) -> Self:
        try:
            if Path(path).stat().st_size > limits.BODY_BYTES:
                raise InputError(f"{path} is too large for a study. Give the study's TOML or JSON file.")
            text = Path(path).read_text("utf-8-sig")
        except OSError as error:
            raise InputError(f"Cannot read the study {path}: {error.strerror}. Check the path.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text, as a study must be. Save it as UTF-8.") from None
        return cls.from_text(text, str(path))

    @property
    def target_site(self) -> str | None:
        """The site that stands for the target population. It has covariates and no outcome."""
        return self.analysis.target_site if isinstance(self.analysis, Tate | Maximin) else None

    def covariates_at(self, site: str) -> tuple[Covariate, ...]:
        """The covariates that a site reads: a target site has no treatment."""
        if site == self.target_site and isinstance(self.analysis, Tate):
            return tuple(c for c in self.model.covariates if c.label != self.analysis.treatment)
        return self.model.covariates

    def criteria_at(self, site: str) -> tuple[Criterion, ...]:
        """The criteria that a site applies: a target site cannot judge outcome or treatment."""
        if site != self.target_site:
            return self.include
        unread = {*self.model.outcome.columns, *(c.column for c in self.model.covariates)}
        unread -= {covariate.column for covariate in self.covariates_at(site)}
        return tuple(criterion for criterion in self.include if criterion.column not in unread)

    def numbers_and_text_at(self, site: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The columns that a site reads as numbers, and those that it reads as text. One may be in both."""
        model, outcome = self.model, self.model.outcome
        uses: list[tuple[str | None, bool]] = [(c.column, bool(c.levels)) for c in self.covariates_at(site)]
        uses += [(criterion.column, bool(criterion.one_of)) for criterion in self.criteria_at(site)]
        if site != self.target_site:
            offset = model.offset.column if model.offset else None
            uses += [(outcome.column, model.is_binary)]
            uses += [(column, False) for column in (outcome.time, outcome.entry, offset, model.weights)]
            uses += [(column, True) for column in (*outcome.dates, *model.groupings.values())]
        numbers = dict.fromkeys(column for column, is_text in uses if column and not is_text)
        text = dict.fromkeys(column for column, is_text in uses if column and is_text)
        return tuple(numbers), tuple(text)

    def columns_at(self, site: str) -> tuple[str, ...]:
        """Every column that a site reads, by the study's name for it."""
        numbers, text = self.numbers_and_text_at(site)
        return tuple(dict.fromkeys(numbers + text))

    @field_validator("targets")
    @classmethod
    def _are_distinct(cls, targets: tuple[Target, ...] | None) -> tuple[Target, ...] | None:
        if targets == ():
            raise ValueError("the list is empty; remove it to get every term")
        require_distinct((t if isinstance(t, str) else t.name for t in targets or ()), "remove or rename one")
        return targets

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        self._require_terms()
        if self.sites is not None:
            self._require_sites(self.sites)
        self.analysis.require(self)
        return self

    def _require_terms(self) -> None:
        terms = dict.fromkeys(self.model.term_names)
        if isinstance(self.analysis, Regression) and len(terms) > limits.TERMS:
            raise ValueError(
                f"model: a regression takes up to {limits.TERMS} terms and this has {len(terms):,}; "
                'merge levels, drop covariates, or set analysis = "highdim"'
            )
        for at, target in enumerate(self.targets or ()):
            if isinstance(target, str):
                require_known(f"targets[{at}]", [target], terms, "term")
            elif isinstance(target, Combination):
                require_known(f"targets[{at}].weights", target.weights, terms, "term")
            elif target.squared_norm is not True:
                require_known(f"targets[{at}].squared_norm", target.squared_norm, terms, "term")
        if not isinstance(self.agree_on, str):
            require_known("agree_on", self.agree_on, terms, "term")

    def _require_sites(self, sites: tuple[str, ...]) -> None:
        named = {"analysis.target_site": (self.target_site,), "majority.sizes": (*self.majority.sizes,)}
        for field, names in named.items():
            if strangers := [name for name in names if name and name not in sites]:
                raise ValueError(f"{field}: {strangers[0]!r} is not in `sites`; add it there")
        for field, count in (("quorum", self.quorum), ("majority.sites", self.majority.sites)):
            if count is not None and count > len(sites):
                raise ValueError(f"{field}: {count} is more than the {len(sites)} in `sites`; lower it")
