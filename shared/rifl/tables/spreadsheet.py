"""Workbooks. Their library loads only when it is needed."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import polars as pl

from rifl.arrays import Ints
from rifl.errors import ColumnError, InputError
from rifl.tables.request import HEADER_ROWS, Batch, Batches, ColumnRequest, fold, shown
from rifl.tables.workbook import Workbook, position

_DAMAGED = (zipfile.BadZipFile, zlib.error, ParseError, KeyError, NotImplementedError)


def read_spreadsheet(path: Path, request: ColumnRequest) -> Batches:
    import fastexcel

    def load(sheet: str, dtypes: fastexcel.DType) -> pl.DataFrame:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtypes).to_polars()

    try:
        markup = Workbook(path) if path.suffix.lower() in (".xlsx", ".xlsm") else None
        book = fastexcel.read_excel(markup.readable() if markup else path)
        found = {}
        for sheet in _sheets(book.sheet_names, request):
            if markup:
                markup.require_compact(sheet)
            found[sheet] = load(sheet, "string")
        sheet, line, header = _choose_sheet(found, request)
        texts, numbers = found[sheet][line:], load(sheet, "float")[line:]
    except (fastexcel.FastExcelError, *_DAMAGED) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path} cannot be read as a workbook ({cause}). Save it again, without a password."
        ) from None
    request.origin.sheet = sheet
    positions = request.locate(header)
    shown_rows = _shown_rows(markup, request, positions, line, texts.height) if markup else {}
    filled = texts.select(pl.any_horizontal(pl.all().str.strip_chars().fill_null("") != "")).to_series()
    cells = {}
    for name, at in positions.items():
        column = _exact(texts.to_series(at), numbers.to_series(at), name in request.numeric)
        cells[name] = (column.gather(shown_rows[at]) if at in shown_rows else column).filter(filled)
    yield Batch(np.flatnonzero(filled.to_numpy()) + line + 1, cells)


def _shown_rows(
    markup: Workbook, request: ColumnRequest, positions: Mapping[str, int], header: int, rows: int
) -> dict[int, Ints]:
    """By column with merged cells: the row that holds the value which each row shows."""
    origin, first = request.origin, markup.first_column(request.origin.sheet)
    for letters, line in markup.uncalculated(origin.sheet, below=header).items():
        if names := [name for name, at in positions.items() if at + first == position(letters)]:
            raise ColumnError(
                f"{origin.at(line, names[0])} is a formula that was never calculated. "
                "Open the workbook in a spreadsheet program, recalculate it and save it.",
                names,
            )
    sources: dict[int, Ints] = {}
    for merge in markup.merges(origin.sheet):
        if (at := position(merge.column) - first) in positions.values() and merge.first > header:
            if at not in sources:
                sources[at] = np.arange(rows)
            sources[at][merge.first - header : merge.last - header] = merge.first - header - 1
    return sources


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
