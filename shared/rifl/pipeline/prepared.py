"""What a site's step is given: one analysis's rows, after the steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rifl.arrays import Bools, Ints
from rifl.models.sample import Sample
from rifl.pipeline.design import sample_of
from rifl.pipeline.rows import Rows
from rifl.study.model import Model


@dataclass
class Prepared:
    rows: Rows
    model: Model
    patient: Ints | None = None  # for each row, its patient's first; None if each has one row
    usable: Mapping[str, Bools] = field(default_factory=dict)  # by covariate: rows with a value, kept or not
    exclusions: tuple[int, ...] = ()  # patients, under the first criterion that they fail; then all others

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
