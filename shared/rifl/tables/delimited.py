"""CSV and TSV, a block at a time, so that memory does not grow with the columns left unread.

Polars parses a block that is plainly rectangular. It misreads ragged rows and stray quotes without a word
when it skips columns, so any other block goes to the `csv` module, which also knows line numbers.
"""

import codecs
import csv
import io
import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import polars as pl

from rifl.errors import InputError
from rifl.tables.doubts import how_to_accept
from rifl.tables.request import HEADER_ROWS, Batch, Batches, ColumnRequest, accepts

BLOCK = 2**23  # bytes; a wide table's blocks are longer
SEPARATORS = (",", ";", "\t", "|")
# In order of preference. A few accents among many digits cannot tell code pages apart, so there is one.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]

csv.field_size_limit(2**31 - 1)  # a clinical note can pass the default of 131,072 characters


def read_delimited(path: Path, request: ColumnRequest) -> Batches:
    origin, settings = request.origin, request.settings
    origin.unit = "line"
    encoding = settings.encoding or _detect(path)
    if encoding == "cp1252" and not settings.encoding:
        origin.assumed_encoding = encoding
    with closing(_Text(path, encoding)) as text:
        head = [line.removeprefix("\ufeff") for line in islice(text.lines(), HEADER_ROWS)]
        separators = [settings.separator] if settings.separator else SEPARATORS
        (origin.separator, line), header = request.find_header(_candidates(head, separators))
        parser = _Parser(request, header, line)
        data = "".join(head[line:]).encode() + text.block(BLOCK // 8)
        first = parser.parse(data, text)
        origin.expected_rows = int(1.1 * len(first.lines) * path.stat().st_size / max(len(data), BLOCK // 8))
        yield first
        while data := text.block(max(BLOCK, BLOCK * len(header) // 500)):
            yield parser.parse(data, text)


class _Text:
    """Whole lines in UTF-8, each ending in a line feed. Plain ASCII is never decoded, which is quicker."""

    def __init__(self, path: Path, encoding: str) -> None:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        self._file: IO[Any] = path.open("rb") if is_utf8 else path.open(encoding=encoding, errors="replace")
        self._unread = io.BytesIO()
        self.close = self._file.close

    def block(self, size: int) -> bytes:
        data: bytes | str = self._file.read(size) + self._file.readline()
        if isinstance(data, str):
            return self._unread.read() + data.encode()
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return self._unread.read() + (data if data.isascii() else data.decode(errors="replace").encode())

    def lines(self) -> Iterator[str]:
        while True:
            if not (line := self._unread.readline()):
                self._unread = io.BytesIO(self.block(0))
                if not (line := self._unread.readline()):
                    return
            yield line.decode()


def _detect(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(2**18)
    end = head.rfind(b"\n")
    whole_lines = head[: end + end % 2] if end > 0 else head  # in UTF-16, a character has two bytes
    possible = charset_normalizer.from_bytes(whole_lines, cp_isolation=ENCODINGS, threshold=math.inf)
    return min((match.encoding for match in possible), key=ENCODINGS.index, default="utf_8")


def _candidates(head: list[str], separators: Sequence[str]) -> Iterator[tuple[tuple[str, int], list[str]]]:
    for separator in separators:
        rows = csv.reader(head, delimiter=separator, skipinitialspace=True)
        try:
            for row in rows:
                yield (separator, rows.line_num), row
        except csv.Error:  # under the wrong separator, a long line is one oversized field
            continue


class _Parser:
    def __init__(self, request: ColumnRequest, header: Sequence[str], line: int) -> None:
        self.origin = request.origin
        self.skipped = frozenset(request.settings.skip_lines)
        self.doubts_breaks = not accepts(request.settings, "line_breaks")
        self.positions = request.locate(header)
        as_text = {at for name, at in self.positions.items() if name not in request.numeric}
        self.numeric = set(self.positions.values()) - as_text
        self.separator = self.origin.separator
        self.line = line  # the last that was read
        self.named = max(position for position, name in enumerate(header, start=1) if name.strip())
        self.width = len(header)
        self.settled = False  # the first row may differ from the header by separators at its end

    def parse(self, data: bytes, rest: _Text) -> Batch:
        return self._rectangular(data) or self._irregular(data.decode(), rest.lines())

    def _rectangular(self, data: bytes) -> Batch | None:
        separator = self.separator.encode()
        marks = data.translate(None, bytes(set(range(256)) - set(separator + b'"\n')))
        if b'"' in marks:
            if b' "' in data:
                return None
            marks = marks.replace(b'""', b"")
        row = separator * (self.width - 1) + b"\n"
        if not data.endswith(b"\n"):
            marks += b"\n"
        count = len(marks) // len(row)
        if not data or self.width > self.named or marks != row * count:
            return None
        # Parsing numbers here is quicker, until a block holds one that is not plain.
        frame = self._frame(data, self.numeric) if self.numeric and self.origin.decimal == "." else None
        if frame is None:
            frame = self._frame(data, set())
        if frame is None or frame.height != count:
            return None
        lines = np.arange(self.line + 1, self.line + count + 1)
        self.line += count
        self.settled = True
        empty = self._empty_rows(frame, data)
        if empty:
            kept = np.delete(np.arange(count), empty)
            frame, lines = frame[kept], lines[kept]
        columns = frame.to_dict()
        return Batch(lines, {name: columns[str(position)] for name, position in self.positions.items()})

    def _frame(self, data: bytes, numeric: set[int]) -> pl.DataFrame | None:
        schema = {str(at): pl.Float64() if at in numeric else pl.String() for at in range(self.width)}
        columns = sorted(set(self.positions.values()))
        try:
            return pl.read_csv(
                data, has_header=False, separator=self.separator, schema=schema, columns=columns
            )
        except pl.exceptions.PolarsError:
            self.numeric = set()
            return None

    def _empty_rows(self, frame: pl.DataFrame, data: bytes) -> list[int]:
        cells = frame.to_series()
        blank = cells.is_null() | (cells < "!") if cells.dtype == pl.String else cells.is_null()
        suspects = blank.arg_true().to_list()  # empty, or led by a space
        rows = data.split(b"\n") if suspects else []
        return [row for row in suspects if not rows[row].strip(f'{self.separator} \t"'.encode())]

    def _irregular(self, text: str, rest: Iterator[str]) -> Batch:
        count = text.count("\n") + (not text.endswith("\n"))
        # A quoted line break may carry the last row past the block.
        source = chain(io.StringIO(text), rest)
        reader = csv.reader(source, delimiter=self.separator, skipinitialspace=True, strict=True)
        rows, lines, start = [], [], self.line
        try:
            for row in reader:
                line, self.line = self.line + 1, start + reader.line_num
                if line not in self.skipped and "".join(row).strip():
                    self._check_width(row, line)
                    if self.line > line and self.doubts_breaks:
                        self._check_breaks(row, line)
                    rows.append(row)
                    lines.append(line)
                if reader.line_num >= count:
                    break
        except csv.Error as error:
            raise InputError(
                f"{self.origin.at(self.line + 1)}: a quoted cell does not end properly ({error}). "
                "Close its quotes, and double any quote inside it."
            ) from None
        columns = list(zip(*rows, strict=True)) or [()] * self.width
        cells = {name: pl.Series(columns[at], dtype=pl.String) for name, at in self.positions.items()}
        return Batch(np.array(lines, dtype=np.int64), cells)

    def _check_breaks(self, row: list[str], line: int) -> None:
        """Two stray quotes make one cell of the rows between them. Then each of its lines is a whole row."""
        lines = [text for text in self.separator.join(row).split("\n") if text.strip()]
        whole = sum(text.count(self.separator) >= self.width - 1 for text in lines)
        if self.width > 2 and whole > max(1, 0.8 * len(lines)):
            raise InputError(
                f"{self.origin.at(line)}: a quote opens a cell that runs to line {self.line}, and hides "
                f"lines that look like rows. Remove the stray quotes. {how_to_accept('line_breaks')}"
            )

    def _check_width(self, row: list[str], line: int) -> None:
        if not self.settled and len(row) >= self.named and not "".join(row[self.named :]).strip():
            self.width = len(row)
        self.settled = True
        if len(row) != self.width:
            raise InputError(
                f"{self.origin.at(line)} has {len(row)} cells where {self.width} are expected. "
                f"Put quotes round any cell that holds {self.separator!r}; if the line is not data, "
                f"remove it or set `skip_lines = [{line}]`."
            )
