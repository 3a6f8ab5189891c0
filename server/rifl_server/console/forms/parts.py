"""What a form is made of."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rifl_server.console.forms import text
from rifl_server.console.forms.spellings import CHOICE, TEXT, Spelling

Entries = dict[str, Any]
"""What is typed, by path: text for a field, and a list of entries for rows."""


@dataclass(frozen=True)
class Field:
    path: str
    """Its place in the document, with dots."""
    label: str
    spelling: Spelling = TEXT
    hint: str = ""
    options: Mapping[str, str] = field(default_factory=dict)
    alone: bool = False
    """Whether its table, when that holds nothing else, is written as this value."""


@dataclass(frozen=True)
class Rows:
    """A list of tables."""

    path: str
    noun: str
    parts: Sequence["Part"]
    most: int
    """A longer list stays among the further settings."""
    key: str = ""
    """If it is a mapping: the field that holds each row's key."""


@dataclass(frozen=True)
class Group:
    title: str
    parts: Sequence["Part"]
    hint: str = ""
    folded: bool = False

    def is_used(self, entries: Entries, prefix: str, faults: Mapping[str, str]) -> bool:
        return any(entries.get(part.path) or prefix + part.path in faults for part in leaves(self.parts))


Part = Field | Rows | Group

FURTHER = Field(
    "further",
    "Further settings",
    Spelling("box", text.read, text.lines),
    "Whatever has no field here, written as in a study file.",
)
"""Every row has it, so that no part of a document is ever dropped."""


def choice(path: str, label: str, default: str, options: Mapping[str, Any], **others: Any) -> Field:
    """`options` has each value by its words, and `default` the words for leaving it out."""
    shown = {CHOICE.write(value): words for words, value in options.items()}
    return Field(path, label, CHOICE, options={"": default, **shown}, **others)


def leaves(parts: Sequence[Part]) -> Iterator[Field | Rows]:
    for part in parts:
        yield from leaves(part.parts) if isinstance(part, Group) else [part]


def called(parts: Sequence[Part], name: str) -> str:
    """A control in words, with the rows that hold it."""
    for part in leaves(parts):
        if name == part.path:
            return part.label if isinstance(part, Field) else f"Add {part.noun}"
        if isinstance(part, Rows) and name.startswith(f"{part.path}."):
            number, _, inner = name.removeprefix(f"{part.path}.").partition(".")
            return f"{part.noun.capitalize()} {int(number) + 1}, {called(part.parts, inner)}"
    return name
