"""The one way that a kernel is compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiled(kernel: Kernel) -> Kernel:
    """Compile on first use, and release the GIL while running.

    Numba caches the code in NUMBA_CACHE_DIR, beside the source, or in the user's cache folder.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(kernel)
    with suppress(RuntimeError):  # none of those can be written
        dispatcher.enable_caching()
    return cast(Kernel, dispatcher)
