"""The model that a study asks each site to fit. It is data: nothing in it is ever evaluated."""

import difflib
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from rifl import limits
from rifl.schema import Message, Name


def require_distinct(items: Iterable[Hashable], remedy: str = "remove one") -> None:
    if repeated := [item for item, count in Counter(items).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} appears twice; {remedy}")


def require_known(field: str, names: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in names:
        if name not in known:
            folded = {other.casefold(): other for other in known}
            near = difflib.get_close_matches(name.casefold(), folded, n=5, cutoff=0.4) or list(folded)[:5]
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
Level = Annotated[Name, Field(coerce_numbers_to_str=True)]
Range = Annotated[tuple[float, float], AfterValidator(_rising)]
Family = Literal["logistic", "gaussian", "poisson", "risk_ratio", "cox"]
Transform = Literal["log", "log1p", "log2", "log10", "sqrt", "square", "inverse"]


class _Part(Message):
    def _forbid(self, fields: str, because: str, prefix: str = "") -> None:
        """Refuse any of these fields that is not at its default."""
        for field in fields.split():
            if getattr(self, field) != type(self).model_fields[field].default:
                raise ValueError(f"remove `{prefix}{field}`: {because}")


class Variable(_Part):
    column: Name
    transform: Transform | None = None


class Covariate(Variable):
    """A number (transformed, then centred and scaled), a number cut into bands, or a category."""

    type: Literal["numeric", "categorical"] = "numeric"
    name: Name | None = None
    """What its terms are called; by default the column, or `log(column)` under a transform."""
    levels: tuple[Level, ...] = Field(default=(), max_length=limits.LEVELS)
    """The reference level first."""
    cuts: Annotated[tuple[float, ...], Field(max_length=limits.LEVELS - 1), AfterValidator(_rising)] = ()
    """Rising cut points; each band includes its lower end, and the lowest band is the reference."""
    center: float = Field(default=0, ge=-1e15, le=1e15)
    scale: float = Field(default=1, ge=1e-15, le=1e15)
    range: Range | None = None
    """Plausible values, in the column's own units."""

    @property
    def label(self) -> str:
        return self.name or (f"{self.transform}({self.column})" if self.transform else self.column)

    @property
    def categories(self) -> tuple[str, ...]:
        """The reference first; empty for a number."""
        if not self.cuts:
            return self.levels
        cuts = [f"{cut:.15g}" for cut in self.cuts]
        return (f"<{cuts[0]}", *(f"[{low},{high})" for low, high in pairwise(cuts)), f">={cuts[-1]}")

    @property
    def width(self) -> int:
        """How many terms it has."""
        return len(self.cuts) or max(len(self.levels) - 1, 1)

    @property
    def terms(self) -> tuple["Term", ...]:
        if not self.categories:
            return (Term(self.label, ((self, None),)),)
        levels = enumerate(self.categories[1:], start=1)
        return tuple(Term(f"{self.label}={level}", ((self, index),)) for index, level in levels)

    @model_validator(mode="before")
    @classmethod
    def _levels_mean_a_category(cls, given: Any) -> Any:
        return {"type": "categorical", **given} if isinstance(given, dict) and given.get("levels") else given

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.type == "numeric":
            self._forbid("levels", 'a number has none; for a category, write type = "categorical"')
        if self.cuts:
            self._forbid("levels transform center scale", "`cuts` apply to the column's own numbers")
        elif self.type == "categorical":
            if len(self.levels) < 2:
                raise ValueError("a category needs two or more `levels`, the reference first")
            require_distinct(self.levels, "remove one from `levels`")
            self._forbid("transform center scale range", "it applies to a number, not to a category")
        return self


@dataclass(frozen=True)
class Term:
    """One column of the design matrix: the product of its factors."""

    name: str
    factors: tuple[tuple[Covariate, int | None], ...]  # a category's index, or None for a number


class Outcome(_Part):
    column: Name
    event_value: Level = "1"
    non_event_value: Level = "0"
    time: Name | None = None
    entry: Name | None = None
    """Delayed entry, or the start of a start-stop row."""
    start_date: Name | None = None
    end_date: Name | None = None
    """With `start_date`, in place of `time`: follow-up is the days between them."""
    horizon: float | None = Field(default=None, gt=0)
    """Follow-up is censored at this time."""
    range: Range | None = None
    """Plausible values of a measured or counted outcome, or of follow-up time."""

    @property
    def values(self) -> tuple[str, str]:
        """What stands for 0 and for 1."""
        return self.non_event_value, self.event_value

    @property
    def dates(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.start_date, self.end_date)))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.column, self.time, self.entry, *self.dates)))

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.event_value == self.non_event_value:
            raise ValueError(f"`event_value` and `non_event_value` are both {self.event_value!r}; set both")
        if self.time:
            self._forbid("start_date end_date", "follow-up comes from `time` or from two dates, not both")
        if len(self.dates) == 1:
            raise ValueError("give both `start_date` and `end_date`")
        require_distinct(self.columns, "give each part of the outcome a column of its own")
        return self


