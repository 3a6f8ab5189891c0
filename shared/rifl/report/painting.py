"""Paints a drawing with Matplotlib, for PDF and PNG."""

from collections.abc import Sequence
from io import BytesIO
from threading import Lock

from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Polygon

from rifl.report.marks import WHITE, Area, Dot, Lines, Mark, Text
from rifl.report.safe import printable

_PIXELS_PER_INCH = 96
_POINTS = 72 / _PIXELS_PER_INCH
_MOST_PIXELS = 16_000  # of height; the forest plot of a thousand sites is saved more coarsely
_ONE_AT_A_TIME = Lock()  # Matplotlib's settings are global
_FONT = "DejaVu Sans"  # ships with Matplotlib
_NARROWING = 0.87  # it is wider than Arial, for which labels were measured
_ALIGNMENT = {"start": "left", "middle": "center", "end": "right"}


def paint(marks: Sequence[Mark], width: float, height: float) -> Figure:
    figure = Figure(figsize=(width / _PIXELS_PER_INCH, height / _PIXELS_PER_INCH))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    fonts = _fonts_for(marks)
    for layer, mark in enumerate(marks):
        _paint(axes, mark, layer, fonts)
    return figure


def encoded(marks: Sequence[Mark], width: float, height: float, format: str, dpi: int) -> bytes:
    content = BytesIO()
    dpi = min(dpi, int(_MOST_PIXELS / height * _PIXELS_PER_INCH))
    with _ONE_AT_A_TIME:
        # Journals prefer TrueType (42), but only Type 3 can embed every other font that names may need.
        font_type = 42 if _fonts_for(marks) == [_FONT] else 3
        with rc_context({"pdf.fonttype": font_type}):
            paint(marks, width, height).savefig(content, format=format, dpi=dpi)
    return content.getvalue()


def _paint(axes: Axes, mark: Mark, layer: int, fonts: list[str]) -> None:
    match mark:
        case Lines(paths, color, width, dashed):
            style = "dashed" if dashed else "solid"
            lines = LineCollection(paths, color=color, lw=width * _POINTS, linestyle=style, capstyle="butt")
            lines.set_zorder(layer)
            axes.add_collection(lines, autolim=False)
        case Area(corners, color):
            axes.add_artist(Polygon(corners, facecolor=color, lw=0, zorder=layer))
        case Dot(x, y, radius, color, hollow):
            fill = WHITE if hollow else color
            axes.add_artist(Circle((x, y), radius, fc=fill, ec=color, lw=1.5 * _POINTS, zorder=layer))
        case Text():
            axes.text(
                mark.x,
                mark.y,
                printable(mark.text),
                ha=_ALIGNMENT[mark.anchor],
                va="center_baseline",
                rotation=90 if mark.upright else 0,
                rotation_mode="anchor",
                color=mark.color,
                size=mark.size * _POINTS * _NARROWING,
                weight="bold" if mark.bold else "normal",
                family=fonts,
                parse_math=False,
                usetex=False,
                zorder=layer,
            )


def _fonts_for(marks: Sequence[Mark]) -> list[str]:
    """The default font, then installed ones until every character is covered."""
    text = "".join(printable(mark.text) for mark in marks if isinstance(mark, Text))
    missing, fonts = set(map(ord, text)), []
    regular = (
        font for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400)
    )
    names = {font.name for font in regular if "Last Resort" not in font.name}
    for name in sorted(names, key=lambda name: (name != _FONT, "Sans" not in name, name)):
        if not missing:
            break
        file = font_manager.findfont(font_manager.FontProperties(family=[name]))
        if covered := missing & font_manager.get_font(file).get_charmap().keys():
            missing -= covered
            fonts.append(name)
    return fonts
