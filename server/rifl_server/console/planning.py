"""The page that helps to choose an assumption."""

from typing import get_args

from fastapi import APIRouter, Request, Response

from rifl.errors import InputError
from rifl.models.family import Measure
from rifl_server.console.pages import render
from rifl_server.console.sessions import SignedIn, Submitted

router = APIRouter()


@router.get("/plan")
def show_form(request: Request, _: SignedIn) -> Response:
    return _page(request, {})


@router.post("/plan")
def show_forecast(request: Request, _: SignedIn, form: Submitted) -> Response:
    from rifl import planning  # it brings Numba

    given = {name: form[name] for name in planning.Sizes.model_fields if form.get(name, "").strip()}
    try:
        found = planning.Sizes.parse(given, "The plan").forecast()
    except InputError as error:
        return _page(request, given, 422, error=str(error))
    headers, rows = planning.table(found)
    return _page(request, given, headers=headers, rows=rows, explanation=planning.explanation(found))


def _page(request: Request, given: dict[str, str], status: int = 200, **outcome: object) -> Response:
    context = {"given": given, "measures": get_args(Measure), "error": None, "rows": (), **outcome}
    return render(request, "plan.html", status, **context)
