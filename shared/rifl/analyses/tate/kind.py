"""This package's entry in the table of analyses."""

from rifl.analyses.kind import AnalysisKind, on_sample
from rifl.analyses.tate.combination import check, combine
from rifl.analyses.tate.site import answer, messages

KIND = AnalysisKind(on_sample(answer), check, combine, messages)
