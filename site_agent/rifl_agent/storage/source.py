"""One `[datasets.ALIAS]` table of a site's configuration."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from rifl.schema import Name
from rifl.tables.request import fold, local_names
from rifl.tables.settings import Settings


class Source(Settings):
    path: Path | None = None
    """A data file, relative to the site's folder."""
    url: str | None = Field(default=None, repr=False)
    url_env: str | None = None
    """In place of `url`, the environment variable that holds it, so that no password is in the file."""
    query: str | None = None
    settle_seconds: float = Field(default=5, ge=0, le=3600)
    """How long a file must have been unchanged before an answer is made from it."""
    identifier: Name | None = None
    """The local column that identifies a patient in every export."""
    out_of_range: Literal["few_missing", "missing", "refuse"] = "few_missing"
    """What becomes of implausible values. By default a few count as missing, and more stop the fit."""

    def physical(self, columns: Iterable[str]) -> dict[str, str]:
        """The table's column behind each of a study's names, in one spelling. Every guard goes by these."""
        return {name: fold(local) for name, local in local_names(columns, self).items()}

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if [self.path, self.url, self.url_env].count(None) != 2:
            raise ValueError("give exactly one of `path` (a file), `url` and `url_env` (a database)")
        if (self.path is None) == (self.query is None):
            raise ValueError("a database needs a `query`, and a file takes none")
        return self
