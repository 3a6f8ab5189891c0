"""The rows on their way to a fit."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rifl.arrays import Bools, Column


class Gap(NamedTuple):
    """Rows that lack a usable value in one of the study's columns."""

    column: str
    cause: str
    rows: Bools


@dataclass
class Rows:
    """Columns are as long as the site's table, so that no step copies them to drop a row."""

    covariates: dict[str, Column]  # by label, as `Covariate.read` gives them
    roles: dict[str, Column]  # the outcome, offset, weights and groups, under the names of `Sample`
    gaps: list[Gap]
    kept: Bools
    dropped: dict[str, int]  # each row under its first cause
    may_lack: set[str] = field(default_factory=set)  # columns in which a gap does not drop its row

    def observed(self, *columns: str) -> Bools:
        """The rows, kept or not, that have no gap in these columns."""
        found = np.ones_like(self.kept)
        for gap in self.gaps:
            if gap.column in columns:
                found &= ~gap.rows
        return found

    def drop(self, rows: Bools, cause: str) -> None:
        if count := int(np.count_nonzero(rows & self.kept)):
            self.dropped[cause] = self.dropped.get(cause, 0) + count
            self.kept = self.kept & ~rows
