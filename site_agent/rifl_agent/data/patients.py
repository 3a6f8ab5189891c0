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
_NOBODY = 0
_LONGEST = 128  # bytes in an identifier


class Patients:
    """Told apart as the study `named` them or by the site's identifier, whichever makes them fewer."""

    def __init__(self, table: Table, identifier: str | None, named: Ints | None) -> None:
        self.table = table
        self.identifier = identifier
        self._keys = _hashes(table, identifier) if identifier else None
        rows = self.first_row = np.arange(len(table.lines))  # for each row, that of its patient
        if named is not None:
            self.first_row = _first_rows(named, named == ABSENT)
        so_far = np.count_nonzero(self.first_row == rows)
        self.by_identifier = self._keys is not None and len(_distinct(self._keys)) < so_far
        if self._keys is not None and self.by_identifier:
            self.first_row = _first_rows(self._keys, self._keys == _NOBODY)
        self._one_row_each = np.array_equal(self.first_row, rows)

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
        """Identifiers or else lines, sorted and distinct. Sites store them, so no release may change them."""
        if self._keys is None:
            return self.table.lines[rows].astype(np.uint64)
        if (nameless := (self._keys == _NOBODY) & rows).any():
            raise FitError(
                "bad_data",
                f"{self.table.at(nameless.argmax(), self.identifier or '')}: every patient needs an "
                f"identifier, of up to {_LONGEST} bytes. Fill it in, or remove `identifier`.",
            )
        return _distinct(self._keys[rows])


def _hashes(table: Table, identifier: str) -> Keys:
    """The 64-bit FNV-1a hash of each row's identifier."""
    identities = table.identities(identifier).fill_null("")
    lengths = identities.str.len_bytes().to_numpy().astype(np.int64)
    octets = np.frombuffer(identities.str.join("").item().encode(), np.uint8)
    starts = np.cumsum(lengths) - lengths
    keys = np.full(len(lengths), _FNV_OFFSET)
    for position in range(min(lengths.max(initial=0), _LONGEST)):
        stepped = (keys ^ octets.take(starts + position, mode="clip")) * _FNV_PRIME
        np.copyto(keys, stepped, where=position < lengths)
    keys[(lengths == 0) | (lengths > _LONGEST)] = _NOBODY
    return keys[table.text[identifier].codes]


def _first_rows(person: Ints | Keys, unknown: Bools) -> Ints:
    _, first, inverse = np.unique(person, return_index=True, return_inverse=True)
    return np.where(unknown, np.arange(len(person)), first[inverse])


def _distinct(keys: Keys) -> Keys:
    keys = np.sort(keys)  # many times quicker than np.unique's hash table
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
