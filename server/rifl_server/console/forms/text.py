"""A document as the text of a file. It need not be valid yet."""

import json
import tomllib
from typing import Any

import tomlkit

from rifl import limits

Document = dict[str, Any]

LONGEST = 250_000  # TOML is slow to read
_LINE = 90


def read(text: str) -> Document:
    """TOML or JSON. Raises `ValueError`."""
    if len(text) > LONGEST:
        raise ValueError(f"This is over {LONGEST:,} characters. Shorten it.")
    try:
        document: Document = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        _require_shallow(document, limits.NESTING)
        json.dumps(document, default=str, ensure_ascii=False).encode()  # JSON can spell half a character
    except (ValueError, RecursionError) as error:
        raise ValueError(f"This is not valid TOML or JSON: {error}.") from None
    return document


def written(document: Document) -> str:
    """As TOML, laid out as people write a study."""
    tables = {name: document[name] for name in ("model", "labels") if isinstance(document.get(name), dict)}
    sections = [f"[{name}]\n{lines(table)}" for name, table in tables.items()]
    match document.get("analyses"):
        case [_, *_] as analyses if all(isinstance(one, dict) for one in analyses):
            tables["analyses"] = analyses
            sections[1:1] = (f"[[analyses]]\n{lines(one)}" for one in analyses)
    head = lines({name: value for name, value in document.items() if name not in tables})
    return "\n".join([head, *sections])


def lines(table: Document) -> str:
    return "".join(f"{_line(name, value)}\n" for name, value in table.items() if value is not None)


def _line(name: str, value: Any) -> str:
    text = _inline(value)
    if isinstance(value, list) and len(text) > _LINE:
        text = "[\n" + "".join(f"  {_inline(item)},\n" for item in value) + "]"
    return f"{tomlkit.key(name).as_string()} = {text}"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        stated = {name: part for name, part in value.items() if part is not None}
        pairs = ", ".join(
            f"{tomlkit.key(name).as_string()} = {_inline(part)}" for name, part in stated.items()
        )
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, str):  # tomlkit may write escapes of TOML 1.1, which tomllib refuses
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return tomlkit.item(False if value is None else value).as_string()


def _require_shallow(value: Any, depth: int) -> None:
    if depth < 0:
        raise ValueError("it is nested too deeply")
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _require_shallow(part, depth - 1)
