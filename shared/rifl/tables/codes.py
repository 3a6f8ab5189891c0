"""Matching cells to a few known values, however the cells spell them."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Generic, TypeVar

from rifl.errors import InputError
from rifl.tables.request import Origin, fold, shown
from rifl.tables.settings import MISSING, Settings

Meaning = TypeVar("Meaning")

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?", re.ASCII)
MIDNIGHT = r"[ t]00:00(:00(\.0+)?)?$"  # which a workbook or a database adds to a date
TRUTH = {"true": Decimal(1), "false": Decimal(0)}


def loosely(text: str) -> Decimal | str:
    """The same for `1`, `1.0` and `TRUE`, for `Male` and `MALE`, and for a date and its midnight."""
    if _NUMBER.fullmatch(text := text.strip()):
        return Decimal(text.replace(",", "."))
    return TRUTH.get(folded := fold(text), re.sub(MIDNIGHT, "", folded))


def may_differ(first: str, second: str, *, closed: bool) -> bool:
    """Whether two texts that match loosely could be different codes, as 01882 and 1882 or 250.1 and 250.10.

    Among a `closed` list of levels, 1 and 1.0 or Male and MALE leave no doubt. Elsewhere any code may occur.
    """
    if _NUMBER.fullmatch(first) and _NUMBER.fullmatch(second):
        plain = (
            re.sub(r"[.,]0+$", "", text) if closed or loosely(text) in (0, 1) else text
            for text in (first, second)
        )
        return len(set(plain)) > 1
    return not closed and fold(first) == fold(second) and first.split() != second.split()


class Lookup(Generic[Meaning]):
    """Finds a text as written or, where that leaves no doubt, loosely."""

    def __init__(self, meanings: Mapping[str, Meaning]) -> None:
        self.exact = meanings
        self._loose: dict[Decimal | str, Meaning | None] = {}
        for text, meaning in meanings.items():
            key = loosely(text)
            self._loose[key] = meaning if self._loose.get(key, meaning) == meaning else None

    def get(self, text: str) -> Meaning | None:
        return self.exact[text] if text in self.exact else self._loose.get(loosely(text))


class Codebook:
    """The owner's settings, by column."""

    def __init__(self, settings: Settings) -> None:
        self.missing = Lookup(dict.fromkeys((*MISSING, *settings.missing), True))
        self._codes = {fold(name): Lookup(codes) for name, codes in settings.codes.items()}
        self._factors = {fold(name): factor for name, factor in settings.multiply.items()}
        self._none: Lookup[str] = Lookup({})

    def codes(self, name: str) -> Lookup[str]:
        return self._codes.get(fold(name), self._none)

    def absent(self, name: str) -> list[str]:
        """All the ways in which a column may say that a value is missing."""
        codes = self.codes(name).exact
        return [*self.missing.exact, *(code for code in codes if self.missing.get(codes[code].strip()))]

    def labelled(self, origin: Origin, name: str) -> dict[str, str]:
        """The meaning of each value whose label is listed under `codes` or `missing`."""
        meanings = {}
        for code, label in origin.labels.get(name, {}).items():
            if not isinstance(loosely(label), Decimal):
                meaning = self.codes(name).get(label)
                if meaning is not None or (label.strip() and self.missing.get(label)):
                    meanings[code] = meaning or ""
        return meanings

    def factor(self, name: str) -> float:
        return self._factors.get(fold(name), 1)


def numeric_labels(origin: Origin, settings: Settings, name: str) -> dict[str, str]:
    """The labels to read as numbers. Stata's `encode` leaves ones that are other numbers than their codes."""
    numbers = {
        code: label
        for code, label in origin.labels.get(name, {}).items()
        if isinstance(loosely(label), Decimal) and loosely(label) != loosely(code)
    }
    if numbers and settings.value_labels is None:
        raise doubtful_label(origin, name, *next(iter(numbers.items())))
    return numbers if settings.value_labels else {}


def doubtful_label(origin: Origin, name: str, code: str, label: str) -> InputError:
    return InputError(
        f"{origin}, column {name}: the value {code} has the label {shown(label)}, and either could be meant. "
        "Set `value_labels = true` to read labels, or `false` to read values."
    )
