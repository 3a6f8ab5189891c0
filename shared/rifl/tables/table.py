"""The wanted columns of a table, in memory."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rifl.arrays import Floats, Ints
from rifl.errors import ColumnError
from rifl.tables.codes import MIDNIGHT, Codebook, Lookup, doubtful_label, loosely, may_differ, numeric_labels
from rifl.tables.dates import as_iso, readings, written_as
from rifl.tables.doubts import how_to_accept
from rifl.tables.request import Origin, accepts, shown
from rifl.tables.settings import Settings

T = TypeVar("T")

ABSENT = -1  # the level, or group, of a missing value
UNKNOWN = -2  # of a value that is no level


class TextColumn(NamedTuple):
    """Row i holds `values[codes[i]]`. Values have no outer spaces, and an empty cell is ""."""

    values: pl.Series
    codes: NDArray[np.uint32]


@dataclass(frozen=True)
class Table:
    """An optional column that the table lacks is in neither `numbers` nor `text`."""

    origin: Origin
    settings: Settings
    codebook: Codebook
    lines: Ints  # where each row is in its source
    numbers: dict[str, Floats]  # NaN is a missing value
    text: dict[str, TextColumn]
    first: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    """A hash of each row's first cell; empty if that column is a wanted one, or was not looked at."""
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)
    """What has been worked out about whole columns, for a study's other analyses."""

    def remembered(self, key: Hashable, work: Callable[[], T]) -> T:
        if key not in self.memo:
            self.memo[key] = work()
        return cast(T, self.memo[key])

    def at(self, row: int | np.integer, column: str = "") -> str:
        """A cell's place, to begin a message."""
        return self.origin.at(self.lines[row], column)

    def cell(self, row: int | np.integer, name: str) -> str:
        values, codes = self.text[name]
        return str(values[int(codes[row])])

    def strings(self, name: str) -> list[str]:
        values, codes = self.text[name]
        return values.gather(codes).to_list()

    def levels(self, name: str, levels: Sequence[str], *, closed: bool = True) -> NDArray[np.int16]:
        """Each row's index in `levels`, or ABSENT, or UNKNOWN. They are `closed` if no other may occur."""
        key = ("levels", name, *levels, closed)
        return self.remembered(key, lambda: self._levels(name, levels, closed=closed)).copy()

    def _levels(self, name: str, levels: Sequence[str], *, closed: bool) -> NDArray[np.int16]:
        values, codes = self.text[name]
        wanted = Lookup({level: index for index, level in enumerate(levels)})
        recoded = self.codebook.codes(name)
        numeric_labels(self.origin, self.settings, name)  # refuses doubtful ones
        labels = Lookup({} if self.settings.value_labels is False else self.origin.labels.get(name, {}))

        def plain(text: str) -> int:
            if text in self.codebook.missing.exact and text not in wanted.exact:
                return ABSENT
            index = wanted.get(text)
            return index if index is not None else ABSENT if self.codebook.missing.get(text) else UNKNOWN

        def level(text: str) -> int:
            label = labels.get(text)
            for spelling in (text,) if label is None else (text, label):
                if (meaning := recoded.get(spelling)) is not None:
                    return plain(meaning.strip())
            if label is None:
                return plain(text)
            by_code, by_label = plain(text), plain(label.strip())
            if self.settings.value_labels or by_code in (UNKNOWN, by_label):
                return by_label
            if by_label < 0 or by_code == ABSENT:
                return by_code
            raise doubtful_label(self.origin, name, text, label)

        texts = values.to_list()
        found = np.array([level(text) for text in texts], dtype=np.int16)
        listed = {*recoded.exact, *wanted.exact}
        if not accepts(self.settings, "spellings", name):
            first: dict[object, int] = {}
            for at in np.flatnonzero(found >= 0).tolist():
                other = first.setdefault((loosely(texts[at]), found[at]), at)
                pair = texts[other], texts[at]
                if other != at and not listed.issuperset(pair) and may_differ(*pair, closed=closed):
                    raise self.two_spellings(name, other, at)
        return found.take(codes)

    def two_spellings(self, name: str, first: int, second: int) -> ColumnError:
        values, codes = self.text[name]
        one, other = (int((codes == at).argmax()) for at in (first, second))
        return ColumnError(
            f"{self.at(other, name)}: {shown(values[second])} would count as {shown(values[first])}, "
            f"which is on {self.origin.unit} {self.lines[one]}. If they differ, list both under `codes`, "
            f"each with a meaning of its own. {how_to_accept('spellings', name)}",
            [name],
        )

    def identities(self, name: str) -> pl.Series:
        """For each of a column's values, the one spelling of what it identifies; null if it is missing."""
        missing = _one_spelling(pl.Series([*self.codebook.missing.exact]))
        spellings = _one_spelling(self._recoded(name))
        return spellings.set(spellings.is_in(missing.to_list()), None)

    def groups(self, name: str) -> Ints:
        """A number for each row, equal where rows hold the same identity; or ABSENT."""
        return self.remembered(("groups", name), lambda: self._groups(name)).copy()

    def _groups(self, name: str) -> Ints:
        values, codes = self.text[name]
        identities = self.identities(name)
        ranks = identities.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
        merged = (identities.is_duplicated() & identities.is_not_null()).arg_true().to_list()
        if not accepts(self.settings, "spellings", name):
            first: dict[object, int] = {}
            for at in (at for at in merged if values[at] not in self.codebook.codes(name).exact):
                other = first.setdefault((ranks[at], loosely(values[at])), at)
                if other != at and may_differ(values[other], values[at], closed=True):
                    raise self.two_spellings(name, other, at)
        return np.asarray(ranks[codes])

    def days(self, names: Sequence[str]) -> list[Floats]:
        """Text columns as days since 1970, without the time of day. NaN is a missing value."""
        return [days.copy() for days in self.remembered(("days", *names), lambda: self._days(names))]

    def _days(self, names: Sequence[str]) -> list[Floats]:
        cells = pl.concat([self._recoded(name) for name in names])
        present = pl.concat([self.identities(name) for name in names]).is_not_null().to_numpy()
        declared = [written_as(self.text[name].values, as_iso(self.codebook.absent(name))) for name in names]
        present = present & ~np.concatenate(declared)
        starts = np.cumsum([0] + [len(self.text[name].values) for name in names])
        (form, found), *rivals = readings(cells.filter(present), self.settings.date_format)

        def refuse(wrong: NDArray[np.bool_], cause: str) -> None:
            flagged = np.zeros(len(cells), dtype=np.bool_)
            flagged[present] = wrong
            for name, start in zip(names, starts, strict=False):
                if (rows := flagged[start + self.text[name].codes]).any():
                    row = rows.argmax()
                    raise ColumnError(f"{self.at(row, name)}: {shown(self.cell(row, name))} {cause}", [name])

        known = "" if np.isnan(found).all() else f" like the others ({form})"
        refuse(
            np.isnan(found),
            f"is not a date{known}. Correct it, list it under `missing`, or set `date_format`, as in "
            '"%d/%m/%y", or to "days" if dates are counts of days.',
        )
        for other, days in rivals:
            refuse(days != found, f'has two readings. Set `date_format = "{form}"` or `"{other}"`.')
        every = np.full(len(cells), np.nan)
        every[present] = found
        return [every[start + self.text[name].codes] for name, start in zip(names, starts, strict=False)]

    def _recoded(self, name: str) -> pl.Series:
        values = self.text[name].values
        recoded = Lookup(self.codebook.labelled(self.origin, name) | dict(self.codebook.codes(name).exact))
        if not recoded.exact:
            return values
        meanings = [(text, recoded.get(text)) for text in values.to_list()]
        return pl.Series([text if new is None else new for text, new in meanings], dtype=pl.String)


def _one_spelling(values: pl.Series) -> pl.Series:
    spelling = pl.first().str.normalize("NFKC").str.to_lowercase()
    whole = spelling.str.replace(r"^(-?)0*(\d+)([.,]0+)?$", "${1}${2}").str.replace(MIDNIGHT, "")
    return values.to_frame().select(whole).to_series()
