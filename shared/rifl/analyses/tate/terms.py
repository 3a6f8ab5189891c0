"""The parts of a treatment-effect model."""

from typing import cast

from rifl.study.analysis import Analysis
from rifl.study.covariates.covariate import Term
from rifl.study.options import Tate


def is_treatment(analysis: Analysis, term: Term) -> bool:
    return term.labels[0] == cast(Tate, analysis.options).treatment


def confounder_terms(analysis: Analysis) -> list[Term]:
    return [term for term in analysis.model.terms if not is_treatment(analysis, term)]


def is_logistic(analysis: Analysis) -> bool:
    return analysis.model.family == "logistic"
