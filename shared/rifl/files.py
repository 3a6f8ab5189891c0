"""Files that people write, and files that hold secrets."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from rifl.errors import InputError


def read_text(path: Path, errors: str = "strict") -> str:
    """In UTF-8, or in the UTF-16 that PowerShell's `>` writes."""
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), errors)


@contextmanager
def private_file(path: Path) -> Iterator[IO[bytes]]:
    """Only its owner can read it, and it appears whole or not at all."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Check its folder.") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def write_private(path: Path, content: bytes) -> None:
    with private_file(path) as file:
        file.write(content)
