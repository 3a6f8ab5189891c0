"""Keys for the patients of a cohort. Sites store them, so they must be the same in every release."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from rifl.arrays import Bools
from rifl.errors import FitError
from rifl.tables.request import fold
from rifl.tables.table import Table

Keys = NDArray[np.uint64]

_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_LONGEST = 128  # bytes in an identifier


def member_keys(table: Table, identifier: str | None, kept: Bools) -> Keys:
    """For each row kept: the 64-bit FNV-1a hash of its identifier, or else its line."""
    if identifier is None:
        return table.lines[kept].astype(np.uint64)
    identities, codes = table.identities(identifier), table.text[identifier].codes
    lengths = identities.str.len_bytes().fill_null(0).to_numpy()
    if (wrong := ((lengths == 0) | (lengths > _LONGEST))[codes] & kept).any():
        raise FitError(
            "bad_data",
            f"{table.at(wrong.argmax(), identifier)}: every patient needs an identifier of up to {_LONGEST} "
            "bytes. Fill it in, or remove `identifier`.",
        )
    width = int(np.clip(lengths.max(initial=0), 1, _LONGEST))
    octets = np.array([text.encode() for text in identities.fill_null("").to_list()], dtype=f"S{width}")
    keys = np.full(len(octets), _FNV_OFFSET)
    for position, column in enumerate(octets.view(np.uint8).reshape(-1, width).T):
        keys = np.where(position < lengths, (keys ^ column) * _FNV_PRIME, keys)
    return keys[codes[kept]]


def basis_of(table: Table, identifier: str | None) -> str:
    """Equal for two cohorts when equal keys mean the same patient."""
    if identifier is not None:
        return "identifier:" + hashlib.sha256(fold(identifier).encode()).hexdigest()[:16]
    return "rows:" + hashlib.sha256(f"{table.origin.digest}{table.origin.sheet}".encode()).hexdigest()[:32]
