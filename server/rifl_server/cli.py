"""`rifl-server`: the operator's commands. They open the database, so all but `run` work with it stopped."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rifl.cli import remote_views as views
from rifl.cli.remote_outputs import spare_state
from rifl.cli.terminal import AsJson, Commands, say

if TYPE_CHECKING:
    from rifl_server.store.database import Database

app = Commands("Set up and run a consortium's coordinator.").with_version()

_BACK_UP_NOW = "Back up now: sites will refuse a coordinator that is restored to before this."

Dir = Annotated[Path | None, Option("--dir", help="The coordinator's folder.  [default: coordinator]")]
DatabaseUrl = Annotated[
    str | None, Option("--database", metavar="URL", help="PostgreSQL, in place of SQLite in the folder.")
]


@app.command()
def run(
    folder: Dir = None,
    database: DatabaseUrl = None,
    host: Annotated[str | None, Option(help="Address to listen on.  [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, Option(help="0 takes a free one.  [default: 8443]")] = None,
    url: Annotated[str | None, Option(help="The address that sites use, as https://HOST[:PORT].")] = None,
    certificate: Annotated[Path | None, Option(help="A PEM chain, in place of the own authority.")] = None,
    certificate_key: Annotated[Path | None, Option(help="Its private key.")] = None,
    authority: Annotated[Path | None, Option(help="Its authority, if that is not a public one.")] = None,
    behind_proxy: Annotated[
        bool, Option("--behind-proxy", help="Serve HTTP to a proxy that ends TLS.")
    ] = False,
    log_level: Annotated[str | None, Option(help="debug, info, warning or error.  [default: info]")] = None,
) -> None:
    """Run the coordinator, setting it up the first time. RIFL_SERVER_<OPTION> also sets each option."""
    from rifl_server.serving import serve
    from rifl_server.settings import ServerSettings

    serve(
        ServerSettings.load(
            dir=folder,
            database=database,
            host=host,
            port=port,
            url=url,
            certificate=certificate,
            certificate_key=certificate_key,
            authority=authority,
            behind_proxy=behind_proxy or None,
            log_level=log_level,
        )
    )


@app.command()
def invite(
    site: views.SiteArgument,
    valid_for: views.ValidFor = "7d",
    rekey: views.Rekey = False,
    out: views.InvitationFile = None,
    as_json: AsJson = False,
    folder: Dir = None,
    database: DatabaseUrl = None,
) -> None:
    """Make a single-use invitation for a site."""
    from rifl.wire.api import InvitationRequest
    from rifl_server.service import access, membership

    request = InvitationRequest.parse(
        {"site": site, "valid_for": valid_for, "rekey": rekey}, "The invitation"
    )
    with _open(folder, database, with_keys=False) as db:
        views.invitation(membership.invite(db, access.LOCAL, request), out, as_json)


@app.command()
def sites(as_json: AsJson = False, folder: Dir = None, database: DatabaseUrl = None) -> None:
    """List the sites, and when each was last seen."""
    from rifl_server.service import membership

    with _open(folder, database, with_keys=False) as db:
        views.sites(membership.list_sites(db), as_json)


@app.command()
def revoke(site: views.SiteArgument, folder: Dir = None, database: DatabaseUrl = None) -> None:
    """Refuse a site's key from now on."""
    from rifl.wire.api import SiteName
    from rifl_server.service import access, membership

    with _open(folder, database) as db:
        membership.revoke_site(db, access.LOCAL, SiteName.parse({"site": site}, "The name").site)
    say(f"Revoked {site}.")


@app.command()
def token(
    name: views.Holder,
    out: views.ProfileFile,
    role: views.RoleOption = "analyst",
    valid_for: views.TokenLife = "90d",
    studies: views.OnlyStudies = None,
    answers: views.Answers = False,
    folder: Dir = None,
    database: DatabaseUrl = None,
) -> None:
    """Make a token, and save it as a profile. `rifl token` lists and revokes them."""
    from rifl.wire.api import TokenRequest
    from rifl_server.service import access

    terms = {"valid_for": valid_for, "studies": studies or None, "answers": answers}
    request = TokenRequest.parse({"name": name, "role": role} | terms, "The token")
    with _open(folder, database, with_keys=False) as db:
        views.new_token(lambda: access.create_token(db, access.LOCAL, request), out)


@app.command()
def rotate_key(folder: Dir = None, database: DatabaseUrl = None) -> None:
    """Replace the key that signs tasks and results. Sites and analysts follow by themselves."""
    from rifl_server.service import access, identity

    with _open(folder, database) as db:
        say(f"The coordinator's key is now {identity.rotate_key(db, access.LOCAL.name)}. {_BACK_UP_NOW}")


