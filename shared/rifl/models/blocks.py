"""Centring and row blocks, which keep a fit accurate and its temporaries inside the cache."""

from collections.abc import Iterator

import numpy as np

from rifl.arrays import Floats

ROWS = 4096


def blocks(count: int, size: int = ROWS) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))


def centre_of(x: Floats) -> Floats:
    """A middling value of each column. It is one that occurs, so a constant column centres to exact zeros."""
    some = np.sort(x[:: len(x) // 200 + 1], axis=0)
    return np.asarray(some[len(some) // 2])
