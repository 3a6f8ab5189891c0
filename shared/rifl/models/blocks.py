"""Centring and row blocks, which keep a fit accurate and its temporaries inside the cache."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from typing import Any

import numpy as np

from rifl.arrays import Floats

ROWS = 4096
SHARED_ROWS = 16_384  # long enough that threads seldom wait for the interpreter
SHARES = 8  # fixed, so that sums do not depend on the number of cores

BlockSums = tuple[Any, ...]


def blocks(count: int, size: int = ROWS) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))


def summed(count: int, part: Callable[[slice], BlockSums]) -> BlockSums:
    """Add up what `part` gives for each block of rows, on several cores if the rows are many."""
    if count < SHARES * SHARED_ROWS:
        return _total(map(part, blocks(count)))
    every, handling = list(blocks(count, SHARED_ROWS)), np.geterr()

    def share(first: int) -> BlockSums:
        with np.errstate(**handling):
            return _total(map(part, every[first::SHARES]))

    # BLAS's own threads gain nothing on such thin products, and would take the cores.
    with _libraries().limit(limits=1), ThreadPoolExecutor(min(SHARES, os.cpu_count() or 1)) as pool:
        return _total(pool.map(share, range(SHARES)))


def _total(parts: Iterable[BlockSums]) -> BlockSums:
    return reduce(lambda a, b: tuple(map(operator.add, a, b)), parts)


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # only large fits need it

    return ThreadpoolController()


def centre_of(x: Floats) -> Floats:
    """A middling value of each column. It is one that occurs, so a constant column centres to exact zeros."""
    some = np.sort(x[:: len(x) // 200 + 1], axis=0)
    return np.asarray(some[len(some) // 2])
