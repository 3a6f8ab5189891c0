"""A result as plain text."""

from io import StringIO

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as Grid

from rifl.report import tables
from rifl.report.safe import printable
from rifl.report.tables import Extra, Table
from rifl.report.wording import attendance, differences, explanations, finding, names
from rifl.results.findings import Findings

WIDTH = 104
_RULED_HEAD = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def summary(findings: Findings, extra: Extra | None = None) -> str:
    description = findings.run.study.description.replace("\t", " ") if findings.run else ""
    blocks: list[str | Table] = [f"{findings.name}\n{names.subtitle(findings)}\n{description}".strip()]
    if len(findings.analyses) == 1:
        blocks += _analysis(findings, extra)
    else:
        blocks.append(tables.analyses(findings))
        for one in findings.each():
            blocks += [f"== {one.name} ==\n{names.subtitle(one)}", *_analysis(one, extra)]
    blocks += ["\n".join(explanations.needed(findings)), attendance.protection(findings)]
    return "\n\n".join(_laid_out(block) for block in blocks if block)


def _analysis(findings: Findings, extra: Extra | None) -> list[str | Table]:
    blocks: list[str | Table] = ["\n".join(finding.opening(findings))]
    blocks += [tables.ladder(findings, first) for first in findings.targets[:1]]
    blocks += [tables.targets(findings, extra), tables.few_sites(findings), tables.failures(findings)]
    if divided := next((target for target in findings.targets if target.groups), None):
        blocks += [differences.about_groups(findings, divided), tables.groups(findings, divided)]
    blocks += [
        tables.departures(findings) or differences.who_stands_apart(findings),
        tables.diagnostics(findings),
        names.words(findings).remark(findings.analyses[0]),
        tables.absences(findings),
        tables.withheld(findings),
        "\n".join(attendance.cautions(findings)),
    ]
    return blocks


def _laid_out(block: str | Table) -> str:
    text = StringIO()
    console = Console(
        file=text,
        width=WIDTH,
        markup=False,
        highlight=False,
        emoji=False,
        color_system=None,
        force_jupyter=False,
    )
    console.print(_grid(block) if isinstance(block, Table) else printable(block))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _grid(table: Table) -> Grid:
    columns = (
        Column(printable(header), justify="right", no_wrap=True)
        if header in table.numeric
        else Column(printable(header), overflow="fold", min_width=8)
        for header in table.headers
    )
    grid = Grid(*columns, box=_RULED_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in table.rows:
        grid.add_row(*map(printable, row))
    return grid
