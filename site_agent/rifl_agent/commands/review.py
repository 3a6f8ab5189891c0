"""The commands by which a person sees what would leave, and decides."""

from pathlib import Path
from typing import Annotated

import typer

from rifl.cli.terminal import AsJson, print_json, say
from rifl.disclosure.refusals import DATA_FAULTS
from rifl.errors import InputError
from rifl_agent.commands.options import FOLDER, Folder, Reference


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
    from rifl_agent.commands import preview, screens

    faults = []
    for name, drafts in preview.drafts(Study.from_file(study), files or [], folder, site, exact=exact):
        if as_json:
            print_json({"file": name} | preview.released(drafts))
        else:
            say(name)
            screens.show_drafts(drafts, explain_faults=False)
            screens.show_release(preview.released(drafts), exact=exact)
        faults += [draft.detail for draft in drafts if draft.reply.refusal in DATA_FAULTS]
    if faults:
        raise InputError("\n".join(dict.fromkeys(faults)))


def show(study: Reference, folder: Folder = Path()) -> None:
    """Show a request, the check of the data, and the answer that would leave now."""
    from rifl_agent.commands import screens
    from rifl_agent.release import approval, gate
    from rifl_agent.storage.site import Site

    with Site(folder) as site:
        request = approval.find_request(site, study, closed_too=True)
        screens.show_request(request, site.identity.site, site.config.policy)
        screens.show_preview(gate.preview(site, request), request, site.config.policy)


def approve(
    study: Reference,
    folder: Folder = Path(),
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    despite_hold: Annotated[
        bool, typer.Option("--despite-hold", help="With --yes, lift a hold too.")
    ] = False,
) -> None:
    """Show a study as `show` does, and let it run on these data."""
    from rifl_agent.commands import screens
    from rifl_agent.release import approval, gate
    from rifl_agent.storage.site import Site

    with Site(folder) as site:
        request = approval.find_request(site, study)
        seen = gate.preview(site, request)
        screens.show_request(request, site.identity.site, site.config.policy)
        screens.show_preview(seen, request, site.config.policy)
        if all(draft.reply.refusal in {*DATA_FAULTS, "not_permitted"} for draft in seen.drafts):
            raise InputError(f"{seen.drafts[0].detail} Mend that and approve again, or `rifl-agent decline`.")
        if seen.tally.hold and yes and not despite_hold:
            raise InputError("The answer is held, for the reason above. To release it, add --despite-hold.")
        if not yes:
            typer.confirm("Release it in spite of the hold?" if seen.tally.hold else "Approve?", abort=True)
        gate.approve(site, request, seen)
    say("Approved. `rifl-agent run` or `exchange` sends the answer, unless the data change first.")


def decline(study: Reference, folder: Folder = Path()) -> None:
    """Refuse a study. Only the code not_approved leaves."""
    from rifl_agent.release import approval
    from rifl_agent.storage.site import Site

    with Site(folder) as site:
        request = approval.find_request(site, study)
        approval.decide(site, request, approved=False)
    when = "" if request.understood else ", once the agent is upgraded"
    say(f"Declined. `rifl-agent run` or `exchange` sends the refusal{when}.")
