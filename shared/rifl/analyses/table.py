"""The kinds of analysis. Each is imported when it is needed, since some bring Numba with them."""

from typing import Literal, assert_never

from rifl.analyses.kind import AnalysisKind, Words
from rifl.study.options import KindName


def kind_of(name: KindName) -> AnalysisKind:
    match name:
        case "regression":
            from rifl.analyses.regression.kind import KIND
        case "highdim":
            from rifl.analyses.highdim.kind import KIND
        case "tate":
            from rifl.analyses.tate.kind import KIND
        case "maximin":
            from rifl.analyses.maximin.kind import KIND
        case "description":
            from rifl.analyses.description.kind import KIND
        case "risk":
            from rifl.analyses.risk.kind import KIND
        case "feasibility":
            from rifl.analyses.feasibility.kind import KIND
        case _:
            assert_never(name)
    return KIND


def words_of(name: KindName | Literal["summaries"]) -> Words:
    match name:
        case "summaries":
            return Words("Combined site summaries")
        case "regression":
            from rifl.analyses.regression.words import WORDS
        case "highdim":
            from rifl.analyses.highdim.words import WORDS
        case "tate":
            from rifl.analyses.tate.words import WORDS
        case "maximin":
            from rifl.analyses.maximin.words import WORDS
        case "description":
            from rifl.analyses.description.words import WORDS
        case "risk":
            from rifl.analyses.risk.words import WORDS
        case "feasibility":
            from rifl.analyses.feasibility.words import WORDS
        case _:
            assert_never(name)
    return WORDS
