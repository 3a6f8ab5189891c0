"""This console's templates, and its lists in pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Query

from rifl.analyses.table import words_of
from rifl.console.pages import Pages
from rifl.disclosure.refusals import REASONS
from rifl_server.console.forms.parts import called

T = TypeVar("T")

ROOT = "/console"
ROWS = 100

pages = Pages("rifl_server.console", ROOT, {"called": called, "reasons": REASONS, "words_of": words_of})
render, redirect = pages.render, pages.redirect

PageNumber = Annotated[int, Query(ge=1, le=10**6)]
Search = Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")]


@dataclass(frozen=True)
class Paged(Generic[T]):
    rows: Sequence[T]
    total: int
    number: int
    size: int = ROWS

    @classmethod
    def of(cls, rows: Sequence[T], number: int) -> "Paged[T]":
        return cls(rows[(number - 1) * ROWS : number * ROWS], len(rows), number)

    @property
    def last(self) -> int:
        return max(1, -(-self.total // self.size))
