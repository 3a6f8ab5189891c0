"""Parquet, spreadsheets, and the files of SAS, Stata and SPSS. Each library loads only when needed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from rifl.errors import InputError
from rifl.tables.request import HEADER_ROWS, Batch, Batches, ColumnRequest, fold, shown

BATCH_CELLS = 2**21


def read_parquet(path: Path, request: ColumnRequest) -> Batches:
    table = pl.scan_parquet(path, glob=False)
    header = table.collect_schema().names()
    positions = request.locate(header)
    local = {name: header[position] for name, position in positions.items()}
    table = table.select(pl.nth(sorted(set(positions.values()))))
    yield _numbered(table.clear().collect(), local, 0)
    done = 0
    for frame in table.collect_batches(chunk_size=max(BATCH_CELLS // len(local), 1000)):
        yield _numbered(frame, local, done)
        done += frame.height


def read_statistical(path: Path, request: ColumnRequest) -> Batches:
    import pyreadstat

    readers = {".sas7bdat": "read_sas7bdat", ".xpt": "read_xport", ".dta": "read_dta"}
    read = getattr(pyreadstat, readers.get(path.suffix.lower(), "read_sav"))
    options = {"encoding": request.settings.encoding, "output_format": "polars"}
    if path.suffix.lower() == ".xpt" and path.stat().st_size % 80:  # the format states no number of rows
        raise InputError(f"{path} does not end on a whole record, so it is incomplete. Export it again.")
    try:
        header = read(path, metadataonly=True, **options)[1].column_names
        local = {name: header[position] for name, position in request.locate(header).items()}
        frame, metadata = read(path, usecols=list(set(local.values())), **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read as a {path.suffix} file ({error}). Export it again, or set `encoding`."
        ) from None
    for name, column in local.items():
        if labels := metadata.variable_value_labels.get(column):
            request.origin.labels[name] = {str(code): label for code, label in labels.items()}
    # Stata's usual type is single precision, whose 0.1 must not turn into 0.10000000149.
    types = metadata.readstat_variable_types
    single = [
        column for column, dtype in frame.schema.items() if (types[column], dtype) == ("float", pl.Float64)
    ]
    yield _numbered(frame.cast(dict.fromkeys(single, pl.Float32)), local, 0)


def read_spreadsheet(path: Path, request: ColumnRequest) -> Batches:
    import fastexcel

    def load(sheet: str, dtypes: fastexcel.DType) -> pl.DataFrame:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtypes).to_polars()

    try:
        book = fastexcel.read_excel(path)
        found = {sheet: load(sheet, "string") for sheet in _sheets(book.sheet_names, request)}
        sheet, line, header = _choose_sheet(found, request)
        texts, numbers = found[sheet][line:], load(sheet, "float")[line:]
    except fastexcel.FastExcelError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path} cannot be read as a workbook ({cause}). Save it again, without a password."
        ) from None
    request.origin.sheet = sheet
    positions = request.locate(header)
    filled = texts.select(pl.any_horizontal(pl.all().str.strip_chars().fill_null("") != "")).to_series()
    texts, numbers = texts.filter(filled), numbers.filter(filled)
    cells = {
        name: _exact(texts.to_series(at), numbers.to_series(at), name in request.numeric)
        for name, at in positions.items()
    }
    yield Batch(np.flatnonzero(filled.to_numpy()) + line + 1, cells)


def _sheets(names: list[str], request: ColumnRequest) -> list[str]:
    wanted = request.settings.sheet
    chosen = [name for name in names if wanted is None or fold(name) == fold(wanted)]
    if not chosen:
        raise InputError(f"{request.origin} has no sheet {shown(wanted)}. Set `sheet` to one of {names}.")
    return chosen


def _choose_sheet(sheets: dict[str, pl.DataFrame], request: ColumnRequest) -> tuple[str, int, list[str]]:
    def rows(*names: str) -> Iterator[tuple[tuple[str, int], list[str]]]:
        for name in names:
            for line, row in enumerate(sheets[name].head(HEADER_ROWS).rows(), start=1):
                yield (name, line), [cell or "" for cell in row]

    (sheet, line), header = request.find_header(rows(*sheets))
    rivals = [name for name in sheets if name != sheet and any(request.fits(row) for _, row in rows(name))]
    if rivals:
        raise InputError(
            f"{request.origin} has the wanted columns on sheets {shown(sheet)} and {shown(rivals[0])}. "
            "Set `sheet` to the one to read, or keep only that one."
        )
    return sheet, line, list(header)


def _exact(texts: pl.Series, numbers: pl.Series, numeric: bool) -> pl.Series:
    """A workbook's numbers come as text with nine decimals; this restores the rest."""
    rounded = texts.cast(pl.Float64, strict=False)
    if numeric and rounded.null_count() == texts.null_count():
        return numbers
    return numbers.cast(pl.String).zip_with((rounded != numbers).fill_null(False), texts)


def _numbered(frame: pl.DataFrame, local: dict[str, str], done: int) -> Batch:
    columns = frame.to_dict()
    lines = np.arange(done + 1, done + frame.height + 1)
    return Batch(lines, {name: columns[column] for name, column in local.items()})
