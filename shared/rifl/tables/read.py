"""Reading the wanted columns of a file or a query. Every fault is an `InputError` that names its place."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rifl.errors import InputError
from rifl.tables import PARQUET, SPREADSHEETS, STATISTICAL
from rifl.tables.codes import Codebook
from rifl.tables.database import read_database
from rifl.tables.delimited import read_delimited
from rifl.tables.doubts import how_to_accept
from rifl.tables.numbers import NumberReader, as_text
from rifl.tables.parquet import read_parquet
from rifl.tables.request import FIRST, Batch, Batches, ColumnRequest, Origin, accepts, shown
from rifl.tables.settings import Settings
from rifl.tables.spreadsheet import read_spreadsheet
from rifl.tables.statistical import read_statistical
from rifl.tables.summary_rows import labelled_rows, summary_row
from rifl.tables.table import Table, TextColumn

LONG, FEW = 2000, 6  # rows of a batch; values of a column

_READERS = {
    **dict.fromkeys(SPREADSHEETS, read_spreadsheet),
    **dict.fromkeys(PARQUET, read_parquet),
    **dict.fromkeys(STATISTICAL, read_statistical),
}


def read_table(
    path: Path,
    *,
    numbers: Sequence[str] = (),
    text: Sequence[str] = (),
    optional: Collection[str] = (),
    settings: Settings | None = None,
    with_first: bool = False,
) -> Table:
    """Read a file of the kind that its suffix shows. `optional` names wanted columns that it may lack.

    `with_first` also looks at its first column, which often tells rows apart or labels a row of totals.
    """
    request = _request(str(path), numbers, text, optional, settings, with_first=with_first)
    reader = _READERS.get(path.suffix.lower(), read_delimited)
    try:
        path.open("rb").close()  # the readers' own errors say less
        return _collect(_prefetched(reader(path, request)), request, numbers, text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except UnicodeError as error:
        raise InputError(f"Cannot decode {path}: {error}. Set `encoding`, or save it as UTF-8.") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot read {path}: {cause}. Export it again, as numbers, text and dates."
        ) from None


def read_query(
    url: str,
    query: str,
    folder: Path,
    *,
    numbers: Sequence[str] = (),
    text: Sequence[str] = (),
    settings: Settings | None = None,
) -> Table:
    """Read the result of one SELECT. The path of an SQLite database is relative to `folder`."""
    request = _request("The query's result", numbers, text, (), settings, with_first=True)
    return _collect(read_database(url, query, folder, request), request, numbers, text)


def _request(
    name: str,
    numbers: Sequence[str],
    text: Sequence[str],
    optional: Collection[str],
    settings: Settings | None,
    *,
    with_first: bool,
) -> ColumnRequest:
    settings = settings or Settings()
    origin = Origin(name, decimal=settings.decimal)
    return ColumnRequest(
        origin, settings, [*text, *numbers], optional, {*numbers} - {*text}, with_first=with_first
    )


def _prefetched(batches: Batches) -> Batches:
    """Read each batch while the last is converted. The first settles how numbers are written."""
    with closing(batches), ThreadPoolExecutor(1) as aside:
        yield next(batches)
        coming = aside.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = aside.submit(next, batches, None)
            yield batch


def _collect(batches: Batches, request: ColumnRequest, numbers: Sequence[str], text: Sequence[str]) -> Table:
    origin, settings = request.origin, request.settings
    codebook = Codebook(settings)
    reader = NumberReader(origin, settings, codebook)
    dictionary = _Dictionary()
    lines, first = _Buffer(np.int64), _Buffer(np.uint64)
    labelled: list[tuple[int, str]] = []
    buffers = {name: _Buffer(np.float64) for name in numbers}
    with closing(batches):
        for batch in batches:
            batch = _without(batch, settings.skip_lines)
            buffers = {name: buffer for name, buffer in buffers.items() if name in batch.cells}
            lines.extend(batch.lines, origin.expected_rows)
            if (cells := batch.cells.get(FIRST)) is not None:
                first.extend(cells.hash().to_numpy(), origin.expected_rows)
                labelled += [(batch.lines[row], cells[row]) for row in labelled_rows(cells)]
            for name, values in reader.read(batch, list(buffers)).items():
                buffers[name].extend(values, origin.expected_rows)
            dictionary.add({name: batch.cells[name] for name in text if name in batch.cells})
    columns = {name: buffer.values for name, buffer in buffers.items()}
    table = Table(origin, settings, codebook, lines.values, columns, dictionary.columns(), first.values)
    if not accepts(settings, "summary_rows"):
        _refuse_summary_rows(table, labelled)
    if dictionary.undecoded:
        _refuse_undecoded(table)
    return table


def _without(batch: Batch, lines: Sequence[int]) -> Batch:
    if not lines or (kept := ~np.isin(batch.lines, lines)).all():
        return batch
    return Batch(batch.lines[kept], {name: cells.filter(kept) for name, cells in batch.cells.items()})


class _Buffer:
    """A growing column. Joining batches at the end would hold every column twice; spare room is free."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self.values: NDArray[Any] = np.empty(0, dtype)
        self._room = self.values

    def extend(self, more: NDArray[Any], expected: int = 0) -> None:
        start, end = len(self.values), len(self.values) + len(more)
        if end > len(self._room):
            self._room = np.empty(max(end, expected if expected >= end else 4 * start), self.values.dtype)
            self._room[:start] = self.values
        self._room[start:end] = more
        self.values = self._room[:end]