@app.command()
def rotate_certificate(folder: Dir = None, database: DatabaseUrl = None) -> None:
    """Have every replica issue a new TLS certificate, or read again the one that it was given."""
    from rifl_server.service import access, identity

    with _open(folder, database) as db:
        identity.rotate_certificate(db, access.LOCAL.name)
    say("Running replicas take their new certificate within seconds.")


@app.command()
def rotate_authority(folder: Dir = None, database: DatabaseUrl = None) -> None:
    """Replace the coordinator's own certificate authority. Sites follow by themselves."""
    from rifl_server import setup
    from rifl_server.service import access, identity
    from rifl_server.settings import ServerSettings

    with _open(folder, database) as db:
        identity.rotate_authority(db, access.LOCAL.name)
        if (settings := ServerSettings.load(dir=folder, database=database)).dir.is_dir():
            with db.read() as tx:
                setup.write_files(tx, settings)
    say(f"Sites move to the new authority when they next call. {_BACK_UP_NOW}")


@app.command()
def backup(file: views.OutputFile, folder: Dir = None, database: DatabaseUrl = None) -> None:
    """Save everything, private keys included, in one encrypted file. The coordinator may be running."""
    from rifl_server.store.backup import back_up

    with _open(folder, database) as db:
        back_up(db, file)
    say(f"Saved {file}. It opens only with the coordinator's secret: keep a copy of that elsewhere.")


@app.command()
def restore(
    file: Path,
    secret: Annotated[
        Path,
        Option(metavar="FILE", help="The secret of the back-up, if the folder has none. It is copied there."),
    ] = Path("coordinator/secret.key"),
    folder: Dir = None,
    database: DatabaseUrl = None,
) -> None:
    """Restore a back-up into a new folder or an empty database."""
    from rifl_server import setup
    from rifl_server.settings import ServerSettings

    settings = ServerSettings.load(dir=folder, database=database)
    setup.restore(settings, file, secret)
    say(f"Restored. {settings.operator_profile} holds a new operator's token.")
    say("Open studies now wait for their sites' records. Repeat any revocation made since the back-up.")


@app.command()
def carry_in(
    parcel: Annotated[Path, Argument(help="What `rifl-agent exchange` wrote.")],
    reply: Annotated[
        Path,
        Option(metavar="FILE", callback=spare_state, help="Where to write the site's inbox and receipts."),
    ],
    folder: Dir = None,
    database: DatabaseUrl = None,
) -> None:
    """Take in a site's uploads, carried by hand."""
    from rifl import limits
    from rifl.errors import InputError, RiflError
    from rifl.files import write_private
    from rifl.report.safe import printable
    from rifl.wire.messages import Parcel
    from rifl_server.service import inbox, uploads

    if parcel.stat().st_size > limits.INBOX_BYTES:
        raise InputError(
            f"{parcel} is over {limits.INBOX_BYTES >> 20} MB, so it is no parcel. Check the file."
        )
    carried = Parcel.parse(parcel.read_bytes(), str(parcel))
    with _open(folder, database) as db:
        outcomes = uploads.carry_in(db, carried)
        refused = [(at, outcome) for at, outcome in enumerate(outcomes, 1) if isinstance(outcome, RiflError)]
        for at, refusal in refused:
            typer.echo(printable(f"Document {at} was refused. {refusal}"), err=True)
        write_private(reply, inbox.carry_out(db, carried.site).to_bytes())
    say(f"Accepted {len(outcomes) - len(refused)} of {len(outcomes)}. Carry {reply} back to {carried.site}.")
    raise typer.Exit(1 if refused else 0)


@app.command()
def carry_out(
    site: views.SiteArgument, file: views.OutputFile, folder: Dir = None, database: DatabaseUrl = None
) -> None:
    """Write a site's tasks, receipts and results to a file, to be carried by hand."""
    from rifl.files import write_private
    from rifl.wire.api import SiteName
    from rifl_server.service import inbox

    with _open(folder, database) as db:
        waiting = inbox.carry_out(db, SiteName.parse({"site": site}, "The name").site)
    write_private(file, waiting.to_bytes())
    say(f"Saved {file}. Tasks: {len(waiting.tasks)}. Results: {len(waiting.deliveries)}.")


@contextmanager
def _open(folder: Path | None, database: str | None, *, with_keys: bool = True) -> Iterator["Database"]:
    from rifl_server import setup
    from rifl_server.settings import ServerSettings

    with closing(
        setup.existing(ServerSettings.load(dir=folder, database=database), with_keys=with_keys)
    ) as db:
        yield db
