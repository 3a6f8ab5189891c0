"""What each assumption would buy: on a page of its own, and in a study's preview."""

from typing import Any

from fastapi import APIRouter, Request, Response

from rifl.errors import InputError
from rifl_server.console.forms import entries
from rifl_server.console.forms.parts import Entries
from rifl_server.console.forms.reading import Reading
from rifl_server.console.forms.study import FORECAST
from rifl_server.console.pages import render
from rifl_server.console.sessions import SignedIn

router = APIRouter()

_BLAMED = {"event_rate": "event_rate", "exposed_share": "exposed", "sd is": "sd", "measure": "measure"}


@router.get("/plan")
def show_forecast(request: Request, _: SignedIn) -> Response:
    given = entries.sent(FORECAST, request.query_params)[0]
    found, faults = forecast(given) if request.query_params else (None, {})
    context = {"parts": FORECAST, "entries": given, "faults": faults, "forecast": found}
    return render(request, "plan.html", 422 if faults else 200, **context)


def forecast(given: Entries, alpha: float = 0.05) -> tuple[dict[str, Any] | None, dict[str, str]]:
    """Its table, or the faults by field."""
    from rifl import planning  # it brings Numba

    reading = Reading(FORECAST, given)
    reading.document["alpha"] = alpha
    if sizes := reading.as_a(planning.Sizes):
        try:
            found = sizes.forecast()
        except InputError as error:
            field = next((field for words, field in _BLAMED.items() if words in str(error)), "sizes")
            return None, {field: str(error)}
        headers, rows = planning.table(found)
        return {"headers": headers, "rows": rows, "explanation": planning.explanation(found)}, {}
    return None, reading.faults
