"""Cells to calendar days. One format must fit every date of a table, and only one."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from rifl.arrays import Bools, Floats

FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%d %B %Y", "%d-%b-%Y", "%d%b%Y", "%B %d, %Y"),
)
_TIME_OF_DAY = r"(?i)[ T:]\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([AP]M)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?$"
_CREDIBLE = (-62_091, 84_006)  # 1800 to 2199, which leaves out two-digit years read as whole ones


def readings(cells: pl.Series, date_format: str | None) -> Sequence[tuple[str, Floats]]:
    """The formats that read the most cells, each with its days since 1970, NaN where it fails."""
    if date_format is None:
        return _best(cells.str.replace(_TIME_OF_DAY, ""), FORMATS)
    untimed = cells.str.replace(_TIME_OF_DAY, "")
    if date_format == "days":
        days = np.floor(cells.cast(pl.Float64, strict=False).to_numpy())
    else:
        timed = any(part in date_format for part in ("%H", "%I", "%T", "%R"))
        days = _days(cells if timed else untimed, date_format)
    # A cell that a file stores as a date arrives in the ISO form, whatever `date_format` says of its text.
    return [(date_format, np.where(np.isnan(days), _days(untimed, FORMATS[0]), days))]


def as_iso(texts: Sequence[str]) -> set[str]:
    """Every day that these texts could name, in the ISO form."""
    cells = pl.Series(texts, dtype=pl.String).str.replace(_TIME_OF_DAY, "")
    days = pl.concat([cells.str.to_date(form, strict=False) for form in FORMATS])
    return set(days.drop_nulls().cast(pl.String))


def written_as(cells: pl.Series, days: Collection[str]) -> Bools:
    """Which cells name one of these days, in any format."""
    cells = cells.str.replace(_TIME_OF_DAY, "")
    found = np.zeros(len(cells), np.bool_)
    for form in FORMATS if days else ():
        named = cells.str.to_date(form, strict=False).cast(pl.String).is_in([*days])
        found |= named.fill_null(False).to_numpy()
    return found


def _best(cells: pl.Series, formats: Sequence[str]) -> Sequence[tuple[str, Floats]]:
    distinct = cells.unique()
    failures = [np.isnan(_days(distinct, form)).sum() for form in formats]
    best = (form for form, failed in zip(formats, failures, strict=True) if failed == min(failures))
    return [(form, _days(cells, form)) for form in best]


def _days(cells: pl.Series, form: str) -> Floats:
    days = cells.str.to_date(form, strict=False).to_physical().cast(pl.Float64).to_numpy()
    return np.where((days >= _CREDIBLE[0]) & (days <= _CREDIBLE[1]), days, np.nan)
