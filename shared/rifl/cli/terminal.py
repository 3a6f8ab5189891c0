"""What the three commands share: one way to fail, and output in which users' text stays text."""

import atexit
import gc
import io
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rifl.errors import InputError, RiflError
from rifl.report.safe import printable

if TYPE_CHECKING:
    from rich.console import Console

    from rifl.report.result import Result
    from rifl.report.tables import Extra


def _require_savable(path: Path | None) -> Path | None:
    if path and (path.suffix.lower() not in (".html", ".htm", ".docx", ".zip") or not path.parent.is_dir()):
        raise InputError(
            f"Cannot save a report as {path}. Give a name ending in .html, .docx or .zip, "
            "in an existing folder."
        )
    return path


_REPORT = "Also save the report: as .html, .docx, or .zip with each table and figure."
Report = Annotated[Path | None, typer.Option(metavar="FILE", callback=_require_savable, help=_REPORT)]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


class Commands(typer.Typer):
    """A user's mistake exits with one message and no traceback."""

    def __init__(self, help: str) -> None:
        super().__init__(
            help=help,
            no_args_is_help=True,
            add_completion=False,
            rich_markup_mode=None,  # importing Rich would double the time of --help
            pretty_exceptions_enable=False,  # they print local variables, which may hold patients
        )

    def with_version(self) -> "Commands":
        self.callback()(_version_option)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Imports make many objects and little garbage; collecting them costs a tenth of a short command.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        for stream in sys.stdout, sys.stderr:  # Windows would write a file or a pipe in its own code page
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
        try:
            return super().__call__(*args, **kwargs)
        except RiflError as error:
            sys.exit(f"Error: {printable(str(error))}")
        except OSError as error:
            sys.exit(f"Error: {printable(str(error))}. Check the path or address, and its permissions.")


def say(text: str) -> None:
    typer.echo(printable(text))


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 160
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Column, Table

    table = Table(*(Column(header, overflow="fold") for header in headers), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*("" if cell is None else printable(str(cell)) for cell in row))
    screen = console()
    if not sys.stdout.isatty():
        screen.width = 10**6  # in a file or a pipe, a row is one line, so that it can be searched
    screen.print(table)


def print_json(value: object) -> None:
    """One line; `value` may hold messages."""
    from pydantic_core import to_json

    typer.echo(to_json(value, by_alias=True, bytes_mode="base64"))


def show_result(
    result: "Result",
    *,
    as_json: bool,
    report: Path | None,
    extra: "Extra | None" = None,
) -> None:
    if as_json:
        print_json(result)
    else:
        typer.echo(result.summary(extra=extra))
    if report:
        result.save_report(report, extra=extra)
        typer.echo(f"Saved the report as {report}.", err=True)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("federated-rifl"))
        raise typer.Exit


def _version_option(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass
