"""The model that a study asks each site to fit. It is data: nothing in it is ever evaluated."""

from dataclasses import dataclass
from itertools import product
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rifl import limits
from rifl.protocol.documents import Message, Name

Level = Annotated[Name, Field(coerce_numbers_to_str=True)]
Family = Literal["logistic", "gaussian", "poisson", "risk_ratio", "cox"]
Transform = Literal["log", "log1p", "log2", "log10", "sqrt", "square", "inverse"]


class Variable(Message):
    column: Name
    transform: Transform | None = None


class Covariate(Variable):
    """A number (transformed, then centred and scaled), a number cut into bands, or a category."""

    type: Literal["numeric", "categorical"] = "numeric"
    name: Name | None = None
    """What its terms are called; by default the column, or `log(column)` under a transform."""
    levels: tuple[Level, ...] = Field(default=(), max_length=limits.LEVELS)
    """The reference level first."""
    cuts: tuple[float, ...] = Field(default=(), max_length=limits.LEVELS)
    """Rising cut points; each band includes its lower end, and the lowest band is the reference."""
    center: float = 0
    scale: float = Field(default=1, gt=0)
    range: tuple[float, float] | None = None
    """Plausible values, in the column's own units."""

    @property
    def label(self) -> str:
        return self.name or (f"{self.transform}({self.column})" if self.transform else self.column)

    @property
    def categories(self) -> tuple[str, ...]:
        """The reference first; empty for a number."""
        if not self.cuts:
            return self.levels
        bands = (f"[{low:g},{high:g})" for low, high in zip(self.cuts, self.cuts[1:], strict=False))
        return (f"<{self.cuts[0]:g}", *bands, f">={self.cuts[-1]:g}")

    @property
    def terms(self) -> tuple["Term", ...]:
        if not self.categories:
            return (Term(self.label, ((self, None),)),)
        levels = enumerate(self.categories[1:], start=1)
        return tuple(Term(f"{self.label}={level}", ((self, index),)) for index, level in levels)


@dataclass(frozen=True)
class Term:
    """One column of the design matrix: the product of its factors."""

    name: str
    factors: tuple[tuple[Covariate, int | None], ...]  # a category's index, or None for a number


class Outcome(Message):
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
    range: tuple[float, float] | None = None


class Model(Message):
    family: Family
    outcome: Outcome
    covariates: tuple[Covariate, ...] = Field(min_length=1, max_length=limits.HIGHDIM_TERMS)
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

    @property
    def terms(self) -> tuple[Term, ...]:
        """In the order of the design matrix, without an intercept."""
        by_label = {covariate.label: covariate for covariate in self.covariates}
        crossed = (
            Term(f"{a.name}:{b.name}", a.factors + b.factors)
            for first, second in self.interactions
            for a, b in product(by_label[first].terms, by_label[second].terms)
        )
        return (*(term for covariate in self.covariates for term in covariate.terms), *crossed)

    @property
    def term_names(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.terms)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        labels = [covariate.label for covariate in self.covariates]
        if len(set(labels)) < len(labels):
            raise ValueError("two covariates have the same name; remove one or give it a `name`")
        if unknown := {label for pair in self.interactions for label in pair} - set(labels):
            raise ValueError(f"interactions name {sorted(unknown)}, which are not covariates")
        return self
