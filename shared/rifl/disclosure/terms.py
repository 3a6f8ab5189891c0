"""Minimum cell sizes: which terms a site must withhold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress, islice, product

import numpy as np

from rifl import limits
from rifl.arrays import Bools, Column, Floats
from rifl.disclosure.dominance import rests_on_few, squared_deviations
from rifl.disclosure.isolation import SCREENING_ROWS, isolating_terms
from rifl.disclosure.minimums import Minimums, patients
from rifl.disclosure.noise import BLUR, Noise
from rifl.disclosure.protection import Protection
from rifl.disclosure.refusals import Omission
from rifl.errors import FitError
from rifl.models.blocks import centre_of
from rifl.models.family import Family
from rifl.models.fit import Fit
from rifl.models.influence import Influence
from rifl.models.null import LARGE_SAMPLE
from rifl.models.sample import Sample, upper_of_two
from rifl.study.covariates.covariate import Term

DECIDING_SHARE = (0.75, 0.85)  # of a term's information, held by two patients; blurred
SMALL_SHARE = 0.05  # of a variance, moved by one patient


def screen_terms(
    sample: Sample, protection: Protection, terms: Sequence[Term], *, family: Family | None
) -> dict[str, Omission]:
    """The terms to withhold, by name. `terms` are the columns of `sample.x`; no `family` means no outcome.

    Only an exact answer tells an absent level from a rare one, and only it can give back a table of cells.
    """
    minimums, covariates = protection.minimums, _group(sample, terms, protection)
    crossed = {term.labels for term in terms if len(term.factors) > 1}
    withheld: dict[str, Omission] = {}
    for term in terms:
        counts = [patients(sample, cell) for cell in _cells(term, covariates, crossed)]
        if min(counts) == 0 and protection.exact:
            withheld[term.name] = "level_absent" if counts[0] == 0 else "reference_absent"
        elif min(counts) < minimums.term_support:
            withheld[term.name] = "too_few_patients"
    if len(terms) <= limits.TERMS:
        isolating = isolating_terms(_distinct_rows(sample), minimums.term_support)
        for term in compress(terms, isolating):
            withheld.setdefault(term.name, "too_few_patients")
    if len(withheld) == len(terms):
        raise FitError("rare_terms", f"Every term rests on fewer than {minimums.term_support} patients.")

    if protection.exact and family and all(groups.discrete for groups in covariates.values()):
        cells = (cell for term in terms for cell in _cells(term, covariates, crossed))
        outcomes = family.outcome_groups(sample.y)
        if any(0 < patients(sample, cell & rows) < minimums.cell for cell in cells for rows in outcomes):
            message = (
                "With only categorical covariates the fit gives back the table of outcome by level, and one "
                f"cell holds fewer than {minimums.cell} patients. Merge levels, or adjust for a number."
            )
            raise FitError("small_cell", message)
    return withheld


def has_outliers(sample: Sample, column: int, term: Term, protection: Protection) -> bool:
    """Whether two patients' extreme values make most of a term, whose estimate would then be theirs."""
    if protection.exact or all(factor.level for factor in term.factors):
        return False
    squares = sample.by_patient(squared_deviations(sample.x[:, column]))
    return rests_on_few(squares, 0, protection.noise.about(protection.term_identity(term)))


def decided_by_few(fit: Fit, columns: Sequence[int], influence: Influence, noise: Noise) -> list[int]:
    """The terms on which two patients hold most of the information. `influence` is that on all `columns`.

    Counts of patients miss this where strata, follow-up, weights or offsets leave the others no say.
    """
    by_patient = fit.diagnostics.patients
    if by_patient.rows >= LARGE_SAMPLE and influence.covariance < SMALL_SHARE:  # spare it a second pass
        return []
    row_influence = fit.diagnostics.row_influence(np.eye(len(fit.coef))[list(columns)])
    total, top_two = np.zeros(len(columns)), np.zeros((len(columns), 2))
    for batch in by_patient.batches():
        moves = row_influence(batch.rows)
        shares = batch.sum(moves.information * moves.possible**2)
        total += shares.sum(axis=1)
        top_two = np.partition(np.hstack([top_two, shares]), -2)[:, -2:]
    most = total * noise.about("information").between(*DECIDING_SHARE)
    return list(compress(columns, top_two.sum(axis=1) > most))


