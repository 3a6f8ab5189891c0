"""The one way that a kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiled(kernel: Kernel) -> Kernel:
    """Compile on first use, cache on disk, and release the GIL while running."""
    return cast(Kernel, numba.njit(cache=True, nogil=True, error_model="numpy")(kernel))
