"""`rifl plan`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rifl.cli.terminal import AsJson, print_json, print_table, say
from rifl.errors import InputError


def plan(
    sizes: Annotated[
        list[str],
        Argument(help="Each site's patients, as in 900,400,80; or a table of counts with a column n."),
    ],
    event_rate: Annotated[float | None, Option(help="The share of patients with the event.")] = None,
    sd: Annotated[float | None, Option(help="Or the standard deviation of a numeric outcome.")] = None,
    exposed: Annotated[float, Option(help="The share of patients who are exposed.")] = 0.5,
    measure: Annotated[str | None, Option(help='As in "hazard ratio"; by default, an odds ratio.')] = None,
    alpha: float = 0.05,
    as_json: AsJson = False,
) -> None:
    """Show what each assumption would buy, from the sites' sizes alone."""
    from rifl import planning

    given = (
        _counts(Path(sizes[0]))
        if len(sizes) == 1 and Path(sizes[0]).suffix[1:].isalpha()
        else " ".join(sizes)
    )
    options = {"event_rate": event_rate, "sd": sd, "exposed": exposed, "measure": measure, "alpha": alpha}
    found = planning.Sizes.parse({"sizes": given, **options}, "The plan").forecast()
    if as_json:
        return print_json(found)
    print_table(*planning.table(found))
    return say(planning.explanation(found))


def _counts(path: Path) -> list[float]:
    import numpy as np

    from rifl.tables.read import read_table

    table = read_table(path, numbers=["n"])
    if (absent := np.isnan(table.numbers["n"])).any():
        raise InputError(
            f"{table.at(absent.argmax(), 'n')} is empty. Give that site's size, or remove the row."
        )
    return [float(count) for count in table.numbers["n"]]
