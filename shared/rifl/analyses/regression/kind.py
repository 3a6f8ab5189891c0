"""This package's entry in the table of analyses."""

from rifl.analyses.kind import AnalysisKind, on_sample
from rifl.analyses.regression.combination import check, combine
from rifl.analyses.regression.site import answer, messages

KIND = AnalysisKind(on_sample(answer), check, combine, messages)
