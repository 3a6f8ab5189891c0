"""Who votes for whom: the voting matrix, and beside it the graph while that can be read."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, groupby
from typing import TypeVar

from rifl.report.drawing import Drawing
from rifl.report.figures.layout import column_width, legend, round_numbers, shortened
from rifl.report.marks import BLUE, GREY, INK, WHITE, WIDTH, Dot, Lines, Point, Text, box
from rifl.report.reading import estimated
from rifl.report.wording.names import title
from rifl.results.findings import Findings
from rifl.results.targets import Target

MOST_IN_GRAPH = 30
MOST_NAMED = 60
_AGREE, _DISAGREE = "#5ba3cf", "#fbe6c8"
_TOP = 24.0

T = TypeVar("T")


def votes(findings: Findings, target: Target) -> Drawing | None:
    """Sites are numbered from the lowest estimate, as they are listed in the forest plot."""
    if target.pairs is None or not target.pairs.sites:
        return None
    position = {name: index for index, name in enumerate(target.pairs.sites)}
    names = [site.name for site in estimated(target) if site.name in position]
    order = [position[name] for name in names]
    matrix = [[target.pairs.votes[row][column] == "1" for column in order] for row in order]
    in_clique = [name in target.pairs.clique for name in names]
    size, with_graph = len(names), len(names) <= MOST_IN_GRAPH
    margin = column_width(names, 170 if with_graph else 130, 11) if size <= MOST_NAMED else 0
    left = margin + 38
    cell = min(WIDTH - (290 if with_graph else 0) - left - 16, 600, 100 + 20 * size) / size
    side = cell * size
    height = _TOP + max(side, 250 if with_graph else 0) + 34

    drawing = Drawing(f"Votes between sites for {title(findings, target)}", height)
    agreeing = [
        [(left + cell * start, _TOP + cell * (row + 0.5)), (left + cell * end, _TOP + cell * (row + 0.5))]
        for row, cells in enumerate(matrix)
        for agrees, start, end in runs(cells)
        if agrees
    ]
    drawing.add(box(left, _TOP, left + side, _TOP + side, _DISAGREE), Lines(agreeing, _AGREE, cell + 0.1))
    numbers = [round(number) for number in round_numbers(0.5, size + 0.4, min(size - 0.1, side / 14))]
    if size <= MOST_NAMED:
        drawing.add(grid(left, _TOP, cell, cell, size, size))
        for row, name in enumerate(names):
            y, font = _TOP + cell * (row + 0.5), min(11, round(cell))
            drawing.add(Text(8, y, shortened(name, margin, font), size=font, tooltip=name))
            drawing.add(Text(left - 5, y, str(row + 1), "end", GREY, font))
    else:
        numbers = [round(number) for number in round_numbers(0.5, size, side / 30)]
        drawing.add(*(Text(left - 5, _TOP + cell * (n - 0.5), str(n), "end", GREY, 10) for n in numbers))
    drawing.add(*(Text(left + cell * (n - 0.5), _TOP - 9, str(n), "middle", GREY, 10) for n in numbers))
    drawing.add(*legend(8, height - 14, [(_AGREE, "vote for each other"), (_DISAGREE, "differ")]))
    if with_graph:
        _graph(drawing, matrix, in_clique, (WIDTH - 145, (height - 20) / 2))
    return drawing


def runs(cells: Sequence[T]) -> Iterator[tuple[T, int, int]]:
    """Each stretch of equal cells, with its start and end: one stroke draws it."""
    start = 0
    for value, stretch in groupby(cells):
        end = start + len(list(stretch))
        yield value, start, end
        start = end


def grid(left: float, top: float, width: float, height: float, columns: int, rows: int) -> Lines:
    down = [[(left + width * i, top), (left + width * i, top + height * rows)] for i in range(1, columns)]
    across = [[(left, top + height * i), (left + width * columns, top + height * i)] for i in range(1, rows)]
    return Lines(down + across, WHITE)


def _graph(drawing: Drawing, matrix: list[list[bool]], in_clique: list[bool], centre: Point) -> None:
    size = len(matrix)
    angles = [2 * math.pi * index / size for index in range(size)]
    nodes = [(centre[0] + 116 * math.sin(angle), centre[1] - 116 * math.cos(angle)) for angle in angles]
    edges = [(a, b) for a, b in combinations(range(size), 2) if matrix[a][b]]
    for inside, color in ((False, "#b9c1ca"), (True, _AGREE)):
        paths = [[nodes[a], nodes[b]] for a, b in edges if (in_clique[a] and in_clique[b]) == inside]
        drawing.add(Lines(paths, color, min(1.5, 12 / size)))
    for index, ((x, y), member) in enumerate(zip(nodes, in_clique, strict=True)):
        drawing.add(Dot(x, y, 9.5, BLUE if member else GREY, hollow=not member))
        drawing.add(Text(x, y, str(index + 1), "middle", WHITE if member else INK, 10))
    drawing.add(Dot(centre[0] - 62, drawing.height - 14, 4.5, BLUE))
    drawing.add(Text(centre[0] - 51, drawing.height - 14, "in the largest clique", color=GREY, size=11))
