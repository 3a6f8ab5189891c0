"""Minimum counts: whether a site may answer at all."""

from collections.abc import Callable
from typing import Self

import numpy as np
from pydantic import Field

from rifl.arrays import Bools
from rifl.disclosure.noise import Noise
from rifl.errors import FitError
from rifl.models.family import Family
from rifl.models.sample import Sample
from rifl.schema import Message


class Minimums(Message):
    """The site owns these; nothing in a study can lower them."""

    patients: int = Field(default=20, ge=1)
    events: int = Field(default=5, ge=1)
    """For a binary outcome, non-events too."""
    patients_per_term: float = Field(default=10, ge=0)
    term_support: int = Field(default=5, ge=1)
    """A term that rests on fewer patients is withheld."""
    cell: int = Field(default=3, ge=1)
    """For exact answers on categories alone: the least in a cell of outcome by level, unless it is empty."""

    def blurred(self, noise: Noise, terms: int) -> Self:
        """Each raised by a secret few, so that no verdict turns on one patient."""
        return self.raised(terms, lambda name: noise.about("minimum", name).minimum(0))

    def raised(self, terms: int, by: Callable[[str], float]) -> Self:
        counts = {name: getattr(self, name) + by(name) for name in ("patients", "events", "term_support")}
        per_term = self.patients_per_term + by("patients_per_term") / terms
        return self.model_copy(update=counts | {"patients_per_term": per_term})


def patients(sample: Sample, rows: Bools | None = None) -> int:
    """How many patients have one of these rows; by default, any row."""
    if (codes := sample.patient_codes) is None:
        return len(sample.y) if rows is None else int(np.count_nonzero(rows))
    return int(np.count_nonzero(np.bincount(codes if rows is None else codes[rows])))


def require_size(sample: Sample, minimums: Minimums, *, family: Family | None, terms: int) -> int:
    """The number of patients, if there are enough. No `family` means no outcome; no `terms`, no such rule."""
    n = patients(sample)
    if n < minimums.patients:
        raise FitError("too_few_patients", f"This answer needs {minimums.patients} patients.")
    if (w := sample.weights) is not None and w.sum() ** 2 < minimums.term_support * (w @ w):
        raise FitError("too_few_patients", "A few patients hold nearly all the weight. Trim the weights.")
    groups = family.outcome_groups(sample.y) if family else []
    if any(patients(sample, rows) < minimums.events for rows in groups):
        which = "each outcome" if len(groups) > 1 else "an event"
        raise FitError("too_few_events", f"This answer needs {minimums.events} patients with {which}.")
    if n < (needed := round(minimums.patients_per_term * terms, 6)):
        raise FitError("too_many_terms", f"This answer needs {needed:g} patients for its {terms} terms.")
    return n


def require_clusters(sample: Sample, noise: Noise, *, terms: int) -> None:
    """The fit itself needs more clusters than terms, and would refuse at exactly that number."""
    if sample.cluster is not None and not noise.exact:
        needed = noise.about("clusters").minimum(terms + 2)
        if np.count_nonzero(np.bincount(sample.cluster)) < needed:
            raise FitError("too_many_terms", f"This answer needs {needed:g} clusters for its {terms} terms.")
