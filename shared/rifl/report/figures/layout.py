"""What figures share: axes, labels that fit their column, and legends."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from unicodedata import east_asian_width

from rifl.report.drawing import Drawing
from rifl.report.marks import FONT_SIZE, GREY, INK, RULE, Lines, Mark, Text, box, line
from rifl.report.scale import Scale
from rifl.text import round_step

EVERY_ROW = slice(None)
_RATIO_LADDERS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))
_LARGEST_LOG = 300.0


@dataclass(frozen=True)
class Axis:
    """Maps values to pixels. On a ratio axis the values are logarithms and the ticks are ratios."""

    low: float
    high: float
    start: float
    end: float
    is_ratio: bool = False
    is_percent: bool = False

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float, scale: Scale | None = None) -> "Axis":
        low, *_, high = sorted([*values] * 2 or [0, 0])
        margin = 0.05 * (high - low) or 1
        return cls(
            low - margin, high + margin, start, end, *((scale.is_ratio, scale.is_percent) if scale else ())
        )

    def __call__(self, value: float) -> float:
        """Values beyond the ends stop there."""
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return self.start + share * (self.end - self.start)

    def ticks(self, gap: float) -> list[tuple[float, str]]:
        """Pixels and labels, at least `gap` pixels apart."""
        most = abs(self.end - self.start) / gap
        low, high = self.low, self.high
        if self.is_percent:
            return [(self(value), f"{100 * value:.12g}%") for value in round_numbers(low, high, most)]
        if not self.is_ratio:
            return [(self(value), f"{value:.12g}") for value in round_numbers(low, high, most)]
        if max(-low, high) > _LARGEST_LOG or high - low < 1e-9:  # such ratios cannot be written
            return []
        if high - low < 1.3:
            ratios = round_numbers(math.exp(low), math.exp(high), most / math.exp((high - low) / 2))
        else:
            ratios = _ratio_ladder(low, high, (high - low) / most)
        return [(self(math.log(ratio)), f"{ratio:.{12 if high - low < 1.3 else 4}g}") for ratio in ratios]

    def draw_across(self, drawing: Drawing, top: float, bottom: float, title: str) -> None:
        """Takes 45 pixels below `bottom`."""
        ticks = self.ticks(gap=42)
        if (widest := max((width_of(label) for _, label in ticks), default=0)) > 36:
            ticks = self.ticks(gap=widest + 10)
        drawing.add(
            Lines([[(x, top), (x, bottom + 4)] for x, _ in ticks], RULE, 0.6),
            line(self.start, bottom, self.end, bottom, GREY),
            *(Text(x, bottom + 14, label, "middle", GREY, 11) for x, label in ticks),
            Text((self.start + self.end) / 2, bottom + 33, title, "middle"),
        )

    def draw_up(self, drawing: Drawing, left: float, right: float, title: str) -> None:
        """For an axis whose `start` is its bottom. Takes 60 pixels to the left of `left`."""
        ticks = self.ticks(gap=28)
        drawing.add(
            Lines([[(left - 4, y), (right, y)] for y, _ in ticks], RULE, 0.6),
            *(Text(left - 8, y, label, "end", GREY, 11) for y, label in ticks),
            Text(left - 52, (self.start + self.end) / 2, title, "middle", upright=True),
        )


def round_numbers(low: float, high: float, most: float) -> list[float]:
    step = round_step((high - low) / most)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _ratio_ladder(low: float, high: float, least: float) -> list[float]:
    """The finest ladder of round ratios whose rungs are `least` apart on the log scale."""
    fitting = (ladder for ladder in _RATIO_LADDERS if math.log(10) / len(ladder) * 0.75 >= least)
    rungs, stride = next(fitting, (1,)), math.ceil(least / math.log(10))
    decades = range(math.floor(low / math.log(10)), math.ceil(high / math.log(10)) + 1)
    ratios = (rung * 10.0**decade for decade in decades if decade % stride == 0 for rung in rungs)
    return [ratio for ratio in ratios if low <= math.log(ratio) <= high]


@lru_cache(maxsize=4096)
def width_of(text: str, size: float = FONT_SIZE) -> float:
    """An estimate that errs wide, since the reader's browser chooses the font."""
    return size * sum(map(_ems, text))


@cache
def _ems(character: str) -> float:
    if east_asian_width(character) in "WF" or character in "mwMW@%&…":
        return 1.0
    if character in " .,:;'ijlft()[]I/":
        return 0.32
    return 0.76 if character.isupper() or character in "<>=+#~^" or not character.isascii() else 0.58


def shortened(text: str, width: float, size: float = FONT_SIZE) -> str:
    """Keeps both ends, since long names often differ only at one."""
    keep = len(text)
    short = text
    while keep > 2 and width_of(short, size) > width:
        keep = min(keep - 1, math.ceil(keep * width / width_of(short, size)))
        short = f"{text[: (keep + 1) // 2]}…{text[len(text) - keep // 2 :]}"
    return short


def wrapped(text: str, width: float) -> list[str]:
    """One line if it fits, else two."""
    if width_of(text) <= width:
        return [text]
    fits = next(end for end in range(1, len(text) + 1) if width_of(text[:end]) > width) - 1
    space = text.rfind(" ", fits // 2, fits + 1)
    cut = space if space > 0 else fits
    return [text[:cut], shortened(text[cut:].lstrip(), width)]


def label(x: float, y: float, text: str, width: float, color: str = INK, bold: bool = False) -> list[Text]:
    lines = wrapped(text, width)
    tooltip = text if len(lines) > 1 else ""
    top = y - 6.5 * (len(lines) - 1)
    return [
        Text(x, top + 13 * i, part, color=color, bold=bold, tooltip=tooltip) for i, part in enumerate(lines)
    ]


def column_width(texts: Iterable[str], most: float = 235, size: float = FONT_SIZE) -> float:
    return min(max((width_of(text, size) for text in texts), default=0), most)


def row_height(names: Sequence[str], width: float, least: float) -> float:
    return max(least, 30) if any(width_of(name) > width for name in names) else least


def legend(x: float, y: float, entries: Iterable[tuple[str, str]]) -> list[Mark]:
    """A row of swatches, from their colours and meanings."""
    marks: list[Mark] = []
    for color, meaning in entries:
        marks += [box(x, y - 5, x + 14, y + 5, color), Text(x + 19, y, meaning, color=GREY, size=11)]
        x += 34 + width_of(meaning, 11)
    return marks
