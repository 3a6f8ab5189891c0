"""Checksums that show whether a table's values have changed, whatever the order of its rows."""

import hashlib
from collections.abc import Sequence

import numpy as np

from rifl.arrays import Column
from rifl.models.blocks import blocks

_BLOCK = 2**15
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)  # SplitMix64's


class Checksums:
    """Only the site's secret makes them unguessable. They need only differ when the data do."""

    def __init__(self, rows: int) -> None:
        self._by_row = np.zeros(rows, np.uint64)

    def add(self, name: str, values: Column) -> int:
        """The checksum of this column alone."""
        bits = _bits(values)
        salt = np.uint64(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) | 1)
        total = 0
        for rows in blocks(len(bits), _BLOCK):
            self._by_row[rows] += bits[rows] * salt
            total += int(bits[rows].view(np.uint32).sum(dtype=np.uint64))
        return total

    def joint(self) -> int:
        """Of all the columns together, so that it also changes when values move between rows."""
        return (
            sum(int(_mixed(self._by_row[rows]).sum()) for rows in blocks(len(self._by_row), _BLOCK)) % 2**64
        )


def checksum_of(values: Column) -> int:
    checksums = Checksums(len(values))
    checksums.add("", values)
    return checksums.joint()


def row_hashes(columns: Sequence[Column]) -> Column:
    """Equal for rows that are equal in all these columns."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for bits in map(_bits, columns):
        for rows in blocks(len(bits), _BLOCK):
            mixed = (hashes[rows] ^ bits[rows]) * _MULTIPLIERS[0]
            hashes[rows] = mixed ^ (mixed >> np.uint64(32))
    return hashes


def _bits(values: Column) -> Column:
    if values.dtype.kind == "f":
        return np.ascontiguousarray(values, np.float64).view(np.uint64)
    return values.astype(np.int64, copy=False).view(np.uint64)


def _mixed(hashes: Column) -> Column:
    for multiplier in _MULTIPLIERS:
        hashes = (hashes ^ (hashes >> np.uint64(30))) * multiplier
    return np.asarray(hashes ^ (hashes >> np.uint64(31)))
