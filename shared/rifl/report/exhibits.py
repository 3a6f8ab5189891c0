"""What a report is made of. The page, the Word document and the downloads all lay out these same parts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rifl.report.drawing import Drawing
from rifl.report.tables import Table


@dataclass(frozen=True)
class Exhibit:
    """A table or figure. The report numbers it, and names its files. One with no content is left out."""

    title: str
    content: Table | Drawing | None
    note: str = ""
    sheets: Sequence[Drawing] = ()
    """A tall figure in parts that each fit a printed page."""
    number: str = ""

    @property
    def stem(self) -> str:
        return self.number.lower().replace(" ", "-")

    def __bool__(self) -> bool:
        return bool(self.content)


@dataclass(frozen=True)
class Prose:
    paragraphs: Sequence[str]
    kind: Literal["", "finding", "no finding", "caution", "alert", "note", "quiet", "methods"] = ""

    def __bool__(self) -> bool:
        return any(self.paragraphs)


@dataclass(frozen=True)
class Facts:
    """Named values. Empty ones are left out."""

    values: Mapping[str, str | None]

    def __bool__(self) -> bool:
        return any(self.values.values())


@dataclass(frozen=True)
class Section:
    heading: str
    blocks: Sequence["Block"]
    fold: Literal["", "open", "closed"] = ""
    aside: str = ""
    """Beside the heading of a section that folds."""

    def __bool__(self) -> bool:
        return any(self.blocks)


Block = Exhibit | Facts | Prose | Section


def numbered(blocks: Sequence[Block], prefix: str = "", counts: Counter[str] | None = None) -> list[Block]:
    """Without the empty ones, and with each exhibit called "Table 1", "Figure 1" and so on."""
    counts = Counter() if counts is None else counts
    found: list[Block] = []
    for block in filter(None, blocks):
        if isinstance(block, Section):
            block = replace(block, blocks=numbered(block.blocks, prefix, counts))
        elif isinstance(block, Exhibit):
            kind = "Table" if isinstance(block.content, Table) else "Figure"
            counts[kind] += 1
            block = replace(block, number=f"{kind} {prefix}{counts[kind]}")
        found.append(block)
    return found


def exhibits_in(blocks: Sequence[Block]) -> Iterator[Exhibit]:
    for block in blocks:
        if isinstance(block, Section):
            yield from exhibits_in(block.blocks)
        elif isinstance(block, Exhibit):
            yield block
