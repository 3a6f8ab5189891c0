"""What a reader is asked for and what it yields. The wanted names show where the header is."""

import difflib
import unicodedata
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from rifl.arrays import Ints
from rifl.errors import AbsentColumnsError, InputError
from rifl.tables.doubts import Doubt
from rifl.tables.settings import Settings
from rifl.text import listing

HEADER_ROWS = 100  # the header is among the first rows

FIRST = "\0"  # in place of a name, for a table's first column if nobody wants it

Place = TypeVar("Place")


def fold(text: str) -> str:
    """The same for texts that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def local_names(names: Iterable[str], settings: Settings) -> dict[str, str]:
    renamed = {fold(name): local for name, local in settings.columns.items()}
    return {name: renamed.get(fold(name), name) for name in names}


def accepts(settings: Settings, doubt: Doubt, column: str = "") -> bool:
    accepted = settings.accept.get(doubt, False)
    return accepted if isinstance(accepted, bool) else fold(column) in map(fold, accepted)


def shown(cell: object) -> str:
    """A cell as a message quotes it: short, and with no control character."""
    text = str(cell)
    return repr(text if len(text) <= 40 else text[:40] + "...")


class Batch(NamedTuple):
    """Some rows, none of them empty. A reader yields at least one batch, which may have no rows."""

    lines: Ints
    cells: Mapping[str, pl.Series]  # by wanted name

    @classmethod
    def of(cls, frame: pl.DataFrame, local: Mapping[str, str], done: int = 0) -> "Batch":
        """The rows that follow the first `done`. `local` gives each wanted name's column."""
        columns = frame.to_dict()
        lines = np.arange(done + 1, done + frame.height + 1)
        return cls(lines, {name: columns[column] for name, column in local.items()})


Batches = Generator[Batch, None, None]


@dataclass
class Origin:
    """Where cells come from. The reader fills in what it learns."""

    name: str
    unit: str = "row"
    sheet: str = ""
    separator: str = ""
    decimal: str | None = None
    assumed_encoding: str = ""
    expected_rows: int = 0  # a guess, for making room
    labels: dict[str, dict[str, str]] = field(default_factory=dict)  # by wanted name, then by code

    def __str__(self) -> str:
        return f"{self.name}, sheet {shown(self.sheet)}" if self.sheet else self.name

    def at(self, line: int, column: str = "") -> str:
        return f"{self}, {self.unit} {line}" + (f", column {column}" if column else "")

    @property
    def encoding_hint(self) -> str:
        if not self.assumed_encoding:
            return ""
        return f" The file was read as {self.assumed_encoding}; if that is wrong, set `encoding`."


class ColumnRequest:
    def __init__(
        self,
        origin: Origin,
        settings: Settings,
        names: Iterable[str],
        optional: Collection[str],
        numeric: Collection[str],
        *,
        with_first: bool = False,
    ) -> None:
        self._with_first = with_first
        self.origin = origin
        self.settings = settings
        self.optional = optional
        self.numeric = numeric  # wanted as numbers and in no other way
        self._local = local_names(names, settings)
        self._folded = {name: fold(local) for name, local in self._local.items()}
        self._required = {folded for name, folded in self._folded.items() if name not in optional}

    def fits(self, row: Sequence[str]) -> bool:
        return self._required <= set(map(fold, row))

    def find_header(self, rows: Iterable[tuple[Place, Sequence[str]]]) -> tuple[Place, Sequence[str]]:
        """The first row that has every required name, or else the likeliest, for `locate` to refuse."""
        best, best_score = None, (0, 0, 0)
        for place, row in rows:
            cells = {fold(cell) for cell in row} - {""}
            if cells and self._required <= cells:
                return place, row
            words = sum(any(map(str.isalpha, cell)) for cell in cells)
            if (score := (len(self._required & cells), words, len(cells))) > best_score:
                best, best_score = (place, row), score
        if best is None:
            raise InputError(f"{self.origin} is empty. Export it again, with a row of column names.")
        return best

    def locate(self, header: Sequence[str]) -> dict[str, int]:
        """The position of each wanted column. An exact name goes before one in another case."""
        positions: dict[str, list[int]] = {}
        for position, cell in enumerate(header):
            positions.setdefault(fold(cell), []).append(position)
        found, absent = {}, []
        for name, local in self._local.items():
            alike = positions.get(self._folded[name], [])
            matches = [position for position in alike if header[position].strip() == local] or alike
            if len(matches) > 1:
                raise InputError(
                    f"{self.origin} has {len(matches)} columns named {shown(local)}. Rename all but one."
                )
            if matches:
                found[name] = matches[0]
            elif name not in self.optional:
                absent.append(local)
        if absent:
            names = [cell.strip() for cell in header if cell.strip()]
            raise AbsentColumnsError(self._lacking(absent, names), self._local.keys() - found.keys(), names)
        return found | {FIRST: 0} if self._with_first and header and 0 not in found.values() else found

    def _lacking(self, absent: list[str], header: list[str]) -> str:
        similar = difflib.get_close_matches(absent[0], header, n=3) if len(header) > 20 else []
        hint = "; for an unusual file, set `separator` or `encoding`" if self.origin.separator else ""
        return (
            f"{self.origin} has no column {_quoted(absent)}. It has {_quoted(similar or header)}. "
            f"{self.settings.HOW_TO_RENAME}{hint}.{self.origin.encoding_hint}"
        )


def _quoted(names: list[str]) -> str:
    return listing([shown(name) for name in names], most=20)
