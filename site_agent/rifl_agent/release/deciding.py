"""A person's approval or refusal, from the command line or the console."""

import getpass

from rifl.disclosure.refusals import DATA_FAULTS
from rifl.errors import InputError
from rifl_agent.release import approval
from rifl_agent.release.approval import Decision
from rifl_agent.release.gate import Preview
from rifl_agent.storage.site import Request, Site


def account(name: str | None = None) -> str:
    """Nobody signs in on the command line, so the ledger also has the system's account."""
    return f"{name} (account {getpass.getuser()})" if name else f"account {getpass.getuser()}"


def obstacle(seen: Preview) -> str | None:
    """Why there is nothing to approve."""
    if all(draft.reply.refusal in {*DATA_FAULTS, "not_permitted"} for draft in seen.drafts):
        return seen.drafts[0].detail
    return None


def approve(
    site: Site, request: Request, seen: Preview, by: str, reason: str = "", *, after: int | None = None
) -> None:
    if cause := obstacle(seen):
        raise InputError(f"{cause} Mend that and approve again, or decline.")
    fields = {"approved": True, "by": by, "reason": reason, "data": seen.data, "despite": seen.tally.hold}
    approval.decide(site, request, Decision.parse(fields, "The decision"), after=after)


def decline(site: Site, request: Request, by: str, reason: str = "", *, after: int | None = None) -> None:
    decision = Decision.parse({"approved": False, "by": by, "reason": reason}, "The decision")
    approval.decide(site, request, decision, after=after)
