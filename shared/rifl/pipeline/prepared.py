"""What a site's step is given: one analysis's rows, after the steps."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rifl.arrays import Bools, Column, Ints
from rifl.models.sample import Sample
from rifl.pipeline.design import sample_of
from rifl.pipeline.rows import Rows
from rifl.study.model import Model


@dataclass(frozen=True)
class Draws:
    """What makes a step's random draws the same for the same question, whatever the names and the order."""

    seed: int = 0  # as secret as the noise, unless answers are exact
    row_keys: Column | None = None  # for each row, a hash of its values
    physical: Mapping[str, str] = field(default_factory=dict)  # the table's name for each column
    progress: Callable[[range], Iterable[int]] = iter  # counts the imputations


class Outline(NamedTuple):
    """What no step changes."""

    sample: Sample  # without its terms
    outcomes: list[Bools]  # the kinds of outcome that need minimum counts


@dataclass
class Prepared:
    rows: Rows
    model: Model
    patient: Ints | None = None  # for each row, its patient's first; None if each has one row
    usable: Mapping[str, Bools] = field(default_factory=dict)  # by covariate: rows with a value, kept or not
    exclusions: tuple[int, ...] = ()  # patients, under the first criterion that they fail; then all others
    draws: Draws = field(default_factory=Draws)

    @classmethod
    def of(cls, sample: Sample) -> "Prepared":
        """Rows that are a sample already, as simulated ones are."""
        prepared = cls(Rows({}, {}, [], np.ones(len(sample.y), np.bool_), {}), Model())
        prepared.sample = sample
        return prepared

    @cached_property
    def sample(self) -> Sample:
        """The last use of the rows' covariates."""
        return sample_of(self.rows, self.model.terms)
