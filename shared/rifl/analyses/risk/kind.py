"""This package's entry in the table of analyses."""

from rifl.analyses.kind import AnalysisKind
from rifl.analyses.risk.combination import check, combine
from rifl.analyses.risk.site import answer
from rifl.disclosure.summaries import ArmRisks, RiskSummary

KIND = AnalysisKind(answer, check, combine, lambda _: (RiskSummary, ArmRisks))
