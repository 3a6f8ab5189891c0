"""`rifl-agent`. Each command imports what it needs, so that --help is quick."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from rifl.cli.terminal import AsJson, Commands, print_json, print_table, say
from rifl.errors import InputError, UnreachableError
from rifl.files import read_text, write_private
from rifl.report.safe import printable
from rifl_agent.commands import mapping, review
from rifl_agent.commands.options import Folder
from rifl_agent.commands.records import ledger, result, studies
from rifl_agent.commands.stewards import steward
from rifl_agent.sync.faults import Faults

app = Commands("Take part in studies without sharing patients.").with_version()

Data = Annotated[
    Path | None, typer.Option(help="The file of the default data set.", exists=True, dir_okay=False)
]


@app.command()
def init(folder: Folder = Path(), data: Data = None) -> None:
    """Make a site's folder, with a commented site.toml."""
    from rifl_agent.storage.site import Site

    with Site.create(folder, data):
        say(f"Describe this site's data and rules in {folder / 'site.toml'}.")


@app.command()
def enrol(
    invitation: Annotated[str, typer.Argument(help="The invitation's text, its file, or - to read it in.")],
    folder: Folder = Path(),
    data: Data = None,
    offline: Annotated[bool, typer.Option("--offline", help="Enrol through the next `exchange`.")] = False,
) -> None:
    """Make this site's key and join a consortium."""
    from rifl.wire.messages import Invitation
    from rifl_agent.storage.site import Site
    from rifl_agent.sync import enrolling

    if not invitation.strip().startswith(Invitation.PREFIX):
        invitation = sys.stdin.read() if invitation == "-" else read_text(Path(invitation), "replace")
    invited = Invitation.from_text(invitation)
    with Site.create(folder, data) as site:
        enrolling.enrol(site, invited, offline=offline)
    if offline:
        say(f'Made the key of "{invited.site}". Next: `rifl-agent exchange --out parcel.json`.')
    else:
        say(f'Enrolled as "{invited.site}". Check {folder / "site.toml"}, then `rifl-agent run`.')


app.command()(review.fit)
app.command("map")(mapping.map_columns)


@app.command()
def run(
    folders: Annotated[list[Path] | None, typer.Argument(help="Serve several sites' folders.")] = None,
    folder: Folder = Path(),
    once: Annotated[bool, typer.Option("--once", help="Do what can be done now, then stop.")] = False,
) -> None:
    """Wait for studies, answer those that are approved, and store results.

    A folder that holds invitation.txt enrols first.
    """
    from rifl_agent.storage.site import Site
    from rifl_agent.sync import heartbeat, mail, serving

    _log_to_stderr(per_site=not once)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    sites = [Site(path) for path in folders or [folder]]
    for site in sites:
        serving.require_ready(site)
    if not once:
        for helper in (heartbeat, mail):
            helper.start([site.folder for site in sites])
        serving.serve(sites)
    with Faults() as faults:
        for site in sites:
            with site, faults.noted():
                serving.run_once(site)
        for site in sites:
            mail.try_sending(site.folder)


@app.command()
def console(folder: Folder = Path()) -> None:
    """Serve the pages on which stewards read and decide. Keep `run` going beside it."""
    from rifl_agent.console.app import serve

    _log_to_stderr(per_site=False)
    serve(folder)


app.command()(studies)


app.command()(review.show)
app.command()(review.approve)
app.command()(review.decline)
app.command()(result)
app.add_typer(ledger, name="ledger")
app.add_typer(steward, name="steward")


@app.command()
def exchange(
    out: Annotated[Path, typer.Option(help="The file to carry to the coordinator.")],
    incoming: Annotated[Path | None, typer.Option("--in", help="The file carried from it.")] = None,
    folder: Folder = Path(),
) -> None:
    """Work without a connection: read carried requests and results, write the answers."""
    from rifl.wire.messages import Inbox
    from rifl_agent.storage.site import Site
    from rifl_agent.sync import mail, serving

    _log_to_stderr(per_site=False)
    inbox = (
        Inbox.parse(incoming.read_bytes(), f"{incoming}, as a file from the coordinator,")
        if incoming
        else None
    )
    with Site(folder) as site, Faults() as faults:
        site.require_not_its_own(out)
        with faults.noted():
            serving.act_on(site, inbox)
        parcel = serving.parcel(site)
        write_private(out, parcel.to_bytes())
        say(f"Wrote {len(parcel.documents)} signed document(s) to {out}.")
        mail.try_sending(folder)


@app.command()
def rotate_key(
    folder: Folder = Path(),
    offline: Annotated[bool, typer.Option("--offline", help="Rotate through the next `exchange`.")] = False,
) -> None:
    """Replace this site's key. The old one is kept only to finish open studies."""
    from rifl_agent.release import gate
    from rifl_agent.storage.site import Site
    from rifl_agent.sync import serving
    from rifl_agent.sync.connection import Connection

    with Site(folder) as site:
        old = site.key().public
        gate.change_key(site)
        if offline:
            return say("The change goes out with the next `rifl-agent exchange`.")
        with Connection(site) as connection:
            try:
                serving.send_queued(site, connection)
            except UnreachableError as error:
                raise UnreachableError(
                    f"{error} The change waits for the next `run` or `exchange`."
                ) from None
        if site.identity.key == old:
            raise InputError("The coordinator kept the old key. Ask the operator to re-key this site.")
        return say(f"This site's key is now {site.identity.key}.")


@app.command()
def doctor(folder: Folder = Path(), as_json: AsJson = False) -> None:
    """Check the settings, data, ledger, key and connection, and explain what fails."""
    from rifl_agent.commands.doctor import examine
    from rifl_agent.storage.site import Site

    with Site(folder) as site:
        findings = list(examine(site))
    if as_json:
        print_json(findings)
    else:
        print_table(
            ["Check", "", "Detail"], [(f.check, "ok" if f.ok else "FAILS", f.detail) for f in findings]
        )
    if not all(finding.ok for finding in findings):
        raise typer.Exit(1)


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _log_to_stderr(*, per_site: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable("%(asctime)s %(threadName)s: %(message)s" if per_site else "%(message)s"))
    log = logging.getLogger("rifl_agent")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
