"""Cells to numbers. A table has one decimal mark; where its cells do not show which, its owner must."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import polars as pl

from rifl.arrays import Floats, Ints
from rifl.errors import ColumnError, InputError
from rifl.tables.codes import TRUTH, Codebook, loosely, numeric_labels
from rifl.tables.request import Batch, Origin, shown
from rifl.tables.settings import Settings

_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d+:\d\d")
_OTHER = {".": ",", ",": "."}


def _either_way(mark: str) -> str:
    """Matches a cell like 1.234, whose mark may part decimals or thousands."""
    return rf"^\s*[+−-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*$"


class NumberReader:
    """Reads a batch's columns as one long series, so that a wide table costs no more than a tall one."""

    def __init__(self, origin: Origin, settings: Settings, codebook: Codebook) -> None:
        self.origin = origin
        self.settings = settings
        self.codebook = codebook

    def read(self, batch: Batch, names: Sequence[str]) -> dict[str, Floats]:
        """NaN is a missing value."""
        if not len(batch.lines):
            return {}
        typed, written = {}, {}
        for name in names:
            cells = batch.cells[name]
            if isinstance(dtype := cells.dtype, pl.Float64):
                typed[name] = cells
            elif dtype.is_integer():
                typed[name] = cells.cast(pl.Float64)
            else:  # single precision too, so that its 0.1 is 0.1
                written[name] = as_text(cells)
        columns = self._parse(pl.concat(written.values()), list(written), batch.lines) if written else {}
        if len(typed) > len(batch.lines) // 100:
            columns |= self._split(pl.concat(typed.values()).to_numpy(), list(typed), batch.lines)
        else:  # joining long columns would only copy them
            for name, cells in typed.items():
                columns |= self._split(cells.to_numpy(), [name], batch.lines)
        return columns

    def _split(self, values: Floats, names: list[str], lines: Ints) -> dict[str, Floats]:
        table = values.reshape(len(names), -1)
        if (infinite := np.isinf(table)).any():
            column, row = np.argwhere(infinite)[0]
            place = self.origin.at(lines[row], names[column])
            raise ColumnError(f"{place} is infinite. Correct the cell, or leave it empty.", [names[column]])
        columns = dict(zip(names, table, strict=True))
        if self.settings.codes or self.settings.missing or self.settings.multiply or self.origin.labels:
            return {name: self._recode(raw, name) for name, raw in columns.items()}
        return columns

    def _parse(self, cells: pl.Series, names: list[str], lines: Ints) -> dict[str, Floats]:
        def place(index: int) -> str:
            return self.origin.at(lines[index % len(lines)], names[index // len(lines)])

        parsed = cells.cast(pl.Float64, strict=False)
        plain = parsed.null_count() == cells.null_count()
        if self.origin.decimal is None and (doubtful := self._find_mark(cells)) is not None:
            raise InputError(
                f"{place(doubtful)}: the mark in {shown(cells[doubtful])} may part decimals or thousands, "
                'and no other cell shows which. Set `decimal = "."` or `decimal = ","`.'
            )
        values = parsed.to_numpy(writable=True)
        unread = np.empty(0, np.int64)
        if self.origin.decimal == "," or not plain:
            odd = parsed.is_null() & cells.is_not_null()
            if self.origin.decimal == ",":
                odd |= cells.str.contains(".", literal=True)
            unread = odd.arg_true().to_numpy()
            tidy = self._tidy(cells.gather(unread)).cast(pl.Float64, strict=False)
            values[unread] = tidy.to_numpy()
            unread = unread[tidy.is_null().to_numpy()]

        columns = self._split(values, names, lines)
        if not len(unread):
            return columns
        ends = np.searchsorted(unread, np.arange(1, len(names)) * len(lines))
        for name, indices in zip(names, np.split(unread, ends), strict=True):
            if len(indices):
                words = cells.gather(indices)
                meanings = {}
                for first in words.arg_unique():
                    meanings[words[first]] = self._meaning(words[first], name, place(indices[first]))
                columns[name][indices % len(lines)] = words.replace_strict(meanings).to_numpy()
        return columns

    def _find_mark(self, cells: pl.Series) -> int | None:
        """Settle the mark if the cells show it. If not, the first cell that depends on it."""
        marks = [mark for mark in ",." if cells.str.contains(mark, literal=True).any()]
        if "," not in marks and self.origin.separator == ",":
            self.origin.decimal = "."
            return None
        doubtful = None
        for mark in marks:
            marked = cells.str.contains(rf"^\s*[+−-]?[\d\s'{_OTHER[mark]}]*[{mark}]\d+([eE][+-]?\d+)?\s*$")
            unclear = marked & cells.str.contains(_either_way(mark))
            if marked.sum() > unclear.sum():
                self.origin.decimal = mark
                return None
            # In a typed file, a point is decimal unless something says otherwise.
            if doubtful is None and unclear.any() and (mark == "," or self.origin.separator):
                doubtful = unclear.arg_true()[0]
        return doubtful

    def _tidy(self, cells: pl.Series) -> pl.Series:
        """Spell numbers as Python does. A cell with the wrong mark becomes null."""
        mark = self.origin.decimal or "."
        other = _OTHER[mark]
        cell = pl.first()
        if (cells.str.len_bytes() != cells.str.len_chars()).any():
            # Superscripts must stay as they are, or 10³ would become 103.
            normal = cell.str.normalize("NFKC").str.replace("−", "-", literal=True)
            cells = cells.to_frame().select(pl.when(~cell.str.contains(r"\p{No}")).then(normal)).to_series()
        cells = cells.str.strip_chars()
        grouped = cell.str.contains(rf"^[+-]?[1-9]\d{{0,2}}([ '{other}]\d{{3}})+([{mark}]\d*)?$")
        if mark == "," and not self.origin.separator:  # in a typed file, 1.234 may be a true number
            grouped &= ~cell.str.contains(_either_way("."))
        tidy = (
            pl.when(grouped)
            .then(cell.str.replace_all(f"[ '{other}]", ""))
            .when(~cell.str.contains(other, literal=True))
            .then(cell)
        )
        return cells.to_frame().select(tidy.str.replace(mark, ".", literal=True)).to_series()

    def _meaning(self, word: str, name: str, place: str) -> float:
        """What a cell that is no number stands for."""
        word = word.strip()
        meaning = self.codebook.codes(name).get(word)
        if meaning is None and not self.codebook.missing.get(word) and word.lower() not in TRUTH:
            if isinstance(loosely(word), Decimal):
                raise ColumnError(
                    f"{place}: {shown(word)} does not suit the decimal mark {self.origin.decimal or '.'!r}. "
                    "Write every number in one way, or set `decimal`.",
                    [name],
                )
            if _DATE_OR_TIME.match(word):
                raise ColumnError(
                    f"{place} is formatted as a date, a time or a duration, where the study needs a number. "
                    "Format the column as plain numbers; a workbook then shows a duration in days.",
                    [name],
                )
            raise ColumnError(
                f"{place}: {shown(word)} is not a number. Correct it, or say what it means under `missing` "
                f"or `codes`. If the {self.origin.unit} is not data, remove it or list it in `skip_lines`.",
                [name],
            )
        return self._number(word if meaning is None else meaning, name) * self.codebook.factor(name)

    def _number(self, meaning: str, name: str) -> float:
        if self.codebook.missing.get(meaning):
            return math.nan
        if isinstance(number := loosely(meaning), Decimal):
            return float(number)
        raise InputError(f"{name} is a number here, but its `codes` give {shown(meaning)}. Give a number.")

    def _recode(self, raw: Floats, name: str) -> Floats:
        """Apply the owner's codes, and value labels, to cells that are numbers."""
        codes = self.codebook.codes(name)
        labels = numeric_labels(self.origin, self.settings, name)
        labels |= self.codebook.labelled(self.origin, name)
        meanings = {**labels, **dict.fromkeys(self.settings.missing, ""), **codes.exact}
        factor = self.codebook.factor(name)
        values = raw * factor
        for code, meaning in meanings.items():
            if isinstance(number := loosely(code), Decimal) and (found := raw == float(number)).any():
                values[found] = self._number(meaning, name) * factor
        return values


def as_text(cells: pl.Series) -> pl.Series:
    return cells if cells.dtype == pl.String else cells.cast(pl.String)
