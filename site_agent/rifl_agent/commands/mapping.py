"""`rifl-agent map`: proposals for `columns` and `codes`. Nothing leaves the site."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rifl.cli.terminal import AsJson, print_json, print_table, say
from rifl.errors import InputError
from rifl.files import read_text, write_private
from rifl.report.safe import printable
from rifl_agent.commands.options import Folder

if TYPE_CHECKING:
    from rifl.study.expectations import Expectation
    from rifl.study.study import Study
    from rifl_agent.data.mapping import Proposal


def map_columns(
    study: Annotated[
        str, typer.Argument(help="A study file, or the id or hash of a study that has arrived.")
    ],
    folder: Folder = Path(),
    write: Annotated[bool, typer.Option("--write", help="Ask about each, and add it to site.toml.")] = False,
    as_json: AsJson = False,
) -> None:
    """Read this site's table beside a study, and propose its `columns` and `codes`."""
    if write and as_json:
        raise InputError("--write asks questions, so it cannot print only JSON. Give one of the two.")
    asked, site = _study(study, folder)
    proposals = proposals_for(asked, site, folder)
    if as_json:
        return print_json(proposals)
    print_table(["Study", "Here", "Codes", "For you to decide"], map(_row, proposals))
    changes = [proposal for proposal in proposals if proposal.is_new or proposal.codes]
    if not changes:
        return say("There is nothing to propose. `rifl-agent fit` checks the data.")
    if not write:
        say(_with_proposals("", asked.dataset, changes))
        return say(
            "These are guesses from names and values. --write asks about each, and adds it to site.toml."
        )
    accepted = [
        one for one in changes if typer.confirm(printable(f"{one.column}: {' '.join(_row(one)[1:3])}?"))
    ]
    accept(accepted, asked.dataset, folder)
    return say(f"Added {len(accepted)} of {len(changes)} to site.toml. `rifl-agent fit` checks the data.")


def expected_columns(study: "Study", site: str) -> dict[str, "Expectation"]:
    from rifl.study.expectations import expectations

    expected = {
        c: one for analysis in study.analyses[::-1] for c, one in expectations(analysis, site).items()
    }
    return {column: expected[column] for column in study.columns_at(site)}


def proposals_for(study: "Study", site: str, folder: Path) -> list["Proposal"]:
    from rifl_agent.data.mapping import propose
    from rifl_agent.storage.config import Config

    if (source := Config.read(folder).datasets.get(study.dataset)) is None:
        raise InputError(f"site.toml has no [datasets.{study.dataset}]. Add it, with a `path` or a `url`.")
    titles = {column: label.label for column, label in study.labels.items() if label.label}
    return propose(expected_columns(study, site), titles, source, folder)


def accept(proposals: Sequence["Proposal"], dataset: str, folder: Path) -> None:
    path = folder / "site.toml"
    write_private(path, _with_proposals(read_text(path), dataset, proposals).encode())


def _study(reference: str, folder: Path) -> tuple["Study", str]:
    """And this site's name in it, if it has arrived."""
    from rifl.study.study import Study
    from rifl_agent.release.approval import find_request
    from rifl_agent.storage.site import Site

    if Path(reference).exists() or not reference.isalnum():
        return Study.from_file(reference), ""
    with Site(folder) as site:
        return find_request(site, reference, closed_too=True).plan.study, site.identity.site


def _row(proposal: "Proposal") -> tuple[str, str, str, str]:
    undecided = ", ".join(map(repr, proposal.undecided))
    if proposal.local is None:
        return proposal.column, "not found", "", f"It could be {undecided}" if undecided else ""
    codes = ", ".join(f"{code!r} = {meaning or 'missing'}" for code, meaning in proposal.codes.items())
    local = f"{proposal.local} (proposed)" if proposal.is_new else proposal.local
    return proposal.column, local, codes, f"What {undecided} mean" if undecided else ""


def _with_proposals(settings: str, dataset: str, proposals: Sequence["Proposal"]) -> str:
    """Comments and all else stay as they are."""
    import tomlkit

    from rifl.tables.request import fold

    document = tomlkit.parse(settings)
    source = document.setdefault("datasets", tomlkit.table(is_super_table=True)).setdefault(dataset, {})
    for proposal in proposals:
        entries = {"columns": proposal.is_new and proposal.local, "codes": proposal.codes}
        for setting, value in entries.items():
            if not value:
                continue
            if setting not in source:
                source[setting] = tomlkit.inline_table()
            table = source[setting]
            name = next((key for key in table if fold(key) == fold(proposal.column)), proposal.column)
            if isinstance(value, dict):
                merged = tomlkit.inline_table()
                merged.update({**table.get(name, {}), **value})
                table[name] = merged
            else:
                table[name] = value
    return tomlkit.dumps(document)
