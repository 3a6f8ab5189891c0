"""Feasibility, as a study states it."""

from typing import Any, Literal

from rifl import limits
from rifl.schema import Name
from rifl.study.covariates.covariate import Covariate, Factor
from rifl.study.inheritance import validated
from rifl.study.model import Model
from rifl.study.options import Options
from rifl.study.parts import require_known
from rifl.study.question import Question

_KEPT = ("family", "outcome", "strata", "offset", "weights", "cluster", "patient")


class Feasibility(Options):
    """Which sites have the model's columns, codes and patients. No effect is estimated."""

    FEWEST_SOURCES = 1
    UNIT_FREE = True
    TAKES_TARGETS = False

    kind: Literal["feasibility"] = "feasibility"
    exposure: Name | None = None
    """The term whose interval is forecast; by default, the first."""
    forecast: bool = True
    """Whether the result shows the interval to expect."""

    def model_of(self, model: Model, arm: Covariate | None) -> Model:
        if not (model.covariates or model.family):
            raise ValueError("give the `model` whose columns the sites should check")
        kept = {name: value for name, value in model.parts.items() if name in _KEPT}
        own = {covariate.column for covariate in model.covariates}
        confounders = [c for c in model.propensity_model.covariates if c.column not in own]
        return validated(kept | {"covariates": [*model.covariates, *confounders]})

    def may_lack(self, question: Question) -> set[str]:
        return _columns(question)

    @property
    def definition(self) -> dict[str, Any]:
        return {"kind": self.kind}

    def compared(self, model: Model) -> Factor | None:
        """The exposure, if it is one level against a reference."""
        terms = [term for term in model.terms if self.exposure in (None, term.name)]
        return terms[0].factors[0] if terms and terms[0].factors[0].level else None

    def require(self, question: Question) -> None:
        if len(_columns(question)) > limits.TERMS:
            raise ValueError(f"feasibility takes up to {limits.TERMS} columns; ask about the main ones")
        if self.exposure:
            require_known("analysis.exposure", [self.exposure], question.model.term_names, "term")


def _columns(question: Question) -> set[str]:
    model = question.model
    uses = (
        *(use for part in (*model.covariates, *question.include) for use in part.uses),
        *model.response_uses,
    )
    return {*(use.column for use in uses), *model.groupings.values()}
