"""How numbers are shown: as ratios where the measure is one, with the digits that their interval earns."""

import math
from dataclasses import dataclass
from typing import Self

from rifl.results.findings import Findings
from rifl.results.targets import Interval, Target

NOTHING = "-"
_LARGEST_EXPONENT = 700.0  # exp() overflows soon after


@dataclass(frozen=True)
class Scale:
    measure: str
    is_ratio: bool
    null: float = 0.0
    decimals: int = 2

    @classmethod
    def of(cls, findings: Findings, target: Target) -> Self:
        measure = "squared norm" if target.kind == "squared_norm" else findings.measure
        scale = cls(measure, measure.endswith("ratio"), target.null)
        known = (target.interval, target.resampled, *target.groups, *target.comparators)
        interval = next(filter(None, known), None)
        width = scale.shown(interval.upper) - scale.shown(interval.lower) if interval else 0
        if width <= 0:
            return scale
        # Two digits of the width; but ratios keep their customary two decimals while those will do.
        decimals = max(1 - math.floor(math.log10(width)), 0)
        if scale.is_ratio and width > 0.04:
            decimals = 2
        return cls(measure, scale.is_ratio, target.null, decimals)

    def shown(self, value: float) -> float:
        return math.exp(min(value, _LARGEST_EXPONENT)) if self.is_ratio else value

    def number(self, value: float | None) -> str:
        if value is None:
            return NOTHING
        shown = self.shown(value)
        if abs(shown) >= (1e6 if self.is_ratio else 1e12):
            return f"{shown:.3g}"
        if shown and (self.decimals > 7 or (self.is_ratio and shown < 0.1)):
            digits = math.floor(math.log10(abs(shown))) + 1 + self.decimals
            return f"{shown:.{min(max(digits, 2), 12)}g}"
        return f"{shown:z.{self.decimals}f}"

    def limit(self, value: float) -> str:
        """An interval's end, with more digits if rounding would hide its side of no effect."""
        for more in range(3):
            finer = Scale(self.measure, self.is_ratio, self.null, self.decimals + more)
            if finer.number(value) != finer.number(self.null):
                return finer.number(value)
        return self.number(value)

    def span(self, interval: Interval | None) -> str:
        return f"{self.limit(interval.lower)} to {self.limit(interval.upper)}" if interval else NOTHING

    def estimate(self, value: float | None, interval: Interval | None) -> str:
        if value is None or interval is None:
            return self.span(interval)
        return f"{self.number(value)} ({self.span(interval)})"


def p_value(p: float | None) -> str:
    return NOTHING if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def count(number: int | None) -> str:
    return NOTHING if number is None else f"{number:,}"
