"""What the owner of a table may say about it. A clean table needs none of this."""

import io
from typing import Annotated, ClassVar, Literal

from pydantic import Field, field_validator

from rifl.schema import Message, Name
from rifl.tables.doubts import Doubt

CellText = Annotated[str, Field(coerce_numbers_to_str=True)]

MISSING = ("", "NA", "NaN", "NULL", ".", "?")


class Settings(Message):
    HOW_TO_RENAME: ClassVar[str] = "Rename the column or, in site.toml, map it under `columns`"

    columns: dict[Name, Name] = {}
    """The local name of each column that the study calls something else."""
    codes: dict[Name, dict[str, CellText]] = {}
    """By the study's column: what each local code stands for. An empty text stands for a missing value."""
    multiply: dict[Name, Annotated[float, Field(gt=0)]] = {}
    """By the study's column: the factor from local units to the study's."""
    missing: tuple[CellText, ...] = ()
    """Further ways of writing a missing value, in any column."""
    encoding: str | None = None
    separator: str | None = Field(default=None, pattern=r"^[\t !#-~]$")
    decimal: Literal[".", ","] | None = None
    date_format: str | None = Field(default=None, pattern=r"^(days|([^%]|%[dmYyBbjHIMSpfTR])+)$")
    """As for `strftime`, or "days" for dates that are counts of days."""
    sheet: str | None = None
    skip_lines: tuple[int, ...] = ()
    """Lines that are not data, such as units or totals. The file's first line is 1."""
    value_labels: bool | None = None
    """Whether a labelled Stata or SPSS value stands for its label or its code; by default, either."""
    accept: dict[Doubt, bool | tuple[Name, ...]] = {}
    """What looks implausible but is right: everywhere, or in these of the study's columns."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=encoding or "utf-8")
        except LookupError:
            raise ValueError('unknown encoding; write a name such as "utf-8" or "cp1250"') from None
        return encoding
