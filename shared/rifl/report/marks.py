"""The shapes and text of which figures are made, in pixels from the top left."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from typing import Literal

from rifl.report.safe import printable

Point = tuple[float, float]
Anchor = Literal["start", "middle", "end"]

# Okabe and Ito's colours, which colour-blind readers can tell apart. Shape or text always repeats them.
BLUE, ORANGE, VERMILION = "#0072b2", "#e69f00", "#c25400"
INK, GREY, RULE, PALE_BLUE, PALE_GREY, WHITE = (
    "#1c2733",
    "#5f6b77",
    "#d9dee4",
    "#dcecf6",
    "#f0f2f5",
    "#ffffff",
)
FONT_SIZE = 12.0
WIDTH = 780.0


@dataclass(slots=True)
class Lines:
    paths: Sequence[Sequence[Point]]
    color: str
    width: float = 1
    dashed: bool = False

    def svg(self) -> str:
        dashes = ' stroke-dasharray="4 3"' if self.dashed else ""
        outline = "".join(map(_path, self.paths)).replace(".0", "")
        return (
            f'<path d="{outline}" fill="none" stroke="{self.color}" stroke-width="{self.width:.3g}"{dashes}/>'
        )


@dataclass(slots=True)
class Area:
    corners: Sequence[Point]
    color: str

    def svg(self) -> str:
        return f'<path d="{_path(self.corners)}Z" fill="{self.color}"/>'


@dataclass(slots=True)
class Dot:
    x: float
    y: float
    radius: float
    color: str
    hollow: bool = False

    def svg(self) -> str:
        paint = f'fill="{WHITE if self.hollow else self.color}" stroke="{self.color}" stroke-width="1.5"'
        return f'<circle cx="{self.x:.1f}" cy="{self.y:.1f}" r="{self.radius:.1f}" {paint}/>'


@dataclass(slots=True)
class Text:
    """`y` is the middle of the line. Upright text reads from the bottom."""

    x: float
    y: float
    text: str
    anchor: Anchor = "start"
    color: str = INK
    size: float = FONT_SIZE
    bold: bool = False
    upright: bool = False
    tooltip: str = ""

    def svg(self) -> str:
        x, y = f"{self.x:.1f}", f"{self.y:.1f}"
        options = "" if self.anchor == "start" else f' text-anchor="{self.anchor}"'
        if self.color != INK:
            options += f' fill="{self.color}"'
        if self.size != FONT_SIZE:
            options += f' font-size="{self.size:g}"'
        if self.bold:
            options += ' font-weight="bold"'
        if self.upright:
            options += f' transform="rotate(-90 {x} {y})"'
        tooltip = f"<title>{escaped(self.tooltip)}</title>" if self.tooltip else ""
        return f'<text x="{x}" y="{y}" dy=".35em"{options}>{escaped(self.text)}{tooltip}</text>'


Mark = Lines | Area | Dot | Text


def line(x0: float, y0: float, x1: float, y1: float, color: str, width: float = 1) -> Lines:
    return Lines([[(x0, y0), (x1, y1)]], color, width)


def box(x0: float, y0: float, x1: float, y1: float, color: str) -> Area:
    return Area([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], color)


def _path(points: Iterable[Point]) -> str:
    return "M" + " ".join([f"{x:.1f} {y:.1f}" for x, y in points])


@lru_cache(maxsize=4096)
def escaped(text: str) -> str:
    return escape(printable(text))
