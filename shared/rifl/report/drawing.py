"""A figure, as a list of marks.

A report holds dozens of figures and must render at once, under a policy that forbids inline styles, with
names in any script. So figures are written straight to SVG, where text stays text and the browser supplies
the fonts. Matplotlib paints the same marks for PDF and PNG.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rifl.errors import InputError
from rifl.report.marks import FONT_SIZE, INK, WHITE, WIDTH, Mark, box, escaped

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False)
class Drawing:
    """A figure. It shows itself in a notebook, and `save` writes it as SVG, PDF or PNG."""

    title: str
    height: float
    width: float = WIDTH
    marks: list[Mark] = field(default_factory=list)

    def add(self, *marks: Mark) -> None:
        self.marks += marks

    def to_svg(self) -> str:
        width, height = round(self.width), round(self.height)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{escaped(self.title)}" '
            f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" fill="{INK}" '
            f'font-family="Arial, Helvetica, sans-serif" font-size="{FONT_SIZE:g}">'
            f"{box(0, 0, width, height, WHITE).svg()}{''.join(mark.svg() for mark in self.marks)}</svg>"
        )

    _repr_svg_ = to_svg

    def to_matplotlib(self) -> "Figure":
        from rifl.report.painting import paint

        return paint(self.marks, self.width, self.height)

    def to_bytes(self, format: str, *, dpi: int = 300) -> bytes:
        if format == "svg":
            return self.to_svg().encode()
        if format not in ("pdf", "png"):
            raise InputError(f"A figure cannot be saved as {format!r}. End its name with .svg, .pdf or .png.")
        from rifl.report.painting import encoded

        return encoded(self.marks, self.width, self.height, format, dpi)

    def save(self, path: Path | str, *, dpi: int = 300) -> None:
        Path(path).write_bytes(self.to_bytes(Path(path).suffix.lower().removeprefix("."), dpi=dpi))
