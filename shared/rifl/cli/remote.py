"""The `rifl` commands that speak to a coordinator, and `rifl verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rifl.cli import remote_views as views
from rifl.cli.remote_study import ProfileOption, connect, study
from rifl.cli.terminal import AsJson, Commands, print_json, say

if TYPE_CHECKING:
    from rifl.wire.api import AuditEntry, TokenInfo

site = Commands("List, invite and revoke sites.")
token = Commands("Make, list and revoke people's tokens.")
audit = Commands("Read and verify the coordinator's audit log.")

ListedId = Annotated[str, Argument(help="As the list shows it.")]


def register(app: typer.Typer) -> None:
    for name, group in {"study": study, "site": site, "token": token, "audit": audit}.items():
        app.add_typer(group, name=name)
    app.command()(verify)


def verify(
    bundle: Annotated[Path, Argument(help="From `rifl study bundle`.")],
    key: Annotated[
        str | None, Option(help="The coordinator's public key; by default, the profile's.")
    ] = None,
    receipt: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A site's receipt, whose answer must be in it. Repeatable."),
    ] = None,
    profile: ProfileOption = None,
    as_json: AsJson = False,
) -> None:
    """Check a bundle's signatures and recompute its result, offline."""
    from rifl import verification
    from rifl.errors import InputError
    from rifl.wire import api
    from rifl.wire.documents import Envelope
    from rifl.wire.messages import Bundle

    signed = Bundle.parse(bundle.read_bytes(), str(bundle))
    if key is None and profile is None:
        raise InputError(
            "Anyone can sign a bundle, so say whose it must be: give --profile, or the coordinator's key "
            "as --key. The operator has it as `coordinator_key` in a profile."
        )
    key = key or api.Profile.from_file(profile or "").coordinator_key
    receipts = [Envelope.parse(path.read_bytes(), str(path)) for path in receipt or ()]
    result, skipped = verification.check(signed, key=key.strip().lower(), receipts=receipts)
    if as_json:
        hashes = {"study": signed.plan.digest, "result": signed.result.digest}
        print_json(
            {
                "verified": True,
                "answers": len(signed.answers),
                "receipts": len(receipts),
                "not_recomputed": skipped,
            }
            | hashes
        )
    else:
        say(f'Verified "{result.name}": every signature holds, and the answers give this result.')
        if skipped:
            say(f"Not recomputed, since its method version worked them out otherwise: {', '.join(skipped)}.")
        say(f"Answers: {len(signed.answers)}. Receipts matched: {len(receipts)}.")
        say(f"Study  {signed.plan.digest}\nResult {signed.result.digest}")


@site.command("list")
def list_sites(profile: ProfileOption = None, as_json: AsJson = False) -> None:
    """List the sites, and when each was last seen."""
    with connect(profile) as client:
        views.sites(client.sites(), as_json)


@site.command()
def invite(
    name: views.SiteArgument,
    valid_for: views.ValidFor = "7d",
    rekey: views.Rekey = False,
    out: views.InvitationFile = None,
    profile: ProfileOption = None,
    as_json: AsJson = False,
) -> None:
    """Make a single-use invitation for a site."""
    with connect(profile) as client:
        views.invitation(client.invite(name, valid_for=valid_for, rekey=rekey), out, as_json)


@site.command()
def invitations(profile: ProfileOption = None, as_json: AsJson = False) -> None:
    """List the invitations that can still be used."""
    with connect(profile) as client:
        found = client.invitations()
    views.listing(
        found, ("Id", "Site", "Expires"), lambda i: (i.id, i.site, views.when(i.expires_at)), as_json
    )


@site.command()
def withdraw(invitation: ListedId, profile: ProfileOption = None) -> None:
    """Withdraw an unused invitation."""
    with connect(profile) as client:
        client.withdraw_invitation(invitation)
    say("Withdrew the invitation.")


@site.command("revoke")
def revoke_site(name: views.SiteArgument, profile: ProfileOption = None) -> None:
    """Refuse a site's key from now on."""
    with connect(profile) as client:
        client.revoke_site(name)
    say(f"Revoked {name}.")


@token.command("create")
def create_token(
    name: views.Holder,
    out: views.ProfileFile,
    role: views.RoleOption = "analyst",
    valid_for: views.TokenLife = "90d",
    studies: views.OnlyStudies = None,
    answers: views.Answers = False,
    profile: ProfileOption = None,
) -> None:
    """Make a token, and save it as a profile."""
    with connect(profile) as client:
        views.new_token(
            lambda: client.create_token(
                name, role, valid_for=valid_for, studies=studies or None, answers=answers
            ),
            out,
        )


@token.command("list")
def list_tokens(profile: ProfileOption = None, as_json: AsJson = False) -> None:
    """List the tokens."""
    with connect(profile) as client:
        views.listing(
            client.tokens(),
            ("Id", "Name", "Role", "Answers", "Studies", "Created", "Expires", "Revoked"),
            _token,
            as_json,
        )


@token.command("revoke")
def revoke_token(id: ListedId, profile: ProfileOption = None) -> None:
    """Refuse a token from now on, and end its browser sessions."""
    with connect(profile) as client:
        client.revoke_token(id)
    say("Revoked the token.")


@audit.command("list")
def list_entries(
    after: Annotated[int, Option(help="Start after this entry.")] = 0,
    site: Annotated[str | None, Option(help="What this site did, and what was done to it.")] = None,
    person: Annotated[str | None, Option(help="What they did, and what was done to their tokens.")] = None,
    action: Annotated[str | None, Option(help="As in site.revoked, or only its beginning.")] = None,
    since: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="The first day, in UTC.")] = None,
    until: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="The last day.")] = None,
    search: Annotated[str | None, Option(help="Text anywhere in the entry.")] = None,
    profile: ProfileOption = None,
    as_json: AsJson = False,
) -> None:
    """Show the audit log."""
    with connect(profile) as client:
        entries = client.audit(
            after=after, site=site, person=person, action=action, since=since, until=until, search=search
        )
        views.listing(entries, ("No.", "At", "Who", "What", "Of", "Detail"), _entry, as_json)


@audit.command("verify")
def verify_log(
    head: Annotated[str | None, Option(help="A head noted earlier, which the log must still hold.")] = None,
    profile: ProfileOption = None,
    as_json: AsJson = False,
) -> None:
    """Check the audit log's chain of hashes."""
    from rifl.wire.api import verify_audit

    with connect(profile) as client:
        entries, newest = verify_audit(client.audit(), head)
    if as_json:
        print_json({"entries": entries, "head": newest})
    else:
        say(f"The chain of {entries} entries holds. Keep its head elsewhere, to give as --head:\n{newest}")


def _token(token: "TokenInfo") -> tuple[object, ...]:
    rights = (token.role, "yes" if token.answers else "", " ".join(token.studies or ["all"]))
    return (
        token.id,
        token.name,
        *rights,
        *map(views.when, (token.created_at, token.expires_at, token.revoked_at)),
    )


def _entry(entry: "AuditEntry") -> tuple[object, ...]:
    return entry.number, entry.at, entry.actor, entry.action, entry.subject, entry.detail
