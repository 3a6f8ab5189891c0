"""What an .xlsx file says of its cells that their values do not show (ECMA-376, part 1, section 18.3).

The library that reads the values gives no formulas or merged cells. It also stops at an error value that it
does not know, and makes room for every cell of the rectangle that a sheet spans.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from rifl.errors import InputError
from rifl.tables.request import shown

MOST_CELLS = 50_000_000  # in the rectangle that a sheet spans
MOST_BYTES = 2**31  # once unpacked

_TAG = rb"<(?:\w+:)?"
_FILLED = _TAG + rb'c\b[^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>'
_FORMULA = re.compile(_FILLED + _TAG + rb"f\b(?:[^>]*/>|[^<]*<[^>]*>)(?:" + _TAG + rb"v>([^<]*)<)?")
_MERGED = re.compile(_TAG + rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_ERROR = re.compile(rb'( t="e"[^>]*>(?:<[^>]*>[^<#]*)*?' + _TAG + rb"v>)#[^<]*")


class Merge(NamedTuple):
    column: str
    first: int  # line
    last: int


class Workbook:
    def __init__(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
                raise InputError(f"{path} holds over {MOST_BYTES >> 30} GB once unpacked. Export it as CSV.")
            self._parts = {name: archive.read(name) for name in archive.namelist()}
        self._path, self._sheets = path, dict(self._sheet_parts())

    def readable(self) -> Path | bytes:
        """The file, with each error value as #N/A."""
        faulty = {part for part in self._sheets.values() if b' t="e"' in self._parts.get(part, b"")}
        if not faulty:
            return self._path
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as archive:
            for name, content in self._parts.items():
                archive.writestr(name, _ERROR.sub(rb"\1#N/A", content) if name in faulty else content)
        return copy.getvalue()

    def require_compact(self, sheet: str) -> None:
        xml = self._xml(sheet)
        # Nearly every sheet is narrow or short, which is quick to see.
        columns = 26**2 + 26 if re.search(rb'r="[A-Z]{2}', xml) else 26
        rows = re.findall(rb'r="[A-Z]+(\d+)"', xml[xml.rfind(b"row ") :])
        if rows and columns * int(rows[-1]) <= MOST_CELLS and not re.search(rb'r="[A-Z]{3}', xml):
            return
        widest, line = b"A", b"0"
        for cell in re.finditer(_FILLED, xml):
            widest, line = max(widest, cell[1], key=lambda letters: (len(letters), letters)), cell[2]
        if (position(widest.decode()) + 1) * int(line) > MOST_CELLS:
            raise InputError(
                f"{self._path}, sheet {shown(sheet)} reaches column {widest.decode()} and row {int(line)}, "
                f"which makes over {MOST_CELLS:,} cells. Delete any stray cell, or export the table as CSV."
            )

    def first_column(self, sheet: str) -> int:
        """The position of the first that holds a value, at which the library begins."""
        valued = _FILLED + rb"(?:" + _TAG + rb"f\b(?:[^>]*/>|[^<]*<[^>]*>))?" + _TAG + rb"(?:v>[^<]|is>)"
        first = None
        for cell in re.finditer(valued, self._xml(sheet)):
            if (first := min(at := position(cell[1].decode()), at if first is None else first)) == 0:
                break
        return first or 0

    def merges(self, sheet: str) -> list[Merge]:
        xml = self._xml(sheet)
        found = _MERGED.findall(xml, xml.rfind(b"sheetData>"))
        return [Merge(column.decode(), int(first), int(last)) for column, first, last in found]

    def uncalculated(self, sheet: str, below: int) -> dict[str, int]:
        """The first line of each column's formulas that were never calculated.

        A program that writes formulas stores nothing or 0, and asks Excel to calculate them on opening.
        """
        if b"f>" not in (xml := self._xml(sheet)):  # as a formula ends
            return {}
        asks = re.search(rb'fullCalcOnLoad="(1|true)"', self._parts["xl/workbook.xml"])
        blank: dict[str, int] = {}
        zero: dict[str, int] = {}
        calculated = set()
        for cell in _FORMULA.finditer(xml):
            column, line, value = cell[1].decode(), int(cell[2]), cell[3]
            if line <= below:
                continue
            if not value and b't="str"' not in cell[0]:  # an empty text is a result
                blank.setdefault(column, line)
            elif value == b"0" and asks:
                zero.setdefault(column, line)
            else:
                calculated.add(column)
        return {column: line for column, line in zero.items() if column not in calculated} | blank

    def _xml(self, sheet: str) -> bytes:
        return self._parts.get(self._sheets.get(sheet, ""), b"")

    def _sheet_parts(self) -> Iterator[tuple[str, str]]:
        links = ElementTree.fromstring(self._parts["xl/_rels/workbook.xml.rels"])
        targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
        for sheet in ElementTree.fromstring(self._parts["xl/workbook.xml"]).iterfind(".//{*}sheet"):
            link = next((value for key, value in sheet.attrib.items() if key.endswith("}id")), "")
            yield sheet.attrib["name"], str(PurePosixPath("/xl", targets[link])).lstrip("/")


def position(letters: str) -> int:
    """Of a column: A is 0."""
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1
