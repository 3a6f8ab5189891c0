"""This package's entry in the table of analyses."""

from rifl.analyses.description.combination import check, combine
from rifl.analyses.description.site import answer
from rifl.analyses.kind import AnalysisKind
from rifl.disclosure.summaries import ArmSummary, DescriptionSummary, Distribution

KIND = AnalysisKind(answer, check, combine, lambda _: (DescriptionSummary, ArmSummary, Distribution))
