"""Which rows are one patient's, and a key for each patient."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from rifl.arrays import Bools, Ints
from rifl.errors import FitError
from rifl.tables.request import fold
from rifl.tables.table import ABSENT, Table

Keys = NDArray[np.uint64]

_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_LONGEST = 128  # bytes in an identifier


class Patients:
    """Told apart as the study `named` them, or else by the site's identifier, or else one to a row."""

    def __init__(self, table: Table, identifier: str | None, named: Ints | None) -> None:
        self.table = table
        self.identifier = identifier
        person = table.groups(identifier) if named is None and identifier else named
        rows = self.first_row = np.arange(len(table.lines))  # for each row, that of its patient
        if person is not None:
            first = np.full(len(rows) + 1, len(rows))
            np.minimum.at(first, person, rows)
            self.first_row = np.where(person == ABSENT, rows, first[person])
        self._one_row_each = person is None or np.array_equal(self.first_row, rows)

    @property
    def basis(self) -> str:
        """Equal for two cohorts when equal keys mean the same patient."""
        if self.identifier:
            return "identifier:" + hashlib.sha256(fold(self.identifier).encode()).hexdigest()[:16]
        origin = self.table.origin
        return "rows:" + hashlib.sha256(f"{origin.digest}{origin.sheet}".encode()).hexdigest()[:32]

    def once(self, rows: Bools) -> Bools:
        """The first of each patient's rows among these."""
        if self._one_row_each:
            return rows
        first = np.zeros_like(rows)
        first[np.flatnonzero(rows)[np.unique(self.first_row[rows], return_index=True)[1]]] = True
        return first

    def count(self, rows: Bools) -> int:
        return int(np.count_nonzero(rows if self._one_row_each else np.bincount(self.first_row[rows])))

    def keys(self, rows: Bools) -> Keys:
        """Sorted and distinct. Sites store keys, so these must be the same in every release."""
        if self.identifier:
            keys = self._hashes(self.identifier, rows)
        else:
            keys = self.table.lines[self.first_row[rows]].astype(np.uint64)
        keys.sort()
        return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])

    def _hashes(self, identifier: str, rows: Bools) -> Keys:
        """The 64-bit FNV-1a hash of each row's identifier."""
        identities, codes = self.table.identities(identifier), self.table.text[identifier].codes
        lengths = identities.str.len_bytes().fill_null(0).to_numpy()
        if (wrong := ((lengths == 0) | (lengths > _LONGEST))[codes] & rows).any():
            raise FitError(
                "bad_data",
                f"{self.table.at(wrong.argmax(), identifier)}: every patient needs an identifier, of up to "
                f"{_LONGEST} bytes. Fill it in, or remove `identifier`.",
            )
        width = int(np.clip(lengths.max(initial=0), 1, _LONGEST))
        octets = np.array([text.encode() for text in identities.fill_null("").to_list()], dtype=f"S{width}")
        keys = np.full(len(octets), _FNV_OFFSET)
        for position, column in enumerate(octets.view(np.uint8).reshape(-1, width).T):
            keys = np.where(position < lengths, (keys ^ column) * _FNV_PRIME, keys)
        return keys[codes[rows]]
