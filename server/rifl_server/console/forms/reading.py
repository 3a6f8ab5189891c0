"""From a form's entries to its document, and from the document's faults back to the fields."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from rifl.schema import Message
from rifl_server.console.forms.parts import FURTHER, Entries, Field, Part, Rows, leaves
from rifl_server.console.forms.text import Document

M = TypeVar("M", bound=Message)
Path = tuple[str, ...]

_OPENING_PATH = re.compile(r"(?:The [\w -]+: )?([a-z_]+(?:\.\w+|\[\d+\])*): ")
_PLAINER = {"missing": "Fill this in.", "extra_forbidden": "This does not apply here. Remove it."}


class Reading:
    def __init__(self, parts: Sequence[Part], entries: Entries) -> None:
        self.faults: dict[str, str] = {}
        """By the control's name; under "" if no control is to blame."""
        self._controls: dict[Path, str] = {}
        self.document = self._gather(parts, entries, "", ())

    def as_a(self, kind: type[M]) -> M | None:
        """None if there are faults."""
        try:
            return None if self.faults else kind.model_validate(self.document)
        except ValidationError as error:
            for fault in error.errors(include_input=False)[:20]:
                cause = _PLAINER.get(fault["type"], fault["msg"].removeprefix("Value error, "))
                self.blame(cause, tuple(map(str, fault["loc"])))
        return None

    def blame(self, cause: str, path: Path = ()) -> None:
        """A cause may open with the rest of its path, or name a field in backticks."""
        while opening := _OPENING_PATH.match(cause):
            path, cause = (*path, *re.findall(r"\w+", opening[1])), cause[opening.end() :]
        known: Path = ()
        for step in path:  # a union adds steps of its own
            known = (*known, step) if (*known, step) in self._controls else known
        control = self._controls.get(self._named(cause, known), "")
        if path and (not control or control.endswith(FURTHER.path)):
            cause = f"`{'.'.join(path)}`: {cause}"
        self.faults.setdefault(control, cause[:1].upper() + cause[1:].removesuffix(".") + ".")

    def _named(self, cause: str, at: Path) -> Path:
        """The field that it names, within `at` or else beside it. In a mapping, a row's key is quoted."""
        names = [tuple(name.split(".")) for name in re.findall(r"`([\w.]+)`", cause)]
        within = sorted((path for path in self._controls if path[: len(at)] == at), key=len)
        found = [path for name in names for path in within if path[-len(name) :] == name]
        found += [(*at[:-1], *name) for name in names if within[1:]]
        found += [(*at, key) for key in re.findall(r"^'(.*?)'", cause) if at and not key.isdigit()]
        return next((path for path in found if path in self._controls), at)

    def _gather(self, parts: Sequence[Part], entries: Entries, prefix: str, at: Path) -> Document:
        document: Document = {}
        for part in sorted(leaves(parts), key=lambda part: part is FURTHER):
            name, entry = prefix + part.path, entries.get(part.path, "")
            path = () if part is FURTHER else tuple(part.path.split("."))
            for length in range(1, len(path) + 1):
                self._controls.setdefault((*at, *path[:length]), name)
            try:
                if isinstance(part, Rows):
                    if rows := self._rows(part, entry, name, (*at, *path)):
                        _put(document, path, rows)
                elif entry.strip():
                    _put(document, path, value := part.spelling.read(entry))
                    if part is FURTHER:
                        self._claim(value, at, name)
            except ValueError as error:
                self.faults[name] = str(error)
        for part in leaves(parts):
            if isinstance(part, Field) and part.alone and "." in part.path:
                table, field = part.path.split(".")
                if table in document:
                    document[table] = _shortened(document[table], field)
        return document

    def _rows(self, part: Rows, given: list[Entries], name: str, at: Path) -> Any:
        """Those left empty do not count."""
        rows: dict[str, Any] = {}
        alone = next((one.path for one in part.parts if isinstance(one, Field) and one.alone), "")
        for number, entries in enumerate(given):
            prefix, key = (
                f"{name}.{number}.",
                entries.get(part.key, "").strip() if part.key else str(len(rows)),
            )
            earlier = len(self._controls)
            row = self._gather(part.parts, entries, prefix, (*at, key))
            if not row:
                while len(self._controls) > earlier:
                    self._controls.popitem()
                continue
            if part.key and (not row.pop(part.key, None) or key in rows):
                self.faults[prefix + part.key] = "Give each row a name of its own."
            self._controls[(*at, key)] = prefix + next(leaves(part.parts)).path
            rows[key] = _shortened(row, alone)
        return rows if part.key else [*rows.values()]

    def _claim(self, table: Document, at: Path, name: str) -> None:
        for key, value in table.items():
            if isinstance(value, dict) and value:
                self._controls.setdefault((*at, key), name)
                self._claim(value, (*at, key), name)
            else:
                self._controls[(*at, key)] = name


def _put(table: Document, path: Path, value: Any) -> None:
    for name in reversed(path):
        value = {name: value}
    for name, part in value.items():
        if name not in table:
            table[name] = part
        elif isinstance(part, dict) and isinstance(table[name], dict):
            _put(table[name], (), part)
        else:
            raise ValueError(f"`{name}` is also set in another field. Remove one of the two.")


def _shortened(table: Any, field: str) -> Any:
    return table[field] if isinstance(table, dict) and [*table] == [field] else table
