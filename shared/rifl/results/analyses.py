"""What one analysis ends in: intervals for a majority's effects, a maximin model, a description or risks."""

from typing import Annotated, Literal, Self

from pydantic import Field

from rifl.disclosure.summaries import FeasibilitySummary
from rifl.models.family import Measure
from rifl.results.description import DescribedPatients
from rifl.results.maximin import MaximinModel
from rifl.results.risk import Curve
from rifl.results.sites import SiteReport
from rifl.results.targets import Record, Target
from rifl.schema import Name
from rifl.study.analysis import Purpose
from rifl.study.assumptions import Majority
from rifl.study.options import KindName

_FEWEST_OTHERS = 3  # with fewer, a site could take its own part from a total and read another's


class Interaction(Record):
    """Whether one target differs between the levels of a subgroup. Levels are compared within each site."""

    target: str
    p: float | None = None
    """Of a Wald test that pools all the sites, and so is not robust. None if no site gave two levels."""
    df: int = 0
    sites: int = 0
    contrasts: tuple[Target, ...] = ()
    """Each later level less the first, with intervals that hold together under the study's assumption."""


class Subgroups(Record):
    name: str
    levels: dict[str, str]
    """For each level, the name of its analysis."""
    interactions: tuple[Interaction, ...]

    def for_site(self, site: str) -> Self:
        interactions = tuple(
            one.model_copy(
                update={
                    "p": one.p if one.sites > _FEWEST_OTHERS else None,
                    "contrasts": tuple(contrast.for_site(site) for contrast in one.contrasts),
                }
            )
            for one in self.interactions
        )
        return self.model_copy(update={"interactions": interactions})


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
    protected_sites: int = 0
    """How many of them added noise."""
    role: Purpose | None = None
    subgroup_of: Name | None = None
    """Set on the analysis of one level of another's subgroups."""
    subgroups: tuple[Subgroups, ...] = ()

    def for_site(self, site: str) -> Self:
        """The consortium's intervals, and nothing about another site."""
        own = tuple(report for report in self.sites if report.name == site)
        targets = tuple(target.for_site(site) for target in self.targets)
        subgroups = tuple(one.for_site(site) for one in self.subgroups)
        return self.model_copy(update={"sites": own, "targets": targets, "subgroups": subgroups})

    def for_readers(self) -> Self:
        """The consortium's results, and nothing about any one site."""
        return self.for_site("")


class MaximinResult(AnalysisResult):
    analysis: Literal["maximin"]
    maximin: MaximinModel | None = None

    def for_site(self, site: str) -> Self:
        """The model, and so each estimate, may be one hospital's own."""
        copy = super().for_site(site)
        targets = tuple(target.model_copy(update={"estimate": None}) for target in copy.targets)
        return copy.model_copy(update={"targets": targets, "maximin": None})


class DescriptionResult(AnalysisResult):
    analysis: Literal["description"]
    description: DescribedPatients | None = None
    """Of all the sites together. In a site's copy it is that site's alone."""
    by_site: dict[Name, DescribedPatients] = {}

    def for_site(self, site: str) -> Self:
        update: dict[str, object] = {"description": self.by_site.get(site), "by_site": {}}
        return super().for_site(site).model_copy(update=update)

    def for_readers(self) -> Self:
        """A reader may work at one of the sites, and know its part."""
        pooled = self.description.resting_on(_FEWEST_OTHERS + 1) if self.description else None
        return super().for_readers().model_copy(update={"description": pooled})


class RiskResult(AnalysisResult):
    analysis: Literal["risk"]
    curves: tuple[Curve, ...] = ()
    """One for each arm, of all the sites together."""

    def for_site(self, site: str) -> Self:
        curves = (curve.for_sites() for curve in self.curves)
        return super().for_site(site).model_copy(update={"curves": tuple(c for c in curves if c.points)})


class FeasibilityResult(AnalysisResult):
    analysis: Literal["feasibility"]
    by_site: dict[Name, FeasibilitySummary] = {}

    def for_site(self, site: str) -> Self:
        own = {name: summary for name, summary in self.by_site.items() if name == site}
        return super().for_site(site).model_copy(update={"by_site": own})


AnyResult = Annotated[
    MaximinResult | DescriptionResult | RiskResult | FeasibilityResult | AnalysisResult,
    Field(union_mode="left_to_right"),
]
