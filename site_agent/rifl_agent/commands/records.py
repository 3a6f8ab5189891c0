"""The `rifl-agent` commands that only read the site's records."""

from pathlib import Path
from typing import Annotated

import typer

from rifl.cli.terminal import AsJson, Commands, Report, print_json, print_table, say, show_result
from rifl.errors import InputError
from rifl_agent.commands.options import Folder

ledger = Commands("What has left, what arrived, and who decided.")


def studies(folder: Folder = Path(), as_json: AsJson = False) -> None:
    """List studies and where each stands."""
    from rifl_agent.storage.site import Site
    from rifl_agent.sync import history

    with Site(folder) as site:
        found = history.studies(site)
    if as_json:
        print_json(found)
    elif found:
        rows = [(study.id, study.hash[:12], study.name, study.state, study.detail) for study in found]
        print_table(["Id", "Hash", "Study", "State", ""], rows)
    else:
        say("No study has arrived. `rifl-agent run` fetches them.")


def result(
    study: Annotated[str | None, typer.Argument(help="Its hash or id; by default, the newest.")] = None,
    folder: Folder = Path(),
    as_json: AsJson = False,
    report: Report = None,
    bundle: Annotated[Path | None, typer.Option(help="Save the bundle, if the study shares it.")] = None,
    receipt: Annotated[Path | None, typer.Option(help="Save the receipt, for `rifl verify`.")] = None,
) -> None:
    """Verify and show this site's copy of a result."""
    from rifl.report.result import Result
    from rifl_agent.storage.site import Site
    from rifl_agent.sync import history

    with Site(folder) as site:
        copy = history.result(site, study)
        for kind, path in (("bundle", bundle), ("receipt", receipt)):
            if path:
                site.require_not_its_own(path)
                if not (entries := site.ledger.find(kind, copy.study)):
                    raise InputError(f"This site received no {kind} for that study. Leave out --{kind}.")
                path.write_bytes(entries[-1].body)
    show_result(Result.of(copy.findings, copy.result), as_json=as_json, report=report)


@ledger.command("list")
def list_entries(folder: Folder = Path(), as_json: AsJson = False) -> None:
    """List every entry. With --json, each has its exact bytes as `body`."""
    from rifl_agent.storage.site import Site

    with Site(folder) as site:
        if as_json:
            print_json([vars(entry) | {"body": entry.body.decode()} for entry in site.ledger])
        else:
            rows = (
                (e.number, e.at, e.direction, e.kind, e.study[:12], e.round or "", len(e.body))
                for e in site.ledger
            )
            print_table(["Entry", "Time", "Direction", "Kind", "Study", "Round", "Bytes"], rows)


@ledger.command("show")
def show_entry(
    number: Annotated[int, typer.Argument(min=1, max=2**62)],
    folder: Folder = Path(),
    raw: Annotated[bool, typer.Option("--raw", help="The exact bytes, signature included.")] = False,
) -> None:
    """Print one entry, taken out of its signed envelope."""
    from rifl_agent.storage.site import Site

    with Site(folder) as site:
        entry = site.ledger.entry(number)
    if raw:
        typer.echo(entry.body, nl=False)
    else:
        say(entry.text)


@ledger.command()
def verify(
    folder: Folder = Path(),
    noted: Annotated[
        str | None, typer.Option(help="A last hash noted earlier, which must still be there.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the chain of hashes, and print the last one."""
    from rifl.chain import GENESIS
    from rifl_agent.storage.site import Site

    with Site(folder) as site:
        length, head = site.verify_ledger(noted or GENESIS)
    if as_json:
        print_json({"entries": length, "head": head})
    else:
        say(f"The ledger is unbroken: {length} entries. Note its last hash somewhere else:\n{head}")
