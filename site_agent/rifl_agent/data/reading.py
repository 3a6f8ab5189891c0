"""One read of a site's data, for all of a study's analyses."""

import os
import time
from collections.abc import Collection
from pathlib import Path

from rifl.errors import InputError, StillWritingError
from rifl.study.variables import Use
from rifl.tables.read import read_query, read_table
from rifl.tables.table import Table
from rifl_agent.storage.source import Source

LONGEST_SLEEP = 10  # seconds


def read(uses: Collection[Use], source: Source, folder: Path) -> Table:
    numbers = [*dict.fromkeys(use.column for use in uses if not use.as_text)]
    text = [*dict.fromkeys(use.column for use in uses if use.as_text)]
    if source.identifier is not None:
        text.append(source.identifier)
    if source.path is not None:
        before = version_of(path := folder / source.path)
        try:
            return read_table(path, numbers=numbers, text=text, settings=source, with_first=True)
        finally:  # whatever was made of half a file, a fault included, is void
            if version_of(path) != before:
                raise _still_writing(path)
    if not (url := database_url(source)):
        raise InputError(f"The environment variable {source.url_env} is not set. Set it to the database URL.")
    return read_query(url, source.query or "", folder, numbers=numbers, text=text, settings=source)


def database_url(source: Source) -> str | None:
    return source.url or os.environ.get(source.url_env or "")


def version_of(path: Path) -> tuple[int, int] | None:
    """The file's time in nanoseconds, and its size; None if it is not there."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def require_settled(source: Source, folder: Path) -> None:
    """Wait until a file has been unchanged for a while, since half an export looks like a whole one."""
    if source.path is None or (before := version_of(path := folder / source.path)) is None:
        return
    age = time.time() - before[0] / 1e9
    if age < 0:  # a file server's clock may be ahead
        remaining = min(source.settle_seconds, LONGEST_SLEEP)
    elif (remaining := source.settle_seconds - age) > LONGEST_SLEEP:
        raise _still_writing(path)
    time.sleep(max(remaining, 0))
    if version_of(path) != before:
        raise _still_writing(path)


def _still_writing(path: Path) -> StillWritingError:
    return StillWritingError(f"{path} is still being written. Let the export finish.")
