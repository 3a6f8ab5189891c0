"""The briefing, on a terminal. None of it is sent."""

import json
from collections.abc import Iterable, Mapping

import typer

from rifl.cli.terminal import print_table, say
from rifl.report.exhibits import Block, Exhibit, Facts, Prose, Section
from rifl.report.tables import Table
from rifl_agent.commands import briefing
from rifl_agent.release.gate import Preview
from rifl_agent.storage.site import Request, Site


def show_study(site: Site, request: Request, preview: Preview) -> None:
    say(request.header.name)
    show([*briefing.of_request(site, request), *briefing.of_preview(preview, request, site.config.policy)])
    show([Section("Decisions", [briefing.decisions(site, request.study_hash)])])
    show_json("The study in full:", request.plan.study.model_dump(mode="json", exclude_defaults=True))
    show_json("The message that would leave, signed:", briefing.messages(preview.answer))
    if preview.tally.hold:
        say("The answer is held, for the reason given above.")


def show(blocks: Iterable[Block]) -> None:
    for block in filter(None, blocks):
        match block:
            case Section(heading, parts, fold, aside):
                say(
                    f"\n{heading}{f' ({aside})' if aside else ''}"
                    + ("" if fold else f"\n{'=' * len(heading)}")
                )
                show(parts)
            case Prose(paragraphs):
                say("\n".join(filter(None, paragraphs)))
            case Facts(values):
                print_table(["Request", ""], [(name, value) for name, value in values.items() if value])
            case Exhibit(content=Table() as table):
                print_table(table.headers, table.rows)


def show_json(heading: str, fields: Mapping[str, object]) -> None:
    say(f"\n{heading}")
    for name, value in fields.items():
        say(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    typer.echo()
