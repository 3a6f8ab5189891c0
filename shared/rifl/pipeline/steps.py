"""The steps between the eligible rows and the fit. Each changes the rows if the model asks it to."""

from collections.abc import Callable

from rifl.pipeline.rows import Rows
from rifl.study.model import Model

Step = Callable[[Rows, Model], None]


def complete_cases(rows: Rows, model: Model) -> None:
    """Drop the rows whose gaps no earlier step has filled."""
    for gap in rows.gaps:
        if gap.column not in rows.may_lack:
            rows.drop(gap.rows, gap.cause)
    rows.gaps = [gap for gap in rows.gaps if gap.column in rows.may_lack]


STEPS: tuple[Step, ...] = (complete_cases,)
