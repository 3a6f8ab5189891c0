"""What one analysis ends in: intervals for a majority's effects, or a maximin model."""

from typing import Annotated, Literal, Self

from pydantic import Field

from rifl.models.family import Measure
from rifl.results.maximin import MaximinModel
from rifl.results.sites import SiteReport
from rifl.results.targets import Record, Target
from rifl.schema import Name
from rifl.study.assumptions import Majority
from rifl.study.options import KindName


class AnalysisResult(Record):
    """Numbers are on the coefficient scale."""

    name: Name
    analysis: KindName | Literal["summaries"]
    measure: Measure | Literal["ratio", "estimate"] = "estimate"
    alpha: float
    majority: Majority
    agree_on: Literal["model", "target"] | tuple[str, ...]
    simultaneous: bool = False
    targets: tuple[Target, ...]
    sites: tuple[SiteReport, ...]

    def for_site(self, site: str) -> Self:
        """The consortium's intervals, and nothing about another site."""
        own = tuple(report for report in self.sites if report.name == site)
        return self.model_copy(
            update={"sites": own, "targets": tuple(t.for_site(site) for t in self.targets)}
        )


class MaximinResult(AnalysisResult):
    analysis: Literal["maximin"]
    maximin: MaximinModel | None = None

    def for_site(self, site: str) -> Self:
        """The model, and so each estimate, may be one hospital's own."""
        copy = super().for_site(site)
        targets = tuple(target.model_copy(update={"estimate": None}) for target in copy.targets)
        return copy.model_copy(update={"targets": targets, "maximin": None})


AnyResult = Annotated[MaximinResult | AnalysisResult, Field(union_mode="left_to_right")]
