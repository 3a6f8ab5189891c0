"""`rifl plan`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rifl.cli.terminal import AsJson, print_json, print_table, say
from rifl.errors import InputError


def plan(
    sizes: Annotated[
        list[str],
        Argument(help="Sites' patients, as in 900,400,80; a table with a column n; or feasibility's JSON."),
    ],
    event_rate: Annotated[float | None, Option(help="The share of patients with the event.")] = None,
    sd: Annotated[float | None, Option(help="Or the standard deviation of a numeric outcome.")] = None,
    exposed: Annotated[float | None, Option(help="The share who are exposed; by default, half.")] = None,
    measure: Annotated[str | None, Option(help='As in "hazard ratio"; by default, an odds ratio.')] = None,
    alpha: Annotated[float | None, Option(help="By default, 0.05.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what each assumption would buy, from the sites' sizes alone."""
    from rifl import planning

    given: dict[str, object] = {"sizes": " ".join(sizes)}
    if len(sizes) == 1 and (suffix := Path(sizes[0]).suffix[1:]).isalpha():
        given = _feasible(Path(sizes[0])) if suffix.lower() == "json" else {"sizes": _counts(Path(sizes[0]))}
    if event_rate is not None or sd is not None:  # a stated outcome replaces the counted one
        given = {name: value for name, value in given.items() if name not in ("event_rate", "sd", "measure")}
    options = {"event_rate": event_rate, "sd": sd, "exposed": exposed, "measure": measure, "alpha": alpha}
    given |= {name: value for name, value in options.items() if value is not None}
    found = planning.Sizes.parse(given, "The plan").forecast()
    if as_json:
        return print_json(found)
    print_table(*planning.table(found))
    return say(planning.explanation(found))


def _feasible(path: Path) -> dict[str, object]:
    """Of its first analysis, at the sites that could answer as their data stand."""
    from rifl.analyses.feasibility.sizes import able, forecast_inputs
    from rifl.files import read_text
    from rifl.report.result import Result
    from rifl.results.analyses import FeasibilityResult

    wrong = InputError(
        f"{path} is not what `rifl feasibility --json` prints. Give that, or a table of sizes."
    )
    try:
        saved = Result.model_validate_json(read_text(path))
    except (ValueError, LookupError, TypeError):
        raise wrong from None
    if not (isinstance(result := saved.analyses[0], FeasibilityResult) and saved.planned):
        raise wrong
    inputs = forecast_inputs(result, able(result, saved.planned, mended=False))
    return {"exposed": inputs.pop("exposed_share", 0.5), **inputs}


def _counts(path: Path) -> list[float]:
    import numpy as np

    from rifl.tables.read import read_table

    table = read_table(path, numbers=["n"])
    if (absent := np.isnan(table.numbers["n"])).any():
        raise InputError(
            f"{table.at(absent.argmax(), 'n')} is empty. Give that site's size, or remove the row."
        )
    return [float(count) for count in table.numbers["n"]]
