"""A number as a natural cubic spline, whose effect is shown as a curve against a reference value.

The basis is of cubic B-splines, with the outermost at each end folded into its two neighbours so that the
second derivative there is zero. Each is zero far from its knot, so a site that lacks one end of the range can
still estimate the rest. They sum to one, and so the largest at the reference is left out.
"""

import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from rifl import limits
from rifl.arrays import Column, Floats
from rifl.study.covariates.covariate import Covariate
from rifl.study.parts import Range, Rising
from rifl.study.variables import Columns, Transformed
from rifl.text import listing, round_step

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

Value = Annotated[float, Field(ge=-1e15, le=1e15)]
_POINTS = 12  # at most about so many round values make the default curve
_CLOSEST = 1e-6  # knots, as a share of their span


class Spline(Covariate):
    KIND = "spline"
    LOCAL_TERMS = True

    knots: Annotated[tuple[Value, ...], Field(min_length=3, max_length=limits.KNOTS), Rising]
    """The outer two are its boundaries, beyond which it is a straight line."""
    reference: Value | None = None
    """The value with which the others are compared; by default, the middle knot or the lower of two."""
    at: Annotated[tuple[Value, ...], Field(max_length=limits.CURVE_POINTS), Rising] = ()
    """Where the curve is estimated; by default, at round values between the boundaries."""
    range: Range | None = None
    """Plausible values."""

    @staticmethod
    def is_meant(given: Mapping[str, Any]) -> bool:
        return bool(given.get("knots"))

    @property
    def term_names(self) -> tuple[str, ...]:
        return tuple(f"{self.label}[{at}]" for at in range(1, len(self.knots)))

    @property
    def origin(self) -> float:
        return self.knots[(len(self.knots) - 1) // 2] if self.reference is None else self.reference

    @cached_property
    def points(self) -> dict[str, float]:
        """The curve's targets, by name."""
        values = self.at or _round_values(self.knots[0], self.knots[-1])
        return {f"{self.label}={value:.15g}": value for value in values if value != self.origin}

    @property
    def curve(self) -> dict[str, dict[str, float]]:
        points = self.points
        values = np.array([self.origin, *points.values()])
        design = np.column_stack([self.basis(values, term) for term in range(len(self.term_names))])
        return {
            name: {
                term: weight for term, weight in zip(self.term_names, row, strict=True) if abs(weight) > 1e-12
            }
            for name, row in zip(points, (design[1:] - design[0]).tolist(), strict=True)
        }

    @property
    def definition(self) -> dict[str, Any]:
        """The points only choose targets, and the reference only which terms there are."""
        return {"knots": self.knots, "range": self.range, "without": self._left_out}

    @property
    def coding(self) -> str:
        return f"a natural cubic spline with knots at {listing([f'{knot:.15g}' for knot in self.knots], 20)}"

    def contrast(self, unit: str | None, levels: Mapping[str, str]) -> str:
        return "a term of its spline"

    def read(self, columns: Columns) -> Column:
        return Transformed(column=self.column).transformed(columns, columns.number(self.column, self.range))

    def basis(self, values: Column, term: int) -> Column:
        return _evaluated(self.knots, term + (term >= self._left_out), values)

    @cached_property
    def _left_out(self) -> int:
        origin = np.array([self.origin])
        return int(np.argmax([_evaluated(self.knots, at, origin) for at in range(len(self.knots))]))

    @model_validator(mode="after")
    def _has_a_curve(self) -> Self:
        if np.diff(self.knots).min() < max(_CLOSEST * (self.knots[-1] - self.knots[0]), 1e-15):
            raise ValueError("two `knots` nearly coincide; remove one")
        if not self.knots[0] <= self.origin <= self.knots[-1]:
            raise ValueError("`reference` is outside the `knots`; choose a common value between them")
        if not self.points:
            raise ValueError("`at` holds only the reference; add a value")
        return self


def _evaluated(knots: tuple[float, ...], function: int, values: Floats) -> Floats:
    spline, scaled = _basis(knots)[function], (values - knots[0]) / (knots[-1] - knots[0])
    inside = scaled.clip(0, 1)
    beyond = scaled - inside
    return np.asarray(spline(inside) + beyond * np.where(beyond < 0, spline(0, 1), spline(1, 1)))


@lru_cache(maxsize=256)
def _basis(knots: tuple[float, ...]) -> "list[BSpline[np.float64]]":
    """On the interval from 0 to 1."""
    from scipy.interpolate import BSpline

    padded = np.pad((np.array(knots) - knots[0]) / (knots[-1] - knots[0]), 3, mode="edge")
    plain = np.eye(len(knots) + 2)
    left, right = BSpline(padded, plain, 3)([0, 1], 2)
    folded = plain - np.outer(left / left[0], plain[0]) - np.outer(right / right[-1], plain[-1])
    return [BSpline(padded, coefficients, 3) for coefficients in folded[1:-1]]


def _round_values(low: float, high: float) -> list[float]:
    step = round_step((high - low) / _POINTS)
    between = (float(f"{at * step:.15g}") for at in range(math.ceil(low / step), math.floor(high / step) + 1))
    return [low, *(value for value in between if low + step / 3 < value < high - step / 3), high]
