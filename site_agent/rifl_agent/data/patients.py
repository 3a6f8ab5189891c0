"""Which rows are one patient's."""

import numpy as np

from rifl.arrays import Bools, Ints
from rifl.errors import InputError
from rifl.tables.table import ABSENT, Table


class Patients:
    """Told apart by the site's `identified` rows, or as the study `named` them if that splits nobody."""

    def __init__(self, rows: int, identified: Ints | None, named: Ints | None) -> None:
        own = np.arange(rows)
        studys, sites = (own if codes is None else _first_rows(codes) for codes in (named, identified))
        self.by_identifier = identified is not None and not np.array_equal(studys[sites], studys)
        self.first_row = sites if self.by_identifier else studys  # of each row's patient
        self._one_row_each = np.array_equal(self.first_row, own)

    def once(self, rows: Bools) -> Bools:
        """The first of each patient's rows among these."""
        if self._one_row_each:
            return rows
        first = np.zeros_like(rows)
        first[np.flatnonzero(rows)[np.unique(self.first_row[rows], return_index=True)[1]]] = True
        return first

    def count(self, rows: Bools) -> int:
        return int(np.count_nonzero(rows if self._one_row_each else np.bincount(self.first_row[rows])))


def identified_rows(table: Table, identifier: str | None) -> Ints | None:
    """A code for each row's patient; None if the identifier shows each to have one row."""
    if identifier is None:
        return None
    identities = table.identities(identifier)
    if identities.has_nulls():
        row = identities.is_null().to_numpy()[table.text[identifier].codes].argmax()
        raise InputError(
            f"{table.at(row, identifier)}: every patient needs an identifier. "
            "Fill it in, or remove `identifier`."
        )
    return None if identities.n_unique() == len(table.lines) else table.groups(identifier)


def _first_rows(codes: Ints) -> Ints:
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return np.where(codes == ABSENT, np.arange(len(codes)), first[inverse])
