"""Estimates as papers print them, turned into coefficients and standard errors.

b = estimate, or its log for a ratio        s = (upper - lower) / (2 x 1.96), on the scale of b
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.errors import InputError
from rifl.models.family import Measure

Stated = Measure | Literal["ratio", "estimate"]

RATIOS: dict[str, Stated] = {
    "hr": "hazard ratio",
    "shr": "subdistribution hazard ratio",
    "or": "odds ratio",
    "rr": "risk ratio",
    "irr": "rate ratio",
    "ratio": "ratio",
}
_Z_95 = 1.959963984540054
# Limits show a ratio when they lean upward by this share of their length, and logs take most of that away.
_LEAN, _LEFT_IN_LOGS = 0.02, 0.5
# A standard error past these multiples of the median, or of the third smallest, comes from a failed fit.
_PAST_MEDIAN, _PAST_THIRD = 100, 1000


class GivenScale(NamedTuple):
    """What the numbers that were given are."""

    measure: Stated
    takes_logs: bool = False
    """They are ratios themselves."""

    @classmethod
    def parse(cls, scale: str | None) -> "GivenScale":
        if scale is None:
            return cls("estimate")
        words = re.sub(r"[\s_-]+", " ", str(scale).lower()).strip()
        name = words.removeprefix("log ")
        if words == "difference":
            return cls("difference")
        if measure := next((ratio for short, ratio in RATIOS.items() if name in (short, ratio)), None):
            return cls(measure, takes_logs=name == words)
        ratios = ", ".join(f'"{ratio}"' for ratio in RATIOS.values())
        raise InputError(
            f'The scale is {scale!r}. Give "difference"; one of {ratios}; or its log, as in "log odds ratio".'
        )

    @property
    def of_coefficients(self) -> str | None:
        """The scale that the numbers have once `from_limits` has read them."""
        if self.measure == "estimate":
            return None
        return self.measure if self.measure == "difference" else f"log {self.measure}"


def from_limits(
    estimates: Floats, lower: Floats, upper: Floats, scale: GivenScale, places: Sequence[str]
) -> tuple[Floats, Floats]:
    """Coefficients and standard errors from (rows,) estimates and 95% limits. `places` begin messages.

    A ratio whose limits reach zero or infinity gets an infinite error: its fit failed.
    """

    def require(holds: Bools, fault: str) -> None:
        if not holds.all():
            row = int(holds.argmin())
            raise InputError(
                f"{places[row]} has {estimates[row]:g} ({lower[row]:g} to {upper[row]:g}), {fault}."
            )

    require(lower < upper, "whose lower limit is not under its upper. Correct them, or give more digits")
    require((lower <= estimates) & (estimates <= upper), "which lies outside its limits. Correct it")
    if not scale.takes_logs:
        if scale.measure != "difference" and _show_ratios(estimates, lower, upper):
            raise InputError(
                "The limits are symmetric in logs, so these estimates are ratios. State that scale, such as "
                '"hazard ratio"; or "difference" if they are not.'
            )
        return estimates, (upper - lower) / (2 * _Z_95)
    require(
        lower >= 0, f'but a ratio cannot be negative. For logs, state the scale "{scale.of_coefficients}"'
    )
    with np.errstate(divide="ignore"):
        return np.log(estimates), (np.log(upper) - np.log(lower)) / (2 * _Z_95)


def _show_ratios(estimates: Floats, lower: Floats, upper: Floats) -> bool:
    usable = (lower > 0) & np.isfinite(upper)
    if (lower < 0).any() or not usable.any():
        return False
    given = np.array([lower, estimates, upper])[:, usable]
    plain, logged = ((high + low - 2 * mid) / (high - low) for low, mid, high in (given, np.log(given)))
    return bool(plain.mean() > _LEAN and np.abs(logged).mean() < _LEFT_IN_LOGS * plain.mean())


def failed_fits(errors: Floats, available: Bools) -> Bools:
    """(L, d): the standard errors that software prints for a fit with no finite maximum."""
    failed: Bools = available & (errors == np.inf)
    for term, column in enumerate(errors.T):
        ranked = np.sort(column[available[:, term] & (column > 0) & (column < np.inf)])
        if len(ranked):
            limit = min(_PAST_MEDIAN * ranked[(len(ranked) - 1) // 2], _PAST_THIRD * ranked[:3][-1])
            failed[:, term] |= available[:, term] & (column > limit)
    return failed