def unmeasured(
    covariates: Mapping[str, Column], identities: Mapping[str, str], secret: Noise
) -> frozenset[str]:
    """Numbers with one value for nearly all of a table. In a subgroup, that would show where the rest are."""

    def differing(values: Floats) -> int:
        known = values[~np.isnan(values)]
        return int(np.count_nonzero(known != centre_of(known))) if len(known) else 0

    def is_constant(label: str, values: Floats) -> bool:
        if differing(values[:SCREENING_ROWS]) >= BLUR:
            return False
        return differing(values) < secret.about("constant", identities[label]).minimum(1)

    numbers = ((label, values) for label, values in covariates.items() if values.dtype.kind == "f")
    return frozenset(label for label, values in islice(numbers, limits.TERMS) if is_constant(label, values))


def rare_columns(x: Floats, minimums: Minimums) -> Bools:
    """Columns in which too few patients, or none, differ from the usual value."""
    return np.asarray(np.count_nonzero(x != centre_of(x), axis=0) < minimums.term_support)


def reference_sizes(terms: Sequence[Term], x: Floats) -> Floats:
    """For each term, the patients at the reference level that it is compared with; all, for a number."""
    sizes: dict[str, float] = {}
    for term, total in zip(terms, x.sum(axis=0), strict=True):
        if len(term.factors) == 1 and term.factors[0].level:
            sizes[term.labels[0]] = sizes.get(term.labels[0], len(x)) - total
    return np.array([min(sizes.get(label, len(x)) for label in term.labels) for term in terms], float)


def unsupported(terms: Sequence[Term], x: Floats, minimums: Minimums) -> Bools:
    """Rare columns, and terms whose reference is rare or absent, which a lasso would silently shift."""
    return rare_columns(x, minimums) | (reference_sizes(terms, x) < minimums.term_support)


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


def _group(sample: Sample, terms: Sequence[Term], protection: Protection) -> dict[str, _Groups]:
    # One row for each patient, lest a patient with many rows set the usual value.
    firsts = None if sample.patient is None else np.unique(sample.patient, return_index=True)[1]
    usual = centre_of(sample.x if firsts is None else sample.x[firsts[:: len(firsts) // 200 + 1]])
    levels: dict[str, list[Bools]] = {}
    groups: dict[str, _Groups] = {}
    for column, value, term in zip(sample.x.T, usual, terms, strict=True):
        label, *others = term.labels
        if others:
            continue
        if term.factors[0].level:
            levels.setdefault(label, []).append(column != 0)
            continue
        differs = column != value
        if term.factors[0].covariate.LOCAL_TERMS:
            differs = column != 0
        elif protection.exact and not differs.any():
            raise _constant(term)
        if label in protection.unmeasured:
            raise _constant(term)
        high = upper_of_two(column)
        groups[term.name] = _Groups([differs] if high is None or not differs.any() else [~high, high])
        groups.setdefault(label, groups[term.name])
    return groups | {label: _Groups([~reduce(np.logical_or, rows), *rows]) for label, rows in levels.items()}


def _constant(term: Term) -> FitError:
    message = f"All, or nearly all, have one value of {term.labels[0]}. Often that means it was not measured."
    return FitError("constant_covariate", message)


def _cells(term: Term, covariates: dict[str, _Groups], crossed: set[tuple[str, ...]]) -> Iterator[Bools]:
    """The groups of rows that a term compares, its own first."""
    own = (c.term_names[at] if c.LOCAL_TERMS else c.label for c, at in term.factors)
    sides = [covariates[name].compared(f.level) for name, f in zip(own, term.factors, strict=True)]
    cells = [reduce(np.logical_and, cell) for cell in product(*sides)]
    yield from cells
    if len(term.factors) == 1:  # beside an interaction, a main effect holds at its partner's reference
        label = term.labels[0]
        for partner in (b if a == label else a for a, b in crossed if label in (a, b)):
            yield from (cell & covariates[partner].rows[0] for cell in cells)
