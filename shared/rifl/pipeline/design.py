"""The design matrix, and the sample around it."""

from collections.abc import Sequence

import numpy as np

from rifl.arrays import Bools, Column, Floats, Ints
from rifl.models.sample import Sample
from rifl.pipeline.rows import Rows
from rifl.study.covariates.covariate import Term

_GROUPS = ("strata", "cluster", "patient")


def sample_of(rows: Rows, terms: Sequence[Term]) -> Sample:
    """The last use of `rows`: it empties their covariates."""
    parts: dict[str, Column] = {
        role: _renumbered(values[rows.kept])
        if role in _GROUPS
        else values[rows.kept].astype(bool if role == "competing" else float, copy=False)
        for role, values in rows.roles.items()
    }
    return Sample(x=design_matrix(terms, rows.covariates, rows.kept), **parts)


def design_matrix(terms: Sequence[Term], columns: dict[str, Column], kept: Bools) -> Floats:
    """In Fortran order. Empties `columns` as it goes, so that data and design are never both held whole."""
    x = np.empty((np.count_nonzero(kept), len(terms)), order="F")
    rows = slice(None) if len(x) == len(kept) else kept
    placed: dict[tuple[str, int], Floats] = {}
    values = np.empty(0)
    for term, target in zip(terms, x.T, strict=True):
        (covariate, at), *others = term.factors
        if others:
            first, second = (placed[factor.covariate.label, factor.term] for factor in term.factors)
            np.multiply(first, second, out=target)
            continue
        if at == 0:
            values = columns.pop(covariate.label)[rows]
        target[:] = covariate.basis(values, at)
        placed[covariate.label, at] = target
    return x


def _renumbered(codes: Ints) -> Ints:
    return np.asarray((np.cumsum(np.bincount(codes) > 0) - 1)[codes])
