"""The commands by which a person sees what would leave, and decides."""

from pathlib import Path
from typing import Annotated

import typer

from rifl.cli.terminal import AsJson, print_json, say
from rifl.disclosure.refusals import DATA_FAULTS
from rifl.errors import InputError
from rifl_agent.commands.options import FOLDER, Folder, Reference

By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides, for the ledger.")]
Reason = Annotated[str, typer.Option(help="Why, for the ledger. It does not leave the site.")]


def fit(
    study: Annotated[Path, typer.Argument(help="A study file.")],
    files: Annotated[list[Path] | None, typer.Argument(help="By default, the data set in site.toml.")] = None,
    folder: Annotated[Path | None, FOLDER] = None,
    site: Annotated[str, typer.Option(help="This site's name, if it is the study's target site.")] = "",
    exact: Annotated[bool, typer.Option("--exact", help="Show every term and count without noise.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check data against a study, and show what would leave. Sends nothing."""
    from rifl.study.study import Study
    from rifl_agent.commands import briefing, preview, screens

    faults = []
    for name, drafts in preview.drafts(Study.from_file(study), files or [], folder, site, exact=exact):
        if as_json:
            print_json({"file": name} | preview.released(drafts))
        else:
            say(name)
            screens.show(briefing.of_drafts(drafts, explain_faults=False))
            heading = "Without protection, for this screen only:" if exact else "What would leave:"
            screens.show_json(heading, preview.released(drafts))
        faults += [draft.detail for draft in drafts if draft.reply.refusal in DATA_FAULTS]
    if faults:
        raise InputError("\n".join(dict.fromkeys(faults)))


def show(study: Reference, folder: Folder = Path()) -> None:
    """Show a request in plain words, the check of the data, and the answer that would leave now."""
    from rifl_agent.commands import screens
    from rifl_agent.release import approval, gate
    from rifl_agent.storage.site import Site

    with Site(folder) as site:
        request = approval.find_request(site, study, closed_too=True)
        screens.show_study(site, request, gate.preview(site, request))


def approve(
    study: Reference,
    folder: Folder = Path(),
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    despite_hold: Annotated[
        bool, typer.Option("--despite-hold", help="With --yes, lift a hold too.")
    ] = False,
    by: By = None,
    reason: Reason = "",
) -> None:
    """Show a study as `show` does, and let it run on these data."""
    from rifl_agent.commands import screens
    from rifl_agent.release import approval, deciding, gate
    from rifl_agent.storage.site import Site

    with Site(folder) as site:
        request = approval.find_request(site, study)
        seen = gate.preview(site, request)
        screens.show_study(site, request, seen)
        if cause := deciding.obstacle(seen):
            raise InputError(f"{cause} Mend that and approve again, or `rifl-agent decline`.")
        if seen.tally.hold and yes and not despite_hold:
            raise InputError("The answer is held, for the reason above. To release it, add --despite-hold.")
        if not yes:
            typer.confirm("Release it in spite of the hold?" if seen.tally.hold else "Approve?", abort=True)
        deciding.approve(site, request, seen, deciding.account(by), reason)
    say("Approved. `rifl-agent run` or `exchange` sends the answer, unless the data change first.")


def decline(study: Reference, folder: Folder = Path(), by: By = None, reason: Reason = "") -> None:
    """Refuse a study. Only the code not_approved leaves."""
    from rifl_agent.release import approval, deciding
    from rifl_agent.storage.site import Site

    with Site(folder) as site:
        request = approval.find_request(site, study)
        deciding.decline(site, request, deciding.account(by), reason)
    when = "" if request.understood else ", once the agent is upgraded"
    say(f"Declined. `rifl-agent run` or `exchange` sends the refusal{when}.")
