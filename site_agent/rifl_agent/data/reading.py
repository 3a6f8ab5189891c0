"""One read of a site's data, for all of a study's analyses."""

import os
from collections.abc import Collection
from pathlib import Path

from rifl.errors import InputError
from rifl.study.variables import Use
from rifl.tables.read import read_query, read_table
from rifl.tables.table import Table
from rifl_agent.storage.source import Source


def read(uses: Collection[Use], source: Source, folder: Path) -> Table:
    numbers = [*dict.fromkeys(use.column for use in uses if not use.as_text)]
    text = [*dict.fromkeys(use.column for use in uses if use.as_text)]
    if source.identifier is not None:
        text.append(source.identifier)
    if source.path is not None:
        return read_table(folder / source.path, numbers=numbers, text=text, settings=source)
    url = source.url or os.environ.get(source.url_env or "")
    if not url:
        raise InputError(f"The environment variable {source.url_env} is not set. Set it to the database URL.")
    return read_query(url, source.query or "", folder, numbers=numbers, text=text, settings=source)
