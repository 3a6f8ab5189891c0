"""Users' text stays text."""

import csv
import re
from collections.abc import Iterable
from io import StringIO

_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?")
_HARMLESS = "\n\u00a0\u3000\u200c\u200d"  # wide spaces, and the joiners that Persian and Indic names need


def printable(text: str) -> str:
    """Without control characters, which a terminal would obey and which can reorder a page's text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _HARMLESS else "\ufffd" for c in text)


def file_name(study_id: str, label: str | None, name: str) -> str:
    """For a download. Of a re-analysis's label it keeps only plain letters and digits."""
    parts = ["reanalysis", *re.findall("[a-z0-9]+", label.lower()[:60])] if label else []
    return "-".join([study_id, *parts, name])


def spreadsheet_safe(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula. Numbers stay numbers."""
    if (
        isinstance(cell, str)
        and cell.lstrip().startswith(tuple("=+-@＝＋－＠"))
        and not _NEGATIVE.fullmatch(cell)
    ):
        return f"'{cell}"
    return cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = StringIO()
    # Quoted, so that a spreadsheet that splits on semicolons cannot find a formula inside a name.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(spreadsheet_safe, row) for row in rows)
    return text.getvalue()
