"""What a form shows: the entries that were sent, or those that stand for a document."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from itertools import count, takewhile
from typing import Any

from rifl_server.console.forms.parts import FURTHER, Entries, Field, Part, Rows, leaves
from rifl_server.console.forms.spellings import TEXT
from rifl_server.console.forms.text import Document, lines


def sent(parts: Sequence[Part], form: Mapping[str, str]) -> tuple[Entries, str]:
    """With the row that was asked for added or removed; and the name of the control to focus after that."""
    action, _, subject = form.get("do", "").partition(" ")
    ticked, focus = defaultdict(list), ""
    for name, value in form.items():
        if "#" in name:
            ticked[name.partition("#")[0]].append(value)

    def read(parts: Sequence[Part], prefix: str) -> Entries:
        nonlocal focus
        entries: Entries = {}
        for part in leaves(parts):
            name = prefix + part.path
            if isinstance(part, Field):
                entries[part.path] = "\n".join(ticked[name]) or form.get(name, "").replace("\r\n", "\n")
                continue
            names = [*takewhile(form.__contains__, (f"{name}.{at}" for at in count()))]
            rows = [read(part.parts, f"{row}.") for row in names if (action, subject) != ("remove", row)]
            if len(rows) < len(names):
                focus = name
            elif (action, subject) == ("add", name):
                focus = f"{name}.{len(rows)}.{next(leaves(part.parts)).path}"
                rows.append({})
            entries[part.path] = rows
        return entries

    return read(parts, ""), focus


def standing_for(parts: Sequence[Part], document: Document) -> Entries:
    """A field takes only a value that it can hold exactly. The rest become further settings."""
    return _spread(parts, deepcopy(document))


def size(parts: Sequence[Part], entries: Entries) -> int:
    """How many fields the form has."""
    return sum(
        sum(1 + size(part.parts, row) for row in entries.get(part.path, ())) if isinstance(part, Rows) else 1
        for part in leaves(parts)
    )


def _spread(parts: Sequence[Part], rest: Document) -> Entries:
    entries: Entries = {}
    for part in leaves(parts):
        if part is not FURTHER and (entry := _take(part, rest, part.path.split("."))):
            entries[part.path] = entry
    return entries | {FURTHER.path: lines(rest)}


def _take(part: Field | Rows, table: Document, path: list[str]) -> Any:
    name, *inner = path
    if (value := table.get(name)) is None:
        return None
    entry: Any
    if not inner:
        entry = part.spelling.shown(value) if isinstance(part, Field) else _rows(part, value)
    else:
        if isinstance(part, Field) and part.alone and isinstance(value, str):
            value = table[name] = {inner[0]: value}
        entry = isinstance(value, dict) and _take(part, value, inner)
    if entry and not (inner and value):
        del table[name]
    return entry


def _rows(part: Rows, given: Any) -> list[Entries]:
    if not isinstance(given, dict if part.key else list) or len(given) > part.most:
        return []
    alone = next((one.path for one in part.parts if isinstance(one, Field) and one.alone), None)
    values = given.values() if isinstance(given, dict) else given
    rows = [{alone: row} if alone and isinstance(row, str) else row for row in values]
    if not all(isinstance(row, dict) and row and part.key not in row for row in rows):
        return []
    if part.key:
        if not all(map(TEXT.shown, given)):
            return []
        rows = [{part.key: key, **row} for key, row in zip(given, rows, strict=True)]
    return [_spread(part.parts, row) for row in rows]
