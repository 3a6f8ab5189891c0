"""Absolute risks, as a study states them."""

from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, field_validator

from rifl import limits
from rifl.models.grid import Grid
from rifl.study.covariates.covariate import Covariate
from rifl.study.model import Model
from rifl.study.options import Options
from rifl.study.outcomes import Timed
from rifl.study.question import Question

MOST_TIMES, MOST_ARMS = 24, 8

Time = Annotated[float, Field(ge=1e-9, le=1e12)]
Quantity = Literal["risk", "restricted mean survival", "restricted mean time lost"]


class Difference(NamedTuple):
    """A target: one arm less the reference, at the horizon."""

    name: str
    arm: int
    quantity: Quantity


class Risk(Options):
    """Each arm's risk, over time if the outcome has times, and its difference from the reference arm's."""

    FEWEST_SOURCES = 1
    UNIT_FREE = True
    TAKES_TARGETS = False

    kind: Literal["risk"] = "risk"
    times: tuple[Time, ...] = Field(default=(), max_length=MOST_TIMES)
    """The grid of the curves, rising, in the units of the outcome's time."""
    horizon: Time | None = None
    """When the arms are compared; by default, the last time. It joins the grid."""

    @property
    def grid(self) -> Grid:
        horizon = self.horizon or max(self.times, default=None)
        return Grid(tuple(sorted({*self.times, horizon})), horizon) if horizon else Grid()

    @property
    def definition(self) -> dict[str, Any]:
        """Two ways to state one grid are one question."""
        return {"kind": self.kind, "grid": tuple(self.grid)}

    def model_of(self, model: Model, arm: Covariate | None) -> Model:
        """Its one covariate is the arm. What only a regression reads is left at its default."""
        if not model.family or model.outcome.KIND not in ("binary", "time_to_event"):
            raise ValueError('risks need a `model` whose outcome is an event, as with family = "cox"')
        if arm and arm.column in {use.column for use in model.outcome.uses}:
            raise ValueError(f"arm: {arm.column!r} is part of the outcome; choose another column")
        unread = ("ties", "strata", "offset", "estimator", "variance")
        defaults = {name: Model.model_fields[name].default for name in unread}
        return model.of_arm(arm).model_copy(update=defaults)

    def require(self, question: Question) -> None:
        outcome, grid = question.model.outcome, self.grid
        if not isinstance(outcome, Timed):
            if grid.horizon:
                raise ValueError("remove `analysis.times` and `horizon`: this outcome has no `time`")
        elif not grid.horizon:
            raise ValueError("give the grid of the curves, as in `analysis.times = [30, 90, 180]`")
        elif outcome.entry:
            raise ValueError("remove `outcome.entry`: risks need each patient followed from time zero")
        elif outcome.horizon and grid.times[-1] > outcome.horizon:
            raise ValueError(
                f"analysis.times: follow-up is censored at {outcome.horizon:g}, before {grid.times[-1]:g}; "
                "end the grid there, or raise `outcome.horizon`"
            )
        if len(grid.times) > MOST_TIMES:
            raise ValueError(f"analysis.times: with the horizon they are over {MOST_TIMES}; list fewer")
        if len(arms_of(question)) > MOST_ARMS:
            raise ValueError(f"arm: risks compare up to {MOST_ARMS} groups; merge levels")
        if any(len(target.name) > limits.NAME_LENGTH for target in differences(question)):
            raise ValueError(
                f"arm: its targets' names pass {limits.NAME_LENGTH} characters; shorten its `name`"
            )

    @field_validator("times")
    @classmethod
    def _rise(cls, times: tuple[float, ...]) -> tuple[float, ...]:
        if any(later <= earlier for earlier, later in pairwise(times)):
            raise ValueError("list each time once, in rising order")
        return times


def arms_of(question: Question) -> tuple[str | None, ...]:
    """Without an `arm`, all patients are one group with no name."""
    return question.arm.categories if question.arm else (None,)


def quantities(question: Question) -> tuple[Quantity, ...]:
    """What is compared. Where events compete, the time without this one is not survival."""
    outcome = question.model.outcome
    if not isinstance(outcome, Timed):
        return ("risk",)
    return "risk", "restricted mean time lost" if outcome.competes else "restricted mean survival"


def differences(question: Question) -> list[Difference]:
    return [
        Difference(f"{term}: {quantity}", arm, quantity)
        for arm, term in enumerate(question.arm.term_names if question.arm else (), 1)
        for quantity in quantities(question)
    ]


def is_of_risks(target: str) -> bool:
    """Whether one of the `differences` is between proportions, and not between times."""
    return target.endswith(": risk")
