"""How the parts of a study ask a site for its columns."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from rifl.arrays import Bools, Column, Floats
from rifl.schema import Name
from rifl.study.parts import Part

Transform = Literal["log", "log1p", "log2", "log10", "sqrt", "square", "inverse"]

LARGEST = 1e100  # so that the product of two terms is finite
_TRANSFORMS: dict[Transform, np.ufunc] = {
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "square": np.square,
    "inverse": np.reciprocal,
}


class Use(NamedTuple):
    column: str
    as_text: bool = False


class Columns(Protocol):
    """A site's table. It hands out whole columns, and notes their gaps: NaN, or a negative level."""

    def number(self, column: str, plausible: tuple[float, float] | None = None) -> Floats: ...

    def level(self, column: str, levels: Sequence[str], missing: Sequence[str] = ()) -> Column:
        """Each row's index in `levels`. The values in `missing` are gaps."""

    def days_between(self, start: str, end: str, plausible: tuple[float, float] | None) -> Floats: ...

    def exclude(self, rows: Bools, cause: str) -> None:
        """These rows are not eligible."""

    def excuse(self, rows: Bools, column: str) -> None:
        """These rows need no value in this column, as it was last read."""

    def refuse(
        self,
        wrong: Bools,
        values: Column,
        column: str,
        cause: str,
        reason: str = "bad_data",
        *,
        alone: bool = True,
    ) -> None:
        """Stop if any of these values is there. `alone` says that no other column has a part in the fault."""


def read_groups(
    columns: Columns, column: str, groups: Sequence[Sequence[str]], missing: Sequence[str]
) -> Column:
    """For each row, which group lists its value; negative for a gap."""
    found = columns.level(column, [value for group in groups for value in sorted(group)], missing)
    if all(len(group) == 1 for group in groups):
        return found
    owners = np.repeat(np.arange(len(groups), dtype=np.int16), [len(group) for group in groups])
    return np.where(found < 0, found, owners[found])


class Variable(Part):
    """Something that is read from a site's table."""

    column: Name

    @property
    def uses(self) -> tuple[Use, ...]:
        return (Use(self.column),)

    @property
    def definition(self) -> dict[str, Any]:
        """What it does with its column, whatever it is called and whatever its units."""
        return self.model_dump(exclude_defaults=True, exclude={"column", "name", "type", "center", "scale"})


class Transformed(Variable):
    transform: Transform | None = None

    def transformed(self, columns: Columns, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            result: Floats = _TRANSFORMS[self.transform](values) if self.transform else values
        unusable = (result > LARGEST) | (result < -LARGEST)
        if self.transform:
            unusable |= np.isnan(result) & ~np.isnan(values)
        fault = f"has no usable {self.transform}" if self.transform else "is too large"
        remedy = 'Correct the cell; if it means "not measured", say so under `codes`.'
        columns.refuse(unusable, values, self.column, f"{fault}. {remedy}")
        return result
