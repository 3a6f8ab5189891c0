"""This package's entry in the table of analyses."""

from rifl.analyses.kind import AnalysisKind
from rifl.analyses.regression.combination import check, combine
from rifl.analyses.regression.site import answer, messages

KIND = AnalysisKind(answer, check, combine, messages)
