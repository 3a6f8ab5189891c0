"""The two documents in which a study ends: the analyst's findings, and each site's copy."""

# mypy: disable-error-code="prop-decorator"

from typing import Any, Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field, computed_field

from rifl.results.analyses import AnyResult, MaximinResult
from rifl.results.maximin import MaximinModel
from rifl.results.sites import SiteReport
from rifl.results.targets import Record, Target
from rifl.schema import Digest, Name, StudyId
from rifl.study.analysis import Analysis
from rifl.study.assumptions import Assumptions, Majority
from rifl.study.study import Study
from rifl.wire.documents import Document


class Run(Record):
    """The study behind a result."""

    id: StudyId
    hash: Digest
    study: Study
    label: Name | None = None
    """Set on a re-analysis."""
    changes: Assumptions | None = None
    """What the re-analysis assumed in place of the study."""
    created_at: AwareDatetime | None = None
    """When the study was frozen. Results of release 0.1.0 lack it."""


class Findings(Document):
    """The analyst's result. Its `targets`, `sites` and the like are its first analysis's, and are not signed
    a second time."""

    model_config = ConfigDict(extra="ignore")

    KIND = "result"

    format: int = 2
    name: Name
    method_version: int
    seed: int
    analyses: tuple[AnyResult, ...] = Field(min_length=1)
    run: Run | None = None
    only_site: Name | None = None
    """Set when all other sites have been left out."""

    @classmethod
    def upgraded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Format 1 held its one analysis among its own fields."""
        run = fields.get("run")
        if run and run.get("label"):
            run = run | {"changes": {name: fields[name] for name in Assumptions.model_fields}}
        return fields | {"analyses": [fields], "run": run}

    def each(self) -> list[Self]:
        """The findings of each analysis on its own."""
        if len(self.analyses) == 1:
            return [self]
        return [self.model_copy(update={"name": one.name, "analyses": (one,)}) for one in self.analyses]

    def for_site(self, site: str) -> Self:
        analyses = tuple(analysis.for_site(site) for analysis in self.analyses)
        return self.model_copy(update={"analyses": analyses, "only_site": site})

    def for_readers(self) -> Self:
        analyses = tuple(analysis.for_readers() for analysis in self.analyses)
        return self.model_copy(update={"analyses": analyses, "only_site": "readers"})

    @property
    def own_site(self) -> str | None:
        """Whose copy this is. The readers' copy is no site's."""
        return self.only_site if self.analyses[0].sites else None

    @property
    def planned(self) -> Analysis | None:
        """The first analysis, as the study states it."""
        stated = self.run.study.analyses if self.run else ()
        return next((analysis for analysis in stated if analysis.name == self.analyses[0].name), None)

    @computed_field
    @property
    def analysis(self) -> str:
        return self.analyses[0].analysis

    @computed_field
    @property
    def measure(self) -> str:
        return self.analyses[0].measure

    @computed_field
    @property
    def alpha(self) -> float:
        return self.analyses[0].alpha

    @computed_field
    @property
    def majority(self) -> Majority:
        return self.analyses[0].majority

    @computed_field
    @property
    def agree_on(self) -> Literal["model", "target"] | tuple[str, ...]:
        return self.analyses[0].agree_on

    @computed_field
    @property
    def simultaneous(self) -> bool:
        return self.analyses[0].simultaneous

    @computed_field
    @property
    def targets(self) -> tuple[Target, ...]:
        return self.analyses[0].targets

    @computed_field
    @property
    def sites(self) -> tuple[SiteReport, ...]:
        return self.analyses[0].sites

    @computed_field
    @property
    def maximin(self) -> MaximinModel | None:
        first = self.analyses[0]
        return first.maximin if isinstance(first, MaximinResult) else None


class SiteCopy(Document):
    """A site's result. Its own entries in `findings` prove which of its answers were used."""

    model_config = ConfigDict(extra="ignore")

    KIND = "site-copy"

    format: int = 2
    study: Digest
    site: Name
    result: Digest
    """Of the analyst's result."""
    findings: Findings

    @classmethod
    def upgraded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"findings": Findings.upgraded(fields["findings"]) | {"format": 2}}
