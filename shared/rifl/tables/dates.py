"""Cells to calendar days. One format must fit every date of a table, and only one."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rifl.arrays import Floats

FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%d %B %Y", "%d-%b-%Y", "%d%b%Y", "%B %d, %Y"),
)
_TIME_OF_DAY = r"(?i)[ T:]\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([AP]M)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?$"
_CREDIBLE = (-62_091, 84_006)  # 1800 to 2199, which leaves out two-digit years read as whole ones


def readings(cells: pl.Series, date_format: str | None) -> Sequence[tuple[str, Floats]]:
    """The formats that read the most cells, each with its days since 1970, NaN where it fails."""
    if date_format == "days":
        return [(date_format, np.floor(cells.cast(pl.Float64, strict=False).to_numpy()))]
    if date_format is None or not any(part in date_format for part in ("%H", "%I", "%T", "%R")):
        cells = cells.str.replace(_TIME_OF_DAY, "")
    distinct = cells.unique()
    formats = [date_format] if date_format else FORMATS
    failures = [np.isnan(_days(distinct, form)).sum() for form in formats]
    best = (form for form, failed in zip(formats, failures, strict=True) if failed == min(failures))
    return [(form, _days(cells, form)) for form in best]


def _days(cells: pl.Series, form: str) -> Floats:
    days = cells.str.to_date(form, strict=False).to_physical().cast(pl.Float64).to_numpy()
    return np.where((days >= _CREDIBLE[0]) & (days <= _CREDIBLE[1]), days, np.nan)
