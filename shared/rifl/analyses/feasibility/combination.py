"""The coordinator's step: list what each site said."""

from collections.abc import Sequence

from rifl.analyses.exchange import expect, require, summaries
from rifl.analyses.kind import Conclusion, Transcript
from rifl.disclosure.summaries import FeasibilitySummary, Shared, Summary
from rifl.results.analyses import FeasibilityResult
from rifl.study.analysis import Analysis


def check(
    analysis: Analysis, site: str, summary: Summary, shared: Shared | None, earlier: Transcript
) -> None:
    columns = {use.column for use in analysis.uses_at(site)}
    given = expect(summary, FeasibilitySummary)
    require(shared is None and given.columns.keys() == columns, "a verdict on each column, and no note")
    require(len(given.compared) in (0, 2), "two counts for the exposure, or none")


def combine(analysis: Analysis, roster: Sequence[str], transcript: Transcript, seed: int) -> Conclusion:
    by_site = summaries(transcript[0] if transcript else {}, FeasibilitySummary)
    measure = analysis.model.distribution.measure if analysis.model.family else "difference"
    return Conclusion(measure, (), shape=FeasibilityResult, particulars={"by_site": by_site})
