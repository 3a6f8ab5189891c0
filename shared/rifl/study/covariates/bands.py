"""A number cut into bands."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from rifl import limits
from rifl.arrays import Column
from rifl.study.covariates.covariate import Covariate, Grouping
from rifl.study.parts import Range, Rising
from rifl.study.variables import Columns


class Bands(Grouping):
    KIND = "bands"

    cuts: Annotated[tuple[float, ...], Field(min_length=1, max_length=limits.LEVELS - 1), Rising]
    """Rising cut points; each band includes its lower end, and the lowest band is the reference."""
    range: Range | None = None
    """Plausible values, in the column's own units."""

    @staticmethod
    def is_meant(given: Mapping[str, Any]) -> bool:
        return bool(given.get("cuts"))

    @property
    def categories(self) -> tuple[str, ...]:
        cuts = [f"{cut:.15g}" for cut in self.cuts]
        return (f"<{cuts[0]}", *(f"[{low},{high})" for low, high in pairwise(cuts)), f">={cuts[-1]}")

    def fixes(self, other: Covariate) -> bool:
        return isinstance(other, Bands) and other.column == self.column and {*other.cuts} <= {*self.cuts}

    def read(self, columns: Columns) -> Column:
        values = columns.number(self.column, self.range)
        bands = np.searchsorted(self.cuts, values, side="right").astype(np.int16)
        bands[np.isnan(values)] = -1
        return bands
