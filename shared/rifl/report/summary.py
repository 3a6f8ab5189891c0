"""A result as plain text."""

from collections.abc import Iterable, Iterator
from io import StringIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column
from rich.table import Table as Grid

from rifl.report import descriptions, feasibility, reading, tables
from rifl.report.exhibits import Block, Exhibit, Prose, Section
from rifl.report.paper import Paper
from rifl.report.safe import printable
from rifl.report.tables import Extra, Table
from rifl.report.wording import attendance, differences, explanations, finding, names
from rifl.results.findings import Findings

WIDTH = 104
_PLAIN = ("summaries", "regression", "highdim", "tate", "maximin")  # whose targets are their whole result
_RULED_HEAD = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def summary(findings: Findings, extra: Extra | None = None) -> str:
    description = findings.run.study.description.replace("\t", " ") if findings.run else ""
    heading = f"{findings.name}\n{names.subtitle(findings)}\n{description}".strip()
    return as_text([Prose([heading]), *blocks(findings, extra)])


def blocks(study: Findings, extra: Extra | None = None) -> list[Block]:
    """The report in brief, without figures."""
    if study.analysis == "feasibility":
        return feasibility.blocks(study)
    each = reading.stated(study)
    found: list[Block]
    if len(study.analyses) == 1 and study.analysis in _PLAIN and not reading.is_control(study):
        found = _one_model(study, extra)
    else:
        paper = Paper(study, extra=extra)
        flows = [descriptions.flow_table(d) for one in each if (d := descriptions.Described.of(one))]
        found = [*paper.finding(), *flows[:1], *_tables_and_prose(paper.results())]
        if paper.several:
            found.append(Exhibit("Sites that gave nothing", tables.absences_by_analysis(each)))
        else:
            found += _sites(each[0])
    found += [Prose(explanations.needed(study)), Prose([attendance.protection(study)])]
    return [*filter(None, found)]


def as_text(parts: Iterable[Block]) -> str:
    def pieces(block: Block) -> list[str | Table]:
        if isinstance(block, Prose):
            return ["\n".join(filter(None, block.paragraphs))]
        assert isinstance(block, Exhibit) and isinstance(block.content, Table)
        return [block.title, block.content, block.note]

    return "\n\n".join("\n".join(map(_laid_out, filter(None, pieces(block)))) for block in parts if block)


def _one_model(findings: Findings, extra: Extra | None) -> list[Block]:
    results = [tables.targets(findings, extra), tables.few_sites(findings), tables.failures(findings)]
    ladder = [tables.ladder(findings, first) for first in findings.targets[:1]]
    return [
        Prose(finding.opening(findings)),
        *(Exhibit("", table) for table in (*ladder, *results)),
        *_sites(findings),
        Prose(attendance.cautions(findings)),
    ]


def _sites(findings: Findings) -> list[Block]:
    found: list[Block] = []
    if divided := next((target for target in findings.targets if target.groups), None):
        found += [
            Prose([differences.about_groups(findings, divided)]),
            Exhibit("", tables.groups(findings, divided)),
        ]
    return [
        *found,
        Exhibit("", tables.departures(findings)) or Prose([differences.who_stands_apart(findings)]),
        Exhibit("", tables.diagnostics(findings)),
        Prose([names.words(findings).remark(findings.analyses[0])]),
        Exhibit("", tables.absences(findings)),
        Exhibit("", tables.withheld(findings)),
    ]


def _tables_and_prose(parts: Iterable[Block]) -> Iterator[Block]:
    for block in parts:
        if isinstance(block, Section):
            yield from _tables_and_prose(block.blocks)
        elif isinstance(block, Prose) or (isinstance(block, Exhibit) and isinstance(block.content, Table)):
            yield block


def _laid_out(block: str | Table) -> str:
    text = StringIO()
    console = Console(
        file=text,
        width=max(WIDTH, sum(block.least_widths) + 2 * len(block.headers))
        if isinstance(block, Table)
        else WIDTH,
        markup=False,
        highlight=False,
        emoji=False,
        color_system=None,
        force_jupyter=False,
    )
    console.print(_grid(block) if isinstance(block, Table) else printable(block))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _widths(table: Table) -> list[int]:
    """What room is left goes first to the columns that need least of it, so that fewest wrap."""
    widths = table.least_widths
    whole = [max(map(cell_len, column)) for column in zip(table.headers, *table.rows, strict=True)]
    room = max(WIDTH - sum(widths) - 2 * (len(widths) - 1), 0)
    words = [at for at, header in enumerate(table.headers) if header not in table.numeric]
    numbers = [at for at in range(len(widths)) if at not in words]
    for group in (words, numbers):
        for done, at in enumerate(sorted(group, key=lambda at: whole[at] - widths[at])):
            more = min(whole[at] - widths[at], room // (len(group) - done))
            widths[at], room = widths[at] + more, room - more
    return widths


def _grid(table: Table) -> Grid:
    columns = (
        Column(
            printable(header),
            justify="right" if header in table.numeric else "left",
            overflow="fold",
            width=width,
        )
        for header, width in zip(table.headers, _widths(table), strict=True)
    )
    grid = Grid(*columns, box=_RULED_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in table.rows:
        grid.add_row(*map(printable, row))
    return grid
