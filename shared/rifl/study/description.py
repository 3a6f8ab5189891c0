"""A description of the patients, as a study states it."""

from typing import Any, Literal

from pydantic import Field

from rifl import limits
from rifl.study.covariates import AnyCovariate
from rifl.study.covariates.covariate import Covariate
from rifl.study.inheritance import validated
from rifl.study.model import Model
from rifl.study.options import Options
from rifl.study.outcomes import Timed
from rifl.study.parts import require_distinct
from rifl.study.question import Question


class Description(Options):
    """Patient flow, Table 1 and the outcome, by arm."""

    FEWEST_SOURCES = 1
    UNIT_FREE = True
    TAKES_TARGETS = False

    kind: Literal["description"] = "description"
    columns: tuple[AnyCovariate, ...] | None = Field(default=None, max_length=limits.TERMS)
    """The rows of Table 1; by default, the model's covariates."""

    def model_of(self, model: Model, arm: Covariate | None) -> Model:
        """Its covariates are the arm, and then Table 1's rows."""
        kept: dict[str, Any] = {"family": model.family, "outcome": model.outcome, "patient": model.patient}
        if model.outcome.KIND == "count":
            kept["offset"] = model.offset
        elif getattr(model.outcome, "entry", None):  # start-stop rows may name their patient as a cluster
            kept["patient"] = model.patient or model.cluster
        columns = self.columns
        if columns is None:  # a model may use a column twice
            columns = tuple({covariate.column: covariate for covariate in model.covariates}.values())
        rows = [column for column in columns if arm is None or column.column != arm.column]
        if not (rows or arm or model.family):
            raise ValueError('list what to describe in `analysis.columns`, as in [{ column = "AGE" }]')
        return validated(kept | {"covariates": [arm, *rows] if arm else rows})

    def may_lack(self, question: Question) -> set[str]:
        described = (*question.model.covariates, question.model.outcome, question.model.offset)
        needed = {part.column for part in (*question.include, question.arm) if part}
        return {use.column for part in described if part for use in part.uses} - needed

    @property
    def definition(self) -> dict[str, Any]:
        """Its columns are its model's terms, which the key holds in any order."""
        return {"kind": self.kind}

    def require(self, question: Question) -> None:
        if len(question.include) > limits.CRITERIA:
            raise ValueError(f"include: a description takes up to {limits.CRITERIA} criteria in all")
        looks = (
            (c.column, "in groups" if c.categories else "as a number") for c in question.model.covariates
        )
        require_distinct(map(" ".join, looks), "describe a column at most once each way")
        cells = sum(len(covariate.categories) or 2 for covariate in question.model.covariates)
        if cells * len(question.arm.categories if question.arm else [()]) > limits.TABLE_CELLS:
            raise ValueError(f"Table 1 takes up to {limits.TABLE_CELLS:,} cells; list fewer `columns`")


def outcome_levels(model: Model) -> int:
    """How many outcomes a patient can have; zero where theirs is a number, as with recurring events."""
    outcome = model.outcome
    if isinstance(outcome, Timed):
        return 0 if outcome.entry or model.patient else 2 + outcome.competes
    return len(outcome.categories)
