"""How the console renders. It extends the report's templates, and escapes text in the same way."""

from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from rifl.analyses.table import words_of
from rifl.disclosure.refusals import REASONS
from rifl.errors import InputError, RefusedError
from rifl.text import listing, plural

if TYPE_CHECKING:
    from jinja2 import Environment

ROOT = "/console"

_UNITS = {"day": 86400, "hour": 3600, "minute": 60}


def render(request: Request, template: str, status: int = 200, /, **context: object) -> HTMLResponse:
    session = getattr(request.state, "session", None)
    page = _templates().get_template(template)
    return HTMLResponse(page.render(context, session=session, path=request.url.path), status)


def redirect(path: str) -> RedirectResponse:
    return RedirectResponse(ROOT + path, 303)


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


@cache
def _templates() -> "Environment":
    # On first use, so that a coordinator that nobody browses starts sooner.
    from jinja2 import ChoiceLoader, PackageLoader

    from rifl.report.page import templates
    from rifl.report.wording import attendance

    loaders = [PackageLoader(__package__), PackageLoader("rifl.report")]
    environment = templates.overlay(loader=ChoiceLoader(loaders))
    environment.globals = {
        **templates.globals,
        "root": ROOT,
        "attendance": attendance,
        "reasons": REASONS,
        "relative": relative,
        "listed": listing,
        "plural": plural,
        "words_of": words_of,
    }
    return environment
