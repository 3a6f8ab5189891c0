"""This package's entry in the table of analyses."""

from rifl.analyses.highdim.combination import check, combine
from rifl.analyses.highdim.site import answer, messages
from rifl.analyses.kind import AnalysisKind, on_sample

KIND = AnalysisKind(on_sample(answer), check, combine, messages)
