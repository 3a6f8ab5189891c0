"""A table or figure of the report, with the words that let it stand alone."""

from dataclasses import dataclass

from rifl.report.drawing import Drawing
from rifl.report.tables import Table


@dataclass(frozen=True)
class Exhibit:
    """The report numbers it, and names its files. One with no content is left out."""

    title: str
    content: Table | Drawing | None
    note: str = ""
