"""The files of SAS, Stata and SPSS."""

import mmap
import re
from datetime import date
from pathlib import Path

import polars as pl

from rifl.errors import InputError
from rifl.tables.request import Batch, Batches, ColumnRequest

_READERS = {".sas7bdat": "read_sas7bdat", ".xpt": "read_xport", ".dta": "read_dta"}
_DAY = 86_400
# A date is a number with a display format. By format: the day that is 0, and the units in a day.
_SAS = (
    (r"DATETIME|DATEAMPM|MDYAMPM|DT|NLDATM|EURDFDT|(E|B|IS)8601(D[NTXZ]|LX)", date(1960, 1, 1), _DAY),
    (
        r"DATE|DDMMYY|MMDDYY|YYMM|YYMON|MMYY|MONYY|WEEKDAT|WORDDAT|NLDATE|EURDF|JULIAN|(E|B|IS)8601DA",
        date(1960, 1, 1),
        1,
    ),
)
_STATA = ((r"%-?TC", date(1960, 1, 1), 1000 * _DAY), (r"%-?T?D", date(1960, 1, 1), 1))
_SPSS = ((r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR", date(1582, 10, 14), _DAY),)
_CLOCKS = {".sas7bdat": _SAS, ".xpt": _SAS, ".dta": _STATA}


def read_statistical(path: Path, request: ColumnRequest) -> Batches:
    import pyreadstat

    suffix = path.suffix.lower()
    read = getattr(pyreadstat, _READERS.get(suffix, "read_sav"))
    # The library knows only some of the formats of dates, and misreads others.
    options = {
        "encoding": request.settings.encoding,
        "output_format": "polars",
        "disable_datetime_conversion": True,
    }
    if suffix == ".xpt":
        _require_one_whole_table(path)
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
    for column, dtype in frame.schema.items():
        display = (metadata.original_variable_types[column] or "").upper()
        clock = next((c for c in _CLOCKS.get(suffix, _SPSS) if re.match(c[0], display)), None)
        if clock and dtype.is_numeric():
            frame = frame.with_columns(_dates(column, *clock[1:]))
        elif (metadata.readstat_variable_types[column], dtype) == ("float", pl.Float64):
            # Stata's usual type is single precision, whose 0.1 must not turn into 0.10000000149.
            frame = frame.cast({column: pl.Float32})
    yield Batch.of(frame, local)


def _dates(column: str, zero: date, per_day: int) -> pl.Expr:
    """As text. A number that is no day of the years 1 to 9999 stays as it is, for a message to quote."""
    days = pl.col(column) // per_day + (zero - date(1970, 1, 1)).days
    dates = pl.when(days.is_between(-719_162, 2_932_896)).then(days).cast(pl.Int32).cast(pl.Date)
    return pl.coalesce(dates.cast(pl.String), pl.col(column).cast(pl.String)).alias(column)


def _require_one_whole_table(path: Path) -> None:
    """A transport file states no number of rows, so the library reads on to its end."""
    if not (size := path.stat().st_size) or size % 80:
        raise InputError(f"{path} does not end on a whole record, so it is incomplete. Export it again.")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        tables = len(re.findall(rb"HEADER RECORD\*{7}MEMB(?:ER|V8)  HEADER RECORD", content))
    if tables > 1:
        raise InputError(f"{path} holds {tables} tables. Export the patients' table to a file of its own.")
