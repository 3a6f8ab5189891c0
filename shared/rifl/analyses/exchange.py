"""What analyses have in common: reading their sites' messages, and stating the study to `inference`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from rifl.analyses.kind import SiteRound, Transcript
from rifl.arrays import Bools, Floats
from rifl.disclosure.dominance import BLURRED_SHARE, SHARE, dominated
from rifl.disclosure.isolation import ROUNDING
from rifl.disclosure.minimums import patients
from rifl.disclosure.noise import Noise
from rifl.disclosure.refusals import INELIGIBLE
from rifl.disclosure.summaries import Shared
from rifl.errors import FitError, InputError
from rifl.inference import inputs
from rifl.models.sample import Sample
from rifl.schema import Message
from rifl.study.analysis import Analysis
from rifl.study.targets import Combination
from rifl.wire.outbound import Reply

M = TypeVar("M", bound=Message)


def summaries(replies: Mapping[str, Reply], kind: type[M]) -> dict[str, M]:
    found = ((site, replies[site].summary) for site in sorted(replies))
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


def noise_of(request: SiteRound) -> Noise:
    """This round's. What a site sends depends on its peers' notes, so other notes get other noise."""
    received = [(site, request.notes[site].model_dump_json()) for site in sorted(request.notes)]
    return request.protection.own_noise.about("round", request.round, received)


def dominated_at(request: SiteRound, contributions: Floats) -> Bools:
    """The dominance rule, at this site's blurred share."""
    noise = request.protection.own_noise.about("dominance")
    return dominated(contributions, SHARE if noise.exact else noise.between(*BLURRED_SHARE))


@contextmanager
def collinear_as_rare(request: SiteRound) -> Iterator[None]:
    """Columns that differ for nobody get the same code as those that differ for a few."""
    try:
        yield
    except FitError as error:
        if error.reason == "collinear" and not request.protection.exact:
            raise FitError("rare_terms", str(error)) from None
        raise


def has_duplicates(x: Floats) -> bool:
    """Whether some of the columns that vary are a combination of the others."""
    varies = np.ptp(x, axis=0) > 0
    correlations = np.atleast_2d(np.corrcoef(x[:, varies].T)) if varies.any() else np.eye(1)
    return bool(np.linalg.eigvalsh(correlations)[0] < ROUNDING)


def is_combination(analysis: Analysis, name: str) -> bool:
    return any(isinstance(target, Combination) and target.name == name for target in analysis.targets or ())


def ineligible(site: str, transcript: Transcript) -> bool:
    """Whether it declined on its margins."""
    return any(site in replies and replies[site].refusal in INELIGIBLE for replies in transcript)


def assumption_of(analysis: Analysis) -> inputs.Assumption:
    majority = inputs.MajorityRule(**analysis.majority.model_dump())
    return inputs.Assumption(majority, analysis.agree_on, analysis.alpha, analysis.simultaneous)
