"""The site's own rules. Nothing in a study can change them."""

from pydantic import Field

from rifl.analyses.steps import Minimums
from rifl.schema import Message, Name
from rifl.study.options import AnalysisKind
from rifl.study.study import Study


class Scope(Message):
    """A set of studies. Data sets and columns go by the study's names; None admits any."""

    datasets: tuple[Name, ...] | None = None
    columns: tuple[Name, ...] | None = None
    analyses: tuple[AnalysisKind, ...] = ("regression",)

    def objection(self, study: Study, site: str) -> str | None:
        """Why the study is outside this scope, if it is."""
        if study.analysis.kind not in self.analyses:
            return f'`analyses` does not list "{study.analysis.kind}"'
        if self.datasets is not None and study.dataset not in self.datasets:
            return f'`datasets` does not list "{study.dataset}"'
        if self.columns is not None:
            allowed = {column.casefold() for column in self.columns}
            if others := [column for column in study.columns_at(site) if column.casefold() not in allowed]:
                return f"`columns` does not list {', '.join(others[:10])}"
        return None


class StandingRule(Scope):
    """Approves the studies in its scope, in place of a person."""

    share_estimates: bool = False

    def covers(self, study: Study, site: str) -> bool:
        return self.objection(study, site) is None and (self.share_estimates or not study.share_estimates)


class Policy(Scope):
    minimums: Minimums = Minimums()
    min_difference: int = Field(default=10, ge=1)
    """An answer is held when its cohort differs from an earlier release's by fewer patients."""
    approve: tuple[StandingRule, ...] = ()
