"""The site's minimums: whether it may answer at all, and which terms it must withhold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress, product

import numpy as np

from rifl import limits
from rifl.analyses.isolation import isolating_terms
from rifl.analyses.steps import Minimums
from rifl.arrays import Bools, Floats
from rifl.errors import FitError
from rifl.models.blocks import centre_of
from rifl.models.sample import Sample
from rifl.study.model import Term
from rifl.wire.outbound import Omission


def patients(sample: Sample, rows: Bools | None = None) -> int:
    """How many patients have one of these rows; by default, any row."""
    patient = sample.patient
    if patient is None and sample.entry is not None:
        patient = sample.cluster  # R's way of marking a patient's start-stop rows
    if patient is None:
        return len(sample.y) if rows is None else int(np.count_nonzero(rows))
    return int(np.count_nonzero(np.bincount(patient if rows is None else patient[rows])))


def require_size(sample: Sample, minimums: Minimums, *, family: str | None, terms: int) -> int:
    """The number of patients, if there are enough. No `family` means no outcome; no `terms`, no such rule."""
    n = patients(sample)
    if n < minimums.patients:
        raise FitError("too_few_patients", f"This site's policy needs {minimums.patients} patients.")
    if (w := sample.weights) is not None and w.sum() ** 2 < minimums.term_support * (w @ w):
        raise FitError("too_few_patients", "A few patients hold nearly all the weight. Trim the weights.")
    if any(patients(sample, rows) < minimums.events for rows in _outcomes(sample.y, family)):
        both = " and as many without" if family in ("logistic", "risk_ratio") else ""
        message = f"This site's policy needs {minimums.events} patients with an event{both}."
        raise FitError("too_few_events", message)
    if n < minimums.patients_per_term * terms:
        message = (
            f"This site's policy needs {minimums.patients_per_term:g} patients for each of {terms} terms."
        )
        raise FitError("too_many_terms", message)
    return n


def screen_terms(
    sample: Sample, minimums: Minimums, terms: Sequence[Term], *, family: str | None
) -> dict[str, Omission]:
    """The terms to withhold, by name. Declines if none is left, or if the fit would reveal a small cell.

    `terms` are the columns of `sample.x`. No `family` means no outcome, and so no small-cell rule.
    """
    covariates = _group(sample, terms)
    crossed = {
        (term.factors[0][0].label, term.factors[1][0].label) for term in terms if len(term.factors) > 1
    }
    withheld: dict[str, Omission] = {}
    for term in terms:
        counts = [patients(sample, cell) for cell in _cells(term, covariates, crossed)]
        if min(counts) < minimums.term_support:
            absent: Omission = "level_absent" if counts[0] == 0 else "reference_absent"
            withheld[term.name] = absent if min(counts) == 0 else "too_few_patients"
    if len(terms) <= limits.TERMS:
        isolating = isolating_terms(_distinct_rows(sample), minimums.term_support)
        for term in compress(terms, isolating):
            withheld.setdefault(term.name, "too_few_patients")
    if len(withheld) == len(terms):
        raise FitError("rare_terms", f"Every term rests on fewer than {minimums.term_support} patients.")

    if all(groups.discrete for groups in covariates.values()):
        cells = (cell for term in terms for cell in _cells(term, covariates, crossed))
        outcomes = _outcomes(sample.y, family)
        if any(0 < patients(sample, cell & rows) < minimums.cell for cell in cells for rows in outcomes):
            message = (
                "With only categorical covariates the fit gives back the table of outcome by level, and one "
                f"cell holds fewer than {minimums.cell} patients. Merge levels, or adjust for a number."
            )
            raise FitError("small_cell", message)
    return withheld


@dataclass(frozen=True)
class _Groups:
    """A covariate's rows by level, the reference first. A number with two values counts as two levels.

    Any other number has one group: the rows that differ from its usual value.
    """

    rows: list[Bools]

    @property
    def discrete(self) -> bool:
        return len(self.rows) > 1

    def compared(self, level: int | None) -> list[Bools]:
        return [self.rows[level or 1], self.rows[0]] if self.discrete else self.rows


def _distinct_rows(sample: Sample) -> Floats:
    """A patient's rows count once where their covariates are the same."""
    if sample.patient is None:
        return sample.x
    mixture = sample.x @ np.sqrt(np.arange(2, 2 + sample.x.shape[1]) + np.pi)  # tells rows apart
    return sample.x[np.unique(sample.patient + 1j * mixture, return_index=True)[1]]


def _group(sample: Sample, terms: Sequence[Term]) -> dict[str, _Groups]:
    # One row for each patient, lest a patient with many rows set the usual value.
    firsts = None if sample.patient is None else np.unique(sample.patient, return_index=True)[1]
    usual = centre_of(sample.x if firsts is None else sample.x[firsts[:: len(firsts) // 200 + 1]])
    levels: dict[str, list[Bools]] = {}
    groups: dict[str, _Groups] = {}
    for column, value, term in zip(sample.x.T, usual, terms, strict=True):
        (covariate, level), *others = term.factors
        if others:
            continue
        if level is not None:
            levels.setdefault(covariate.label, []).append(column != 0)
            continue
        differs = column != value
        if not differs.any():
            message = f"{term.name} takes one value here, which often means that it was not measured."
            raise FitError("constant_covariate", message)
        high = _upper_of_two(column)
        groups[covariate.label] = _Groups([differs] if high is None else [~high, high])
    return groups | {label: _Groups([~reduce(np.logical_or, rows), *rows]) for label, rows in levels.items()}


def _cells(term: Term, covariates: dict[str, _Groups], crossed: set[tuple[str, str]]) -> Iterator[Bools]:
    """The groups of rows that a term compares, its own first."""
    sides = [covariates[covariate.label].compared(level) for covariate, level in term.factors]
    cells = [reduce(np.logical_and, cell) for cell in product(*sides)]
    yield from cells
    if len(term.factors) == 1:  # beside an interaction, a main effect holds at its partner's reference
        label = term.factors[0][0].label
        for partner in (b if a == label else a for a, b in crossed if label in (a, b)):
            yield from (cell & covariates[partner].rows[0] for cell in cells)


def _outcomes(y: Floats, family: str | None) -> list[Bools]:
    """The kinds of outcome whose counts a fit reveals."""
    if family in ("logistic", "risk_ratio"):
        return [y > 0, y == 0]
    if family == "gaussian":
        return [] if (high := _upper_of_two(y)) is None else [high, ~high]
    return [] if family is None else [y > 0]


def _upper_of_two(values: Floats) -> Bools | None:
    """The rows with the greater value, unless there are more than two values."""
    if len(set(values[:16].tolist())) > 2:
        return None
    high = values == values.max()
    return np.asarray(high) if (high | (values == values.min())).all() else None
