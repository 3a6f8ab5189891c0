"""Cells to numbers. A table has one decimal mark; where its cells do not show which, its owner must."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np
import polars as pl

from rifl.arrays import Floats, Ints
from rifl.errors import InputError
from rifl.tables.codes import TRUTH, Codebook, loosely
from rifl.tables.request import Batch, Origin, shown
from rifl.tables.settings import Settings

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
        self.mark: str | None = settings.decimal

    def read(self, batch: Batch, names: Sequence[str]) -> Mapping[str, Floats]:
        """NaN is a missing value."""
        columns: dict[str, Floats] = {}
        written = []
        for name in names:
            cells = batch.cells[name]
            if (dtype := cells.dtype) == pl.Float64 or dtype.is_integer() or dtype.is_decimal():
                columns[name] = self._recode(cells.cast(pl.Float64).to_numpy(), name, batch.lines)
            else:  # single precision too, so that its 0.1 is 0.1
                written.append(name)
        if written and len(batch.lines):
            cells = pl.concat([as_text(batch.cells[name]) for name in written], rechunk=False)
            columns |= self._parse(cells, written, batch.lines)
        return columns

    def _parse(self, cells: pl.Series, names: list[str], lines: Ints) -> dict[str, Floats]:
        def place(index: int) -> str:
            return self.origin.at(lines[index % len(lines)], names[index // len(lines)])

        parsed = cells.cast(pl.Float64, strict=False)
        plain = parsed.null_count() == cells.null_count()
        if self.mark is None and (doubtful := self._find_mark(cells, plain)) is not None:
            raise InputError(
                f"{place(doubtful)}: the mark in {shown(cells[doubtful])} may part decimals or thousands, "
                'and no other cell shows which. Set `decimal = "."` or `decimal = ","`.'
            )
        values = parsed.to_numpy(writable=True)
        unread = np.empty(0, np.int64)
        if self.mark == "," or not plain:
            odd = parsed.is_null() & cells.is_not_null()
            if self.mark == ",":
                odd |= cells.str.contains(".", literal=True)
            unread = odd.arg_true().to_numpy()
            tidy = self._tidy(cells.gather(unread)).cast(pl.Float64, strict=False)
            values[unread] = tidy.to_numpy()
            unread = unread[tidy.is_null().to_numpy()]

        table = values.reshape(len(names), -1)
        columns = {name: self._recode(row, name, lines) for name, row in zip(names, table, strict=True)}
        ends = np.searchsorted(unread, np.arange(1, len(names)) * len(lines))
        for name, indices in zip(names, np.split(unread, ends), strict=True) if len(unread) else ():
            if len(indices):
                words = cells.gather(indices)
                meanings = {}
                for first in words.arg_unique():
                    meanings[words[first]] = self._meaning(words[first], name, place(indices[first]))
                columns[name][indices % len(lines)] = words.replace_strict(meanings).to_numpy()
        return columns

    def _find_mark(self, cells: pl.Series, plain: bool) -> int | None:
        """Settle the mark if the cells show it. If not, the first cell that depends on it."""
        if plain and self.origin.separator in (",", ""):
            # Points that a comma-separated or typed file holds are decimal, if nothing says otherwise.
            self.mark = "." if cells.head(1000).str.contains(".", literal=True).any() else None
            return None
        doubtful = None
        for mark in "." if plain else ",.":
            marked = cells.str.contains(rf"^\s*[+−-]?[\d\s'{_OTHER[mark]}]*[{mark}]\d+([eE][+-]?\d+)?\s*$")
            unclear = marked & cells.str.contains(_either_way(mark))
            if marked.sum() > unclear.sum():
                self.mark = mark
                return None
            if doubtful is None and unclear.any() and (mark == "," or self.origin.separator not in (",", "")):
                doubtful = unclear.arg_true()[0]
        return doubtful

    def _tidy(self, cells: pl.Series) -> pl.Series:
        """Spell numbers as Python does. A cell with the wrong mark becomes null."""
        mark = self.mark or "."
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
            remedy = "Correct the cell, or say what it means under `missing` or `codes`"
            if isinstance(loosely(word), Decimal):
                remedy = f"The decimal mark was taken to be {self.mark!r}. Use one mark, or set `decimal`"
            raise InputError(
                f"{place}: {shown(word)} is not a number. {remedy}. "
                f"If the {self.origin.unit} is not data, remove it or list it in `skip_lines`."
            )
        return self._number(word if meaning is None else meaning, name) * self.codebook.factor(name)

    def _number(self, meaning: str, name: str) -> float:
        if self.codebook.missing.get(meaning):
            return math.nan
        if isinstance(number := loosely(meaning), Decimal):
            return float(number)
        raise InputError(f"{name} is a number here, but its `codes` give {shown(meaning)}. Give a number.")

    def _recode(self, raw: Floats, name: str, lines: Ints) -> Floats:
        """Apply the owner's codes, and value labels, to cells that are numbers."""
        if (infinite := np.isinf(raw)).any():
            place = self.origin.at(lines[infinite.argmax()], name)
            raise InputError(f"{place} is infinite. Correct the cell, or leave it empty.")
        codes = self.codebook.codes(name)
        meanings = {**self._relabelled(name), **dict.fromkeys(self.settings.missing, ""), **codes.exact}
        factor = self.codebook.factor(name)
        values = raw * factor if meanings or factor != 1 else raw
        for code, meaning in meanings.items():
            if isinstance(number := loosely(code), Decimal) and (found := raw == float(number)).any():
                values[found] = self._number(meaning, name) * factor
        return values

    def _relabelled(self, name: str) -> dict[str, str]:
        """Labels that are other numbers than their codes, as Stata's `encode` leaves them."""
        labels = self.origin.labels.get(name, {})
        numbers = {
            code: label
            for code, label in labels.items()
            if isinstance(loosely(label), Decimal) and loosely(label) != loosely(code)
        }
        if numbers and self.settings.value_labels is None:
            code, label = next(iter(numbers.items()))
            raise InputError(
                f"{self.origin}, column {name}: the value {code} has the label {shown(label)}. "
                "Set `value_labels = true` to read labels, or `false` to read values."
            )
        return numbers if self.settings.value_labels else {}


def as_text(cells: pl.Series) -> pl.Series:
    return cells if cells.dtype == pl.String else cells.cast(pl.String)
