"""This console's templates, and the site behind each request."""

import json
from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Path, Request

from rifl.console.pages import Pages
from rifl_agent.storage.site import Site

pages = Pages(
    "rifl_agent.console", "", {"indented": lambda value: json.dumps(value, indent=2, ensure_ascii=False)}
)

StudyHash = Annotated[str, Path(pattern=r"^[0-9a-f]{64}$")]


def _site(request: Request) -> Iterator[Site]:
    with Site(request.app.state.folder) as site:
        yield site


OwnSite = Annotated[Site, Depends(_site)]
