"""How a console renders. It extends the report's templates, and escapes text in the same way."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from rifl.errors import InputError, RefusedError
from rifl.text import listing, plural

if TYPE_CHECKING:
    from jinja2 import Environment

_UNITS = {"day": 86400, "hour": 3600, "minute": 60}


@dataclass
class Pages:
    package: str  # that holds its own templates
    root: str  # the path under which it is served
    names: Mapping[str, object] = field(default_factory=dict)  # for every template

    def render(
        self, request: Request, template: str, status: int = 200, /, **context: object
    ) -> HTMLResponse:
        session = getattr(request.state, "session", None)
        page = self._templates.get_template(template)
        address = {"path": request.url.path, "parameters": dict(request.query_params)}
        return HTMLResponse(page.render(context, session=session, **address), status)

    def redirect(self, path: str) -> RedirectResponse:
        return RedirectResponse(self.root + path, 303)

    @cached_property
    def _templates(self) -> "Environment":
        # On first use, so that a service that nobody browses starts sooner.
        from jinja2 import ChoiceLoader, PackageLoader

        from rifl.report.page import templates

        loaders = [PackageLoader(package) for package in (self.package, __package__, "rifl.report")]
        environment = templates.overlay(loader=ChoiceLoader(loaders))
        common = {"root": self.root, "relative": relative, "listed": listing, "plural": plural}
        environment.globals = {**templates.globals, **common, **self.names}
        return environment


def status_of(error: RefusedError | InputError) -> int:
    return error.status if isinstance(error, RefusedError) else 422


def relative(moment: datetime) -> str:
    seconds = (moment - datetime.now(UTC)).total_seconds()
    for unit, length in _UNITS.items():
        if abs(seconds) >= length * (2 if unit == "day" else 1):
            number = round(abs(seconds) / length)
            span = plural(number, unit)
            return f"in {span}" if seconds > 0 else f"{span} ago"
    return "in under a minute" if seconds > 1 else "just now"
