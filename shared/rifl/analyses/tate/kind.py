"""This package's entry in the table of analyses."""

from rifl.analyses.kind import AnalysisKind
from rifl.analyses.tate.combination import check, combine
from rifl.analyses.tate.site import answer, messages

KIND = AnalysisKind(answer, check, combine, messages)
