"""Balance before and after weighting (a Love plot), and the overlap of the arms' preference scores."""

from collections.abc import Sequence

from rifl.report.drawing import Drawing
from rifl.report.figures.layout import Axis, column_width, label, legend, row_height
from rifl.report.marks import BLUE, GREY, ORANGE, PALE_GREY, RULE, WIDTH, Dot, Text, box, line
from rifl.results.steps import TermBalance


def love_plot(terms: Sequence[tuple[str, TermBalance]], limit: float) -> Drawing | None:
    if not terms:
        return None
    names = column_width(name for name, _ in terms)
    step = row_height([name for name, _ in terms], names, 20)
    reach = 1.1 * max(1.5 * limit, *(max(abs(term.before), abs(term.after)) for _, term in terms))
    axis, top = Axis(-reach, reach, names + 22, WIDTH - 20), 28
    bottom = top + step * len(terms) + 4
    drawing = Drawing("Standardised differences before and after weighting", bottom + 45)
    drawing.add(box(axis(-limit), top, axis(limit), bottom, PALE_GREY))
    axis.draw_across(drawing, top, bottom, "Standardised difference, treated less untreated")
    drawing.add(line(axis(0), top, axis(0), bottom, GREY))
    for index, (name, term) in enumerate(terms):
        y, before, after = top + step * (index + 0.5), axis(term.before), axis(term.after)
        drawing.add(*label(8, y, name, names), line(before, y, after, y, RULE, 2))
        drawing.add(Dot(before, y, 4, ORANGE, hollow=True), Dot(after, y, 4, BLUE))
    x = axis.start
    drawing.add(
        Dot(x + 5, 12, 4, ORANGE, hollow=True), Text(x + 14, 12, "Before weighting", color=GREY, size=11)
    )
    drawing.add(Dot(x + 130, 12, 4, BLUE), Text(x + 139, 12, "After", color=GREY, size=11))
    drawing.add(*legend(x + 190, 12, [(PALE_GREY, f"Within {limit:g}")]))
    return drawing


def overlap(shares: Sequence[Sequence[float]], arms: Sequence[str]) -> Drawing | None:
    """The treated stand above the line, and the untreated hang below it."""
    if not shares:
        return None
    top, middle, bottom = 10, 120, 230
    across, tallest = Axis(0, 1, 20, WIDTH - 20), max(max(arm) for arm in shares) or 1
    drawing = Drawing("Preference scores by arm", bottom + 45)
    drawing.add(box(across(0.3), top, across(0.7), bottom, PALE_GREY))
    across.draw_across(drawing, top, bottom, "Preference score")
    for arm, name, colour, sign in zip(shares, arms, (ORANGE, BLUE), (1, -1), strict=True):
        for at, share in enumerate(arm):
            left, right = across(at / len(arm)) + 1, across((at + 1) / len(arm)) - 1
            end = middle + sign * 70 * share / tallest
            drawing.add(box(left, middle, right, end, colour))
            drawing.add(Text((left + right) / 2, end + sign * 9, f"{share:.0%}", "middle", GREY, 11))
        drawing.add(*label(across.start + 6, middle + sign * 100, name, 700, bold=True))
    drawing.add(line(across.start, middle, across.end, middle, GREY))
    return drawing
