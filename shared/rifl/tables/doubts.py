"""What makes a table implausible. Each doubt stops the fit until the table's owner mends or accepts it."""

import json
from typing import Literal

Doubt = Literal[
    "far_values",
    "two_scales",
    "follow_up",
    "spellings",
    "repeated_rows",
    "few_patients",
    "summary_rows",
    "line_breaks",
]


def how_to_accept(doubt: Doubt, column: str | None = None) -> str:
    """The sentence that ends a doubt's message."""
    which = "true" if column is None else json.dumps([column], ensure_ascii=False)
    return f"If the table is right, set `accept.{doubt} = {which}`."
