"""Which rows are one patient's."""

import numpy as np

from rifl.arrays import Bools, Ints
from rifl.errors import InputError
from rifl.tables.table import ABSENT, Table


class Patients:
    """Told apart as the study `named` them or by the site's `identified` rows, whichever makes them fewer."""

    def __init__(self, rows: int, identified: Ints | None, named: Ints | None) -> None:
        own = np.arange(rows)
        ways = [own, *(_first_rows(codes) for codes in (named, identified) if codes is not None)]
        self.first_row = min(ways, key=lambda first: np.count_nonzero(first == own))  # of each row's patient
        self.by_identifier = identified is not None and self.first_row is ways[-1]
        self._one_row_each = self.first_row is own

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
