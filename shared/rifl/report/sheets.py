"""A tall figure in equal parts, since a browser cannot break one across printed pages."""

import math
from collections.abc import Callable

from rifl.report.drawing import Drawing
from rifl.report.exhibits import Exhibit

_PAGE_HEIGHT = 1000  # pixels of a figure that print on one sheet


def in_sheets(title: str, draw: Callable[[slice], Drawing | None], rows: int, note: str = "") -> Exhibit:
    whole = draw(slice(None))
    if whole is None or whole.height <= _PAGE_HEIGHT:
        return Exhibit(title, whole, note)
    each = math.ceil(rows / math.ceil(whole.height / (_PAGE_HEIGHT - 200)))
    parts = [part for start in range(0, rows, each) if (part := draw(slice(start, start + each)))]
    return Exhibit(title, whole, note, parts)
