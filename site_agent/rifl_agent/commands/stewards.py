"""`rifl-agent steward`: who may sign in to the console."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rifl.cli.terminal import AsJson, Commands, print_json, print_table, say
from rifl.errors import InputError
from rifl_agent.commands.options import Folder

if TYPE_CHECKING:
    from rifl_agent.storage.site import Site

steward = Commands("Who may sign in to the console.")


@steward.command()
def add(
    name: Annotated[str, typer.Argument(help="As the ledger will record their decisions.")],
    email: Annotated[str | None, typer.Option(help="Where to tell them that a study waits.")] = None,
    folder: Folder = Path(),
    as_json: AsJson = False,
) -> None:
    """Add a steward and print their first password. For an existing one, make a new password."""
    from rifl.schema import Message, Name
    from rifl_agent.storage.site import Site
    from rifl_agent.storage.stewards import Email, Steward, hashed, new_password

    class Given(Message):
        name: Name
        email: Email | None

    given, password = Given.parse({"name": name, "email": email}, "The steward"), new_password()
    with Site(folder) as site, site.store.transaction():
        known = site.store.stewards.named(given.name)
        address = given.email or (known.email if known else None)
        site.store.stewards.keep(Steward(given.name, address, hashed(password)))
        _record(site, "new password" if known else "added", given.name)
    if as_json:
        return print_json({"name": given.name, "password": password})
    return say(f"{given.name} can sign in with this password, and change it there:\n{password}")


@steward.command("list")
def list_stewards(folder: Folder = Path(), as_json: AsJson = False) -> None:
    """List them."""
    from rifl_agent.storage.site import Site

    with Site(folder) as site:
        found = site.store.stewards.all()
    if as_json:
        print_json([{"name": one.name, "email": one.email} for one in found])
    else:
        print_table(["Steward", "E-mail"], [(one.name, one.email) for one in found])


@steward.command()
def remove(name: str, folder: Folder = Path()) -> None:
    """Remove a steward, and end their sessions. Their decisions stand."""
    from rifl_agent.storage.site import Site

    with Site(folder) as site, site.store.transaction():
        if (known := site.store.stewards.named(name)) is None:
            raise InputError(f'There is no steward "{name}". `rifl-agent steward list` names them.')
        site.store.stewards.remove(name)
        _record(site, "removed", known.name)
    say(f"Removed {known.name}.")


def _record(site: "Site", change: str, name: str) -> None:
    from rifl_agent.release.deciding import account

    body = {"steward": name, "change": change, "by": account()}
    site.ledger.append("decided", "steward", json.dumps(body, ensure_ascii=False).encode())
