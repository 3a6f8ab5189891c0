"""What the analyses of several rounds have in common: reading messages, and guarding patients."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import TypeVar

import numpy as np

from rifl.analyses.disclosure import patients
from rifl.analyses.steps import Minimums, Transcript
from rifl.arrays import Bools, Floats
from rifl.errors import FitError, InputError
from rifl.models.blocks import centre_of
from rifl.models.sample import Sample
from rifl.results.findings import INELIGIBLE
from rifl.schema import Message
from rifl.study.study import Combination, Study
from rifl.wire.outbound import Answer, Shared

M = TypeVar("M", bound=Message)

DOMINANT_SHARE = 0.8


def summaries(answers: Mapping[str, Answer], kind: type[M]) -> dict[str, M]:
    found = ((site, answers[site].summary) for site in sorted(answers))
    return {site: summary for site, summary in found if isinstance(summary, kind)}


def notes(received: Mapping[str, Shared], kind: type[M]) -> dict[str, M]:
    return {site: note for site in sorted(received) if isinstance(note := received[site], kind)}


def expect(message: Message | None, kind: type[M]) -> M:
    if not isinstance(message, kind):
        raise InputError(f"This round of the study expects {kind.__name__}.")
    return message


def require(holds: bool, what: str) -> None:
    if not holds:
        raise InputError(f"The answer does not suit the study: it needs {what}.")


def all_of_length(vectors: Iterable[Sized], length: int) -> bool:
    return all(len(vector) == length for vector in vectors)


def to_triangle(matrix: Floats) -> tuple[tuple[float, ...], ...]:
    return tuple(tuple(row[: index + 1].tolist()) for index, row in enumerate(matrix))


def from_triangle(rows: Sequence[Sequence[float]]) -> Floats:
    matrix = np.zeros((len(rows), len(rows)))
    for index, row in enumerate(rows):
        matrix[index, : index + 1] = matrix[: index + 1, index] = row
    return matrix


def require_covariance(rows: Sequence[Sequence[float]], size: int) -> None:
    require([len(row) for row in rows] == list(range(1, size + 1)), f"a covariance of {size} rows")
    matrix = from_triangle(rows)
    spread = np.sqrt(np.maximum(np.diag(matrix), 1e-15 * np.abs(matrix).max(initial=1e-200)))
    least = np.linalg.eigvalsh(matrix / np.outer(spread, spread)).min(initial=0)
    require(least > -1e-4, "a positive semi-definite covariance")


def require_one_row_each(sample: Sample) -> None:
    if patients(sample) < len(sample.y):
        raise FitError("bad_data", "This analysis needs one row for each patient, and some have several.")


def rare_columns(x: Floats, minimums: Minimums) -> Bools:
    """Columns in which too few patients, or none, differ from the usual value."""
    return np.asarray(np.count_nonzero(x != centre_of(x), axis=0) < minimums.term_support)


def reference_sizes(study: Study, x: Floats) -> Floats:
    """For each term, the patients at the reference level that it is compared with; all, for a number."""
    terms, sizes = study.model.terms, dict[str, float]()
    for term, total in zip(terms, x.sum(axis=0), strict=True):
        (covariate, level), *others = term.factors
        if level is not None and not others:
            sizes[covariate.label] = sizes.get(covariate.label, len(x)) - total
    return np.array([min(sizes.get(c.label, len(x)) for c, _ in term.factors) for term in terms], float)


def unsupported(study: Study, x: Floats, minimums: Minimums) -> Bools:
    """Rare columns, and terms whose reference is rare or absent, which a lasso would silently shift."""
    return rare_columns(x, minimums) | (reference_sizes(study, x) < minimums.term_support)


def dominated(contributions: Floats) -> Bools:
    """For each row of non-negative terms: whether two patients make most of its sum, or it is undefined."""
    largest = np.partition(contributions, -2, axis=-1)[..., -2:].sum(axis=-1)
    return np.asarray(~(largest <= DOMINANT_SHARE * contributions.sum(axis=-1)))


def target_names(study: Study) -> list[str]:
    targets = study.targets or study.model.term_names
    return [target if isinstance(target, str) else target.name for target in targets]


def target_loadings(study: Study) -> Floats:
    """One row for each target: its weights on the terms."""
    column = {term: index for index, term in enumerate(study.model.term_names)}
    targets = study.targets or tuple(column)
    loadings = np.zeros((len(targets), len(column)))
    for row, target in zip(loadings, targets, strict=True):
        weights = target.weights if isinstance(target, Combination) else {str(target): 1.0}
        row[[column[term] for term in weights]] = list(weights.values())
    return loadings


def is_combination(study: Study, name: str) -> bool:
    return any(isinstance(target, Combination) and target.name == name for target in study.targets or ())


def level_of_each(study: Study) -> float:
    return study.alpha / (len(target_names(study)) if study.simultaneous else 1)


def ineligible(site: str, transcript: Transcript) -> bool:
    """Whether it declined on its margins."""
    return any(site in answers and answers[site].refusal in INELIGIBLE for answers in transcript)