class _Dictionary:
    """Keeps text columns as codes into one list of values."""

    def __init__(self) -> None:
        self.undecoded = False
        self._values = [pl.Series(dtype=pl.String)]
        self._size = 0
        self._codes: dict[str, _Buffer] = defaultdict(lambda: _Buffer(np.uint32))

    def add(self, columns: dict[str, pl.Series]) -> None:
        texts = {name: as_text(cells).fill_null("") for name, cells in columns.items()}
        for name, cells in [*texts.items()]:
            if len(cells) >= LONG and (few := _encode_few(cells)):
                self._keep([name], few)
                del texts[name]
        if texts:
            self._keep([*texts], _encode(pl.concat(texts.values())))

    def _keep(self, names: Sequence[str], encoded: TextColumn) -> None:
        values, codes = encoded
        for name, row in zip(names, np.split(codes + self._size, len(names)), strict=True):
            self._codes[name].extend(row)
        self._values.append(values)
        self._size += len(values)

    def columns(self) -> dict[str, TextColumn]:
        values, merged = _encode(pl.concat(self._values).str.strip_chars())
        self.undecoded = values.str.contains("\ufffd", literal=True).any()
        columns = {}
        for name in list(self._codes):
            codes = self._codes.pop(name).values
            seen, used = np.zeros(len(merged), np.bool_), np.zeros(len(values), np.bool_)
            seen[codes] = True
            used[merged[seen]] = True
            renumbered = (np.cumsum(used, dtype=np.uint32) - 1)[merged]
            columns[name] = TextColumn(values.filter(used), renumbered.take(codes))
        return columns


def _encode(cells: pl.Series) -> TextColumn:
    coded = cells.cast(pl.Categorical(pl.Categories.random()))
    codes = coded.to_physical().to_numpy()
    example = np.zeros(int(codes.max()) + 1 if len(codes) else 0, dtype=np.int64)
    example[codes] = np.arange(len(codes))
    return TextColumn(coded.gather(example).cast(pl.String), codes)


def _encode_few(cells: pl.Series) -> TextColumn | None:
    """If its first rows show all its few values. Comparing with each is quicker than hashing."""
    values = cells.head(LONG).unique()
    if len(values) > FEW:
        return None
    codes = np.zeros(len(cells), np.uint8)
    for code, value in enumerate(values, start=1):
        codes += (cells == value).to_numpy().view(np.uint8) * np.uint8(code)
    return TextColumn(values, (codes - 1).astype(np.uint32)) if codes.all() else None


def _refuse_summary_rows(table: Table, labelled: Sequence[tuple[int, str]]) -> None:
    if found := summary_row([*table.numbers.values()]):
        line, cause = table.lines[found[0]], f"holds the {found[1]} of the other rows"
    elif labelled and len(np.unique(table.first)) > len(table.lines) / 2 > len(labelled):
        line, cause = (
            labelled[0][0],
            f"begins with {shown(labelled[0][1])}, so it seems to summarise other rows",
        )
    else:
        return
    raise InputError(
        f"{table.origin.at(line)} {cause}. Remove it and any like it, or set `skip_lines = [{line}]`. "
        f"{how_to_accept('summary_rows')}"
    )


def _refuse_undecoded(table: Table) -> None:
    for name, (values, codes) in table.text.items():
        if (rows := values.str.contains("\ufffd", literal=True).to_numpy()[codes]).any():
            raise InputError(
                f"{table.at(rows.argmax(), name)} has a character that cannot be decoded. "
                'Save the file as UTF-8, or set `encoding`, as in "cp1250".'
            )
