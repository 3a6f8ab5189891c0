"""A study's own words for its columns. They are no part of an analysis, so no answer depends on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rifl import limits
from rifl.schema import Message, Name
from rifl.study.analysis import Analysis
from rifl.study.covariates.covariate import Covariate, Factor, Term
from rifl.study.covariates.spline import Spline
from rifl.study.criteria import Criterion
from rifl.study.model import Model
from rifl.study.outcomes import Timed
from rifl.study.variables import Transformed
from rifl.text import either, listing


class Label(Message):
    label: Name | None = None
    unit: Name | None = None
    """Of the column's own numbers, as it reads after "per" and any `scale`."""
    levels: dict[Name, Name] = Field(default={}, max_length=limits.LEVELS)
    """By level or band. Each stands alone in a finding, as "Aspirin" does."""


def _spelt_out(given: Any) -> Any:
    return {"label": given} if isinstance(given, str) else given


Labels = Annotated[
    dict[Name, Annotated[Label, BeforeValidator(_spelt_out)]], Field(max_length=limits.HIGHDIM_TERMS)
]
_NONE = Label()


def require_used(labels: Mapping[str, Label], analyses: Sequence[Analysis]) -> None:
    """Raise `ValueError` unless each label is for an outcome or covariate, and for levels that it has."""
    levels: dict[str, set[str]] = {a.model.outcome.label: set() for a in analyses if a.model.family}
    for analysis in analyses:
        groups = (analysis.arm, analysis.subgroup.by if analysis.subgroup else None)
        for covariate in filter(None, (*analysis.model.variables.values(), *groups)):
            for key in (covariate.label, covariate.column):
                levels.setdefault(key, set()).update(covariate.categories)
        if isinstance(outcome := analysis.model.outcome, Timed) and outcome.clock:
            levels.setdefault(outcome.clock, set())
        for criterion in analysis.include:
            levels.setdefault(criterion.column, set()).update(criterion.one_of or ())
    for key, label in labels.items():
        if key not in levels:
            raise ValueError(
                f"labels: {key!r} is neither an outcome nor a covariate; write one of {listing([*levels])}"
            )
        if unknown := [level for level in label.levels if level not in levels[key]]:
            remedy = f"write one of {listing(sorted(levels[key]))}" if levels[key] else "remove `levels`"
            raise ValueError(f"labels.{key}.levels: {unknown[0]!r} is not a level of {key}; {remedy}")


@dataclass(frozen=True)
class Naming:
    """The parts of a model in the study's words, or else by their columns."""

    model: Model
    labels: Mapping[str, Label]

    @property
    def outcome(self) -> str:
        column = self.model.outcome.label
        given = self.labels.get(column, _NONE)
        return _with_unit(given.label or column, given.unit)

    @property
    def time_unit(self) -> str | None:
        """Of follow-up, if it is known."""
        if not isinstance(outcome := self.model.outcome, Timed):
            return None
        return self.labels.get(outcome.clock, _NONE).unit if outcome.clock else "days"

    @property
    def covariates(self) -> str:
        return listing([self.covariate(covariate) for covariate in self.model.covariates], 20)

    def name(self, name: str) -> str:
        """Of the covariate that the study calls so."""
        return self.covariate(next(c for c in self.model.covariates if c.label == name))

    def covariate(self, covariate: Covariate) -> str:
        given = self._given(covariate)
        if given.label and covariate.label not in self.labels and (transform := _transform(covariate)):
            return f"{transform}({given.label})"
        return given.label or covariate.label

    def measurement(self, covariate: Covariate) -> str:
        """As Table 1 describes it."""
        return _with_unit(self.covariate(covariate), self._unit(covariate))

    def level(self, covariate: Covariate, level: str) -> str:
        return self._given(covariate).levels.get(level, level)

    def point(self, spline: Spline, value: float, *, contrast: bool = True) -> str:
        """Of its curve: "Age 80 years, against 65"."""
        own = " ".join(filter(None, [self.covariate(spline), f"{value:.15g}", self._unit(spline)]))
        return f"{own}, against {spline.origin:.15g}" if contrast else own

    def criterion(self, criterion: Criterion, verb: str = "was") -> str:
        """As in "Age (years) was at least 18"."""
        given = self.labels.get(criterion.column, _NONE)
        name = _with_unit(given.label or criterion.column, given.unit)
        if criterion.one_of:
            return f"{name} {verb} {either([given.levels.get(value, value) for value in criterion.one_of])}"
        ends = {"at least": criterion.min, "at most": criterion.max}
        bounds = " and ".join(f"{words} {end:.15g}" for words, end in ends.items() if end is not None)
        return f"{name} {verb} {bounds}"

    def term(self, term: Term, *, contrast: bool = True) -> str:
        """What its coefficient compares: "Aspirin, against none", or "Age, per 10 years"."""
        parts = [self._factor(factor) for factor in term.factors]
        if not contrast:
            return " by ".join(name for name, _ in parts)
        if len(parts) == 1:
            return ", ".join(parts[0])
        return " by ".join(f"{name} ({against})" for name, against in parts)

    def _factor(self, factor: Factor) -> tuple[str, str]:
        covariate, given = factor.covariate, self._given(factor.covariate)
        contrast = covariate.contrast(self._unit(covariate), given.levels)
        if factor.level is None and len(covariate.term_names) == 1:
            return self.covariate(covariate), contrast
        if factor.level is not None:
            level = covariate.categories[factor.level]
            if level in given.levels:
                return given.levels[level], contrast
            if given.label:
                return f"{given.label} {level}", contrast
        return covariate.term_names[factor.term], contrast

    def _given(self, covariate: Covariate) -> Label:
        return self.labels.get(covariate.label) or self.labels.get(covariate.column, _NONE)

    def _unit(self, covariate: Covariate) -> str | None:
        """A transformed number is no longer in its column's unit."""
        return None if _transform(covariate) else self._given(covariate).unit


def _transform(covariate: Covariate) -> str | None:
    return covariate.transform if isinstance(covariate, Transformed) else None


def _with_unit(name: str, unit: str | None) -> str:
    return f"{name} ({unit})" if unit else name
