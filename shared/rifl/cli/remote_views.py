"""Options and output that `rifl` and `rifl-server` have in common."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from typer import Argument, Option

from rifl.cli.remote_outputs import spare_state
from rifl.cli.terminal import print_json, print_table, say
from rifl.errors import InputError
from rifl.files import private_file, write_private

if TYPE_CHECKING:
    from rifl.wire import api

T = TypeVar("T")

SiteArgument = Annotated[str, Argument(help="The site's name.")]
ValidFor = Annotated[str, Option(help="How long the invitation lasts, as in 48h or 7d.")]
Rekey = Annotated[bool, Option("--rekey", help="Replace the key of an enrolled or revoked site.")]
OutputFile = Annotated[Path, Argument(callback=spare_state)]
InvitationFile = Annotated[
    Path | None, Option(metavar="FILE", callback=spare_state, help="Save it instead of printing it.")
]
Holder = Annotated[str, Argument(help="Whose token it is.")]
ProfileFile = Annotated[Path, Option(metavar="FILE", help="Where to save the profile.")]
RoleOption = Annotated[Literal["reader", "analyst", "operator"], Option()]
TokenLife = Annotated[str, Option(help="How long the token lasts, as in 30d.")]
OnlyStudies = Annotated[
    list[str] | None, Option("--study", metavar="ID", help="Limit it to this study. Repeatable.")
]
Answers = Annotated[bool, Option("--answers", help="Let a reader see hospitals' own answers.")]


def listing(
    items: Iterable[T], headers: Sequence[str], row: Callable[[T], Sequence[object]], as_json: bool
) -> None:
    if as_json:
        print_json(list(items))
    else:
        print_table(headers, map(row, items))


def when(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if moment else ""


def sites(found: Iterable["api.SiteInfo"], as_json: bool) -> None:
    listing(
        found,
        ("Site", "Key", "Enrolled", "Last seen", "Revoked"),
        lambda site: (
            site.name,
            site.key[:16],
            *map(when, (site.enrolled_at, site.last_seen, site.revoked_at)),
        ),
        as_json,
    )


def invitation(new: "api.NewInvitation", out: Path | None, as_json: bool) -> None:
    if out:
        write_private(out, f"{new.text}\n".encode())
    if as_json:
        print_json(new)
    else:
        say(f"Saved {out}. It works once, until {when(new.expires_at)}." if out else new.text)


def new_token(create: Callable[[], "api.NewToken"], out: Path) -> None:
    if out.exists():
        raise InputError(f"{out} exists, and may hold a token. Choose another file.")
    with private_file(out) as file:  # first, so that a wrong path makes no token
        token = create()
        file.write(token.profile.to_bytes())
    say(f"Saved {out}, the profile of {token.name} ({token.role}, token {token.id}). Keep it secret.")
    say(f"It expires at {when(token.expires_at)}.")
