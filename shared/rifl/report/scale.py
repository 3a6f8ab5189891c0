"""How numbers are shown: as ratios where the measure is one, with the digits that their interval earns."""

import math
from typing import NamedTuple

from rifl.report.reading import estimated, has_scale
from rifl.results.findings import Findings
from rifl.results.targets import Interval, Target
from rifl.study.risk import is_of_risks

NOTHING = "-"
_LARGEST_EXPONENT = 700.0  # exp() overflows soon after


class Scale(NamedTuple):
    measure: str
    is_ratio: bool
    null: float | None = 0.0
    """None where the scale was not stated."""
    decimals: int = 2
    is_percent: bool = False

    @classmethod
    def of(cls, findings: Findings, target: Target) -> "Scale":
        measure = "squared norm" if target.kind == "squared_norm" else findings.measure
        scale = cls(measure, measure.endswith("ratio"), target.null if has_scale(findings) else None)
        scale = scale._replace(is_percent=findings.analysis == "risk" and is_of_risks(target.name))
        known = (target.headline, target.interval, target.pool, *target.comparators)
        if interval := next(filter(None, known), None):
            return scale._replace(decimals=scale._earned(interval.lower, interval.upper))
        errors = [site.se for site in estimated(target) if site.se]
        return scale._replace(decimals=scale._earned(0, 4 * min(errors))) if errors else scale

    def _earned(self, lower: float, upper: float) -> int:
        """Two digits of the width; but ratios keep their customary two decimals while those will do."""
        width = self.shown(upper) - self.shown(lower)
        if width <= 0 or (self.is_ratio and width > 0.04):
            return 2
        return max(1 - math.floor(math.log10(width)), int(self.is_percent))

    def suiting(self, interval: Interval) -> "Scale":
        """With more digits, if this interval is much shorter than the target's own."""
        decimals = self._earned(interval.lower, interval.upper)
        return self._replace(decimals=decimals) if decimals > self.decimals else self

    def with_null(self, values: list[float]) -> list[float]:
        """What an axis must hold."""
        return values if self.null is None else [self.null, *values]

    def shown(self, value: float) -> float:
        if self.is_ratio:
            return math.exp(min(value, _LARGEST_EXPONENT))
        return 100 * value if self.is_percent else value

    def number(self, value: float | None) -> str:
        if value is None:
            return NOTHING
        shown = self.shown(value)
        if abs(shown) >= (1e6 if self.is_ratio else 1e12):
            return f"{shown:.3g}"
        if shown and (self.decimals > 7 or (self.is_ratio and shown < 0.1)):
            digits = math.floor(math.log10(abs(shown))) + 1 + self.decimals
            return f"{shown:.{min(max(digits, 2), 12)}g}"
        return f"{shown:z.{self.decimals}f}{'%' if self.is_percent else ''}"

    def limit(self, value: float) -> str:
        """An interval's end, with more digits if rounding would hide its side of no effect."""
        if self.null is not None and abs(value - self.null) < 10.0**-self.decimals:
            for more in range(3):
                finer = self._replace(decimals=self.decimals + more)
                if finer.number(value) != finer.number(self.null):
                    return finer.number(value)
        return self.number(value)

    def span(self, interval: Interval | None) -> str:
        return self.estimate(None, interval)

    def estimate(self, value: float | None, interval: Interval | None) -> str:
        if interval is None:
            return NOTHING
        scale = self.suiting(interval)
        span = f"{scale.limit(interval.lower)} to {scale.limit(interval.upper)}"
        return span if value is None else f"{scale.number(value)} ({span})"


def p_value(p: float | None) -> str:
    return NOTHING if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def p_is(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def count(number: int | None) -> str:
    return NOTHING if number is None else f"{number:,}"
