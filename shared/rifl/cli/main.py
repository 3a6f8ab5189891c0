"""`rifl`. Each command imports what it needs, so that --help is quick."""

import signal
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rifl.cli import remote
from rifl.cli.feasibility import feasibility
from rifl.cli.plan import plan
from rifl.cli.simulate import simulate
from rifl.cli.terminal import AsJson, Commands, Report, console, say, show_result
from rifl.errors import InputError

if TYPE_CHECKING:
    from rifl.report.result import Result
    from rifl.study.study import Study

app = Commands("An interval for the effect that most sites share.").with_version()


@app.command()
def demo(
    analysis: Annotated[
        Literal["regression", "trial", "observational", "highdim", "tate", "maximin"], typer.Option()
    ] = "regression",
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 1,
    write: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Only save the study and the simulated files.")
    ] = None,
    as_json: AsJson = False,
    report: Report = None,
) -> None:
    """Rehearse a study on a simulated consortium."""
    from rifl.demo import demonstration

    simulated = demonstration(analysis, seed)
    if write:
        if (write / "sites").exists() or (write / "study.json").exists():
            raise InputError(f"{write} holds a study already. Give a new folder.")
        simulated.write(write)
        return say(f"Saved simulated data. Try `rifl rehearse {write / 'study.json'} {write / 'sites'}`.")
    with tempfile.TemporaryDirectory(prefix="rifl-demo-") as scratch:
        result = _rehearse(simulated.study, simulated.write(Path(scratch)))
    return show_result(result, as_json=as_json, report=report, extra={"Truth": simulated.truth})


@app.command()
def rehearse(
    study: Annotated[Path, typer.Argument(help="A study file.")],
    folder: Annotated[Path, typer.Argument(help="Each data file in it is a site.")],
    exact: Annotated[
        bool, typer.Option("--exact", help="The sites add no noise, as for comparing with R.")
    ] = False,
    as_json: AsJson = False,
    report: Report = None,
) -> None:
    """Run a study through a real coordinator and real agents, all on this machine."""
    from rifl.rehearsal import site_files
    from rifl.study.study import Study

    show_result(
        _rehearse(Study.from_file(study), site_files(folder), exact=exact), as_json=as_json, report=report
    )


@app.command()
def combine(
    table: Annotated[
        Path,
        typer.Argument(
            help="Columns: site, estimate, and se or variance; or site, a ratio (hr, or, rr, ratio), "
            "lower and upper. A column term or outcome lets a site have several rows."
        ),
    ],
    scale: Annotated[
        str | None,
        typer.Option(help='What the estimates are: "difference", "odds ratio", "log hazard ratio", ...'),
    ] = None,
    majority: Annotated[
        float | None,
        typer.Option(help="How many sites agree, or a share such as 0.8; by default, over half."),
    ] = None,
    patients: Annotated[
        float | None, typer.Option(help="Or the share of patients at agreeing sites. Needs a column n.")
    ] = None,
    alpha: float = 0.05,
    seed: int = 0,
    encoding: Annotated[str | None, typer.Option(help="Only if the file leaves it in doubt.")] = None,
    separator: Annotated[str | None, typer.Option(help="Likewise.")] = None,
    decimal: Annotated[str | None, typer.Option(help="Likewise: . or ,")] = None,
    sheet: Annotated[str | None, typer.Option(help="Likewise, in a workbook.")] = None,
    as_json: AsJson = False,
    report: Report = None,
) -> None:
    """Combine estimates that you already have. Needs no server."""
    from rifl.summary_table import combine_table
    from rifl.tables.settings import Settings

    reading = {"encoding": encoding, "separator": separator, "decimal": decimal, "sheet": sheet}
    rule = {"sites" if majority and majority > 1 else "share": majority, "patients": patients}
    result = combine_table(
        table, Settings.parse(reading, "An option"), scale=scale, majority=rule, alpha=alpha, seed=seed
    )
    show_result(result, as_json=as_json, report=report)


app.command()(feasibility)
app.command()(plan)
app.command()(simulate)
remote.register(app)


def _rehearse(study: "Study", files: Mapping[str, Path], *, exact: bool = False) -> "Result":
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn

    from rifl import rehearsal

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the processes and files are cleaned up
    screen = console(stderr=True)
    columns = (SpinnerColumn(), "{task.description}", BarColumn(), MofNCompleteColumn())
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as progress:
        bar = progress.add_task("")

        def show(stage: str, done: int, total: int) -> None:
            if stage != progress.tasks[bar].description and not screen.is_terminal:
                screen.print(stage)
            progress.update(bar, description=stage, completed=done, total=total)

        result, faults = rehearsal.rehearse(study, files, show, exact=exact)
    lines = [f"{site}: {fault}" for site, fault in faults.items()]
    if len(faults) == len(result.sites) and not any(
        s.status == "ok" for a in result.analyses for s in a.sites
    ):
        raise InputError(f"No file suits the study. {lines[0]}")
    screen.print(
        *lines, f"All {len(result.sites)} sites verified their signed copy of the result.\n", sep="\n"
    )
    return result
