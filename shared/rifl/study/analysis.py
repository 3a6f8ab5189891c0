"""One analysis of a study, with all that it inherits filled in."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, Self

from pydantic import model_validator

from rifl.schema import Name
from rifl.study.covariates import AnyGrouping
from rifl.study.criteria import Criteria, Criterion
from rifl.study.kinds import AnyOptions
from rifl.study.model import Model
from rifl.study.options import KindName, Role
from rifl.study.parts import Part
from rifl.study.question import Question
from rifl.study.steps import STEP_KINDS
from rifl.study.variables import Use

Purpose = Literal["primary", "secondary", "sensitivity", "negative_control"]


class Subgroup(Part):
    """One level of one of an analysis's `subgroups`."""

    of: Name
    by: AnyGrouping
    level: int

    @property
    def category(self) -> str:
        return self.by.categories[self.level]


class Analysis(Question):
    name: Name
    options: AnyOptions
    role: Purpose | None = None
    subgroup: Subgroup | None = None
    has_baseline: bool = True
    """Whether its answers describe its covariates. They need not where another analysis does."""

    @property
    def kind(self) -> KindName:
        return self.options.kind

    @property
    def schedule(self) -> tuple[Role, ...]:
        return self.options.schedule(self.model)

    @property
    def target_site(self) -> str | None:
        return self.options.population

    def model_at(self, site: str) -> Model:
        return self.options.model_at(site, self.model)

    def criteria_at(self, site: str) -> tuple[Criterion, ...]:
        """A target site cannot judge outcome or treatment."""
        if site != self.target_site:
            return self.include
        unread = {use.column for part in (self.model.outcome, *self.model.covariates) for use in part.uses}
        unread -= {covariate.column for covariate in self.model_at(site).covariates}
        return tuple(criterion for criterion in self.include if criterion.column not in unread)

    def values_at(self, site: str) -> tuple[Use, ...]:
        """The columns whose values a site reads."""
        subgroup = [self.subgroup.by] if self.subgroup else []
        variables = (*self.model_at(site).variables.values(), *self.criteria_at(site), *subgroup)
        response = () if site == self.target_site else self.model.response_uses
        return (*(use for variable in variables for use in variable.uses), *response)

    def uses_at(self, site: str) -> tuple[Use, ...]:
        """Those, and the columns that only group rows."""
        groupings = () if site == self.target_site else self.model.groupings.values()
        return (*self.values_at(site), *(Use(column, as_text=True) for column in groupings))

    def require_sites(self, sites: Collection[str]) -> None:
        named = {"analysis.target_site": (self.target_site,), "majority.sizes": (*self.majority.sizes,)}
        for field, names in named.items():
            if strangers := [name for name in names if name and name not in sites]:
                raise ValueError(f"{field}: {strangers[0]!r} is not in `sites`; add it there")
        sources = len(set(sites) - {self.target_site})
        if (self.majority.sites or 0) > sources:
            raise ValueError(
                f"majority.sites: {self.majority.sites} is more than the {sources} sites that take part; "
                "lower it"
            )
        terms = len(self.model.terms)
        if sources > (most := self.options.most_sources(terms)):
            raise ValueError(
                f"{self.kind} on {terms} terms takes up to {most} sources; list fewer in `sites`"
            )

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if self.model.steps and self.kind not in STEP_KINDS:
            raise ValueError(
                f"remove `model.{min(self.model.steps)}`: only a {' or '.join(STEP_KINDS)} analysis "
                f"can impute or weight, and this is a {self.kind} one"
            )
        self.options.require(self)
        return self


def described_once(analyses: Sequence[Analysis]) -> Iterator[Analysis]:
    """Each Table 1 is another look at the same patients, so none is asked for that another analysis gives."""
    has_description = any(analysis.kind == "description" for analysis in analyses)
    earlier: list[tuple[Criteria, set[str]]] = []
    for analysis in analyses:
        own = (
            {covariate.model_dump_json() for covariate in analysis.model.covariates}
            if analyses[1:]
            else set()
        )
        repeats = any(include == analysis.include and own <= covariates for include, covariates in earlier)
        if has_description or (repeats and analysis.role != "primary"):
            yield analysis.model_copy(update={"has_baseline": False})
            continue
        if analysis.role != "negative_control":  # which a report never leads with
            earlier.append((analysis.include, own))
        yield analysis