class Model(_Part):
    family: Family
    outcome: Outcome
    covariates: tuple[Covariate, ...] = Field(max_length=limits.HIGHDIM_TERMS)
    interactions: tuple[tuple[Name, Name], ...] = Field(default=(), max_length=limits.TERMS)
    """Pairs of covariates; their terms are named `AGE:SEX=M`."""
    ties: Literal["efron", "breslow"] = "efron"
    strata: Name | None = None
    offset: Variable | None = None
    weights: Name | None = None
    cluster: Name | None = None
    patient: Name | None = None
    """The column that tells patients apart, where one may have several rows."""
    estimator: Literal["bias_reduced", "ml"] = "bias_reduced"
    variance: Literal["model", "sandwich", "robust"] | None = None
    """By default, the one that is calibrated at small sites for this model."""

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """In the order of the design matrix, without an intercept."""
        own = {covariate.label: covariate.terms for covariate in self.covariates}
        crossed = (
            Term(f"{a.name}:{b.name}", a.factors + b.factors)
            for first, second in self.interactions
            for a, b in product(own[first], own[second])
        )
        return (*(term for terms in own.values() for term in terms), *crossed)

    @cached_property
    def term_names(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.terms)

    @property
    def is_binary(self) -> bool:
        """Whether the outcome's column says only if an event happened."""
        return self.family not in ("gaussian", "poisson")

    @property
    def groupings(self) -> dict[str, str]:
        """The columns that group rows, by role."""
        roles = {"strata": self.strata, "cluster": self.cluster, "patient": self.patient}
        return {role: column for role, column in roles.items() if column}

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        for cached in ("terms", "term_names"):
            vars(copy).pop(cached, None)
        return copy

    @field_validator("covariates")
    @classmethod
    def _are_distinct(cls, covariates: tuple[Covariate, ...]) -> tuple[Covariate, ...]:
        if not covariates:
            raise ValueError('list at least one, as in { column = "AGE", type = "numeric" }')
        require_distinct((covariate.label for covariate in covariates), "remove one or give it a `name`")
        return covariates

    @model_validator(mode="after")
    def _suits_its_family(self) -> Self:
        outcome, family = self.outcome, self.family
        if family != "cox":
            self._forbid("ties strata", "only a Cox model has it")
            outcome._forbid("time entry start_date horizon", "only a Cox model has follow-up", "outcome.")
        elif not (outcome.time or outcome.dates):
            raise ValueError("a Cox model needs `outcome.time`, or `start_date` and `end_date` in its place")
        if not self.is_binary:
            outcome._forbid("event_value non_event_value", f"a {family} outcome is a number", "outcome.")
        elif family != "cox":
            outcome._forbid("range", f"a {family} outcome has two values", "outcome.")
        if self.cluster and self.variance == "model":
            raise ValueError('remove `variance`: "model" would ignore `cluster`')
        for at, covariate in enumerate(self.covariates):
            if covariate.column in (outcome.column, outcome.time, self.strata):
                role = "strata" if covariate.column == self.strata else "outcome"
                raise ValueError(f"remove `covariates[{at}]`: {covariate.column!r} is already in `{role}`")
        return self

    @model_validator(mode="after")
    def _has_distinct_terms(self) -> Self:
        widths = {covariate.label: covariate.width for covariate in self.covariates}
        for at, pair in enumerate(self.interactions):
            require_known(f"interactions[{at}]", pair, widths, "covariate")
            if pair[0] == pair[1]:
                raise ValueError(f'interactions[{at}]: name two covariates, or use transform = "square"')
        require_distinct((tuple(sorted(pair)) for pair in self.interactions), "remove one interaction")
        # Counted before any is made, since a few lines can describe millions.
        count = sum(widths.values()) + sum(widths[a] * widths[b] for a, b in self.interactions)
        if count > limits.HIGHDIM_TERMS:
            raise ValueError(
                f"{count:,} terms are more than {limits.HIGHDIM_TERMS:,}; merge levels or drop interactions"
            )
        require_distinct(self.term_names, "give one of these covariates another `name`")
        if len(longest := max(self.term_names, key=len)) > limits.NAME_LENGTH:
            raise ValueError(
                f"the term {longest[:40]!r}... is over {limits.NAME_LENGTH} characters; give a short `name`"
            )
        return self
