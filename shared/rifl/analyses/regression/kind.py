"""This package's entry in the table of analyses."""

from rifl.analyses.kind import Kind
from rifl.analyses.regression.combination import check, combine
from rifl.analyses.regression.site import answer, messages

KIND = Kind(answer, check, combine, messages)
