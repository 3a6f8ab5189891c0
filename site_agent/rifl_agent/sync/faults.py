"""One bad document, study or site does not stop the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from rifl.errors import RiflError


class Faults:
    """Each `noted` block may fail. The first fault is raised once all have run."""

    def __init__(self) -> None:
        self._first: RiflError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._first and kind is None:
            raise self._first

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except RiflError as fault:
            self._first = self._first or fault
