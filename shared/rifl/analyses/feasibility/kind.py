"""This package's entry in the table of analyses."""

from rifl.analyses.feasibility.combination import check, combine
from rifl.analyses.feasibility.site import answer
from rifl.analyses.kind import AnalysisKind
from rifl.disclosure.summaries import ColumnCheck, FeasibilitySummary

KIND = AnalysisKind(answer, check, combine, lambda _: (FeasibilitySummary, ColumnCheck))
