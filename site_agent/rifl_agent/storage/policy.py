"""The site's own rules. Nothing in a study can change them."""

from typing import Literal

from pydantic import Field

from rifl.disclosure.minimums import Minimums
from rifl.schema import Message, Name
from rifl.study.analysis import Analysis
from rifl.study.options import KindName
from rifl.study.study import Study
from rifl.tables.request import fold
from rifl.text import listing


class Scope(Message):
    """A set of studies. Data sets and columns go by the study's names; None admits any."""

    datasets: tuple[Name, ...] | None = None
    columns: tuple[Name, ...] | None = None
    analyses: tuple[KindName, ...] = ("regression",)

    def objection(self, analysis: Analysis, dataset: str, site: str) -> str | None:
        """Why an analysis is outside this scope, if it is."""
        if analysis.kind not in self.analyses:
            return f'`analyses` does not list "{analysis.kind}"'
        if self.datasets is not None and dataset not in self.datasets:
            return f'`datasets` does not list "{dataset}"'
        if self.columns is not None:
            allowed, read = (
                set(map(fold, self.columns)),
                dict.fromkeys(u.column for u in analysis.uses_at(site)),
            )
            if others := [column for column in read if fold(column) not in allowed]:
                return f"`columns` does not list {listing(others, 10)}"
        return None

    def objections(self, study: Study, site: str) -> list[str]:
        found = (self.objection(analysis, study.dataset, site) for analysis in study.analyses)
        return [*dict.fromkeys(filter(None, found))]


class StandingRule(Scope):
    """Approves the studies in its scope, in place of a person."""

    share_estimates: bool = False

    def covers(self, study: Study, site: str) -> bool:
        return not self.objections(study, site) and (self.share_estimates or not study.share_estimates)


class Policy(Scope):
    analyses: tuple[KindName, ...] = ("regression", "description", "risk", "feasibility")
    on_faults: Literal["wait", "decline"] = "wait"
    """Whether faulty data wait for a person, or are declined at once."""
    minimums: Minimums = Minimums()
    exact: bool = False
    """Whether answers go without noise. Two such answers can describe one patient."""
    similar_releases: int = Field(default=20, ge=1)
    """How many different questions of one outcome may be answered before a person must look."""
    min_difference: int | None = None
    """It has no effect. A site.toml from release 0.1.0 may hold it."""
    approve: tuple[StandingRule, ...] = ()
