"""Rows grouped by patient or by cluster, and visited in batches of whole groups."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.models.blocks import ROWS, blocks


class GroupBatch(NamedTuple):
    """Its methods take values by row, along the last axis, and give values by group."""

    rows: slice | Ints
    starts: Ints | None = None  # where each group's rows begin; None if each has one row

    def sum(self, values: Floats) -> Floats:
        return values if self.starts is None else np.add.reduceat(values, self.starts, axis=-1)

    def max(self, values: Floats) -> Floats:
        return values if self.starts is None else np.maximum.reduceat(values, self.starts, axis=-1)


class Groups:
    """With no `codes`, each row is a group."""

    def __init__(self, codes: Ints | None, rows: int) -> None:
        self.codes, self.rows = codes, rows

    @cached_property
    def count(self) -> int:
        return self.rows if self.codes is None else int(np.count_nonzero(np.bincount(self.codes)))

    def sums(self, values: Floats) -> Floats:
        """By code."""
        return values if self.codes is None else np.asarray(np.bincount(self.codes, values), float)

    def batches(self, bounds: Floats | None = None, limit: float = 0.0) -> Iterator[GroupBatch]:
        """Every group or, given `bounds` by row, only those whose bounds add up to more than the limit."""
        wanted = None if bounds is None else self.sums(bounds) > limit
        if self.codes is not None:
            rows = np.argsort(self.codes, kind="stable")
            yield from _whole_groups(self.codes, rows if wanted is None else rows[wanted[self.codes[rows]]])
        elif wanted is not None:
            rows = np.flatnonzero(wanted)
            yield from (GroupBatch(rows[block]) for block in blocks(len(rows)))
        else:
            yield from map(GroupBatch, blocks(self.rows))


def _whole_groups(codes: Ints, rows: Ints) -> Iterator[GroupBatch]:
    """`rows` are sorted by code."""
    if not len(rows):
        return
    starts = np.flatnonzero(np.diff(codes[rows], prepend=-1))
    cuts = np.flatnonzero(np.diff(starts // ROWS)) + 1
    for some, firsts in zip(np.split(rows, starts[cuts]), np.split(starts, cuts), strict=True):
        yield GroupBatch(some, firsts - firsts[0])
