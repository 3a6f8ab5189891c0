"""How each kind of value is typed into a field."""

import csv
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from rifl.study.parts import listed


@dataclass(frozen=True)
class Spelling:
    control: Literal["line", "box", "select", "check", "ticks"]
    read: Callable[[str], Any]
    """Raises `ValueError`, with the remedy."""
    write: Callable[[Any], str]
    same: Callable[[Any], Any] = lambda value: value
    """The form of a value that `read` gives, where a study allows several."""

    def shown(self, value: Any) -> str:
        """Empty unless a browser would send it back as the same value."""
        with suppress(TypeError, ValueError, AttributeError):
            text = self.write(value)
            visible = text if self.control == "line" else text.replace("\n", "")
            if text.strip() and visible.isprintable() and self.read(text) == self.same(value):
                return text
        return ""


def _number(text: str) -> float:
    try:
        return int(text) if re.fullmatch(r"\s*-?[0-9]{1,18}\s*", text) else float(text)
    except ValueError:
        raise ValueError(f"{text.strip()[:20]!r} is not a number. Write it as in 18 or 0.5.") from None


def _digits(number: float) -> str:
    return repr(number).removesuffix(".0")


def _split(text: str) -> list[str]:
    try:
        (items,) = csv.reader([text.strip()], skipinitialspace=True, strict=True)
    except csv.Error:
        raise ValueError('Check the quotes. A value that holds a comma is written as in "a, b", c.') from None
    return [item.strip() for item in items if item.strip()]


def _joined(items: list[str]) -> str:
    return ", ".join('"{}"'.format(i.replace('"', '""')) if {*i} & {*',"'} else i for i in _as_text(items))


def _as_text(value: Any) -> Any:
    """A level may be written as a number."""
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return str(value) if type(value) is int else value


def _one_or_several(values: Any) -> Any:
    return values[0] if isinstance(values, list) and len(values) == 1 else values


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _meanings(each: Spelling) -> Spelling:
    def read(text: str) -> dict[str, Any]:
        # With spaces first, since a band such as >=75 holds the sign too.
        pairs = [line.partition(" = " if " = " in line else "=") for line in _lines(text)]
        meanings = {name.strip(): each.read(meaning) for name, sign, meaning in pairs if sign}
        if len(meanings) < len(pairs):
            raise ValueError("Give each level one line, as in: level = meaning")
        return meanings

    return Spelling(
        "box",
        read,
        lambda given: "\n".join(f"{name} = {each.write(meaning)}" for name, meaning in given.items()),
        lambda given: {name: each.same(meaning) for name, meaning in given.items()},
    )


TEXT = Spelling("line", str.strip, str)
WORDS = Spelling("box", str, str)
NUMBER = Spelling("line", _number, _digits)
NUMBERS = Spelling(
    "line", lambda text: [*map(_number, _split(text))], lambda numbers: ", ".join(map(_digits, numbers))
)
LIST = Spelling("line", _split, _joined, _as_text)
VALUES = Spelling(
    "line",
    lambda text: _one_or_several(_split(text)),
    lambda values: _joined([*listed(_as_text(values))]),
    lambda values: _one_or_several(_as_text(values)),
)
LINES = Spelling("box", _lines, "\n".join)
PAIRS = Spelling(
    "box", lambda text: [*map(_split, _lines(text))], lambda pairs: "\n".join(map(_joined, pairs))
)
LEVEL_WORDS, LEVEL_VALUES = _meanings(TEXT), _meanings(VALUES)
CHECK = Spelling("check", lambda _: True, lambda given: "true" if given else "")
TICKS = Spelling("ticks", _lines, "\n".join)
CHOICE = Spelling(
    "select",
    lambda text: json.loads(text) if re.fullmatch(r"true|false|\{.{0,200}\}", text) else text,
    lambda value: value if isinstance(value, str) else json.dumps(value),
)
