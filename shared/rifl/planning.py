"""Choosing the assumption beforehand, from the sites' sizes as a person types them."""

import re
from typing import Any

from pydantic import Field, field_validator

from rifl import limits
from rifl.inference.planning import POWER, Forecast, PlannedMeasure, forecast
from rifl.report.feasibility import ASSUMPTIONS, smallest_effect
from rifl.results.targets import RungName
from rifl.schema import Message
from rifl.study.assumptions import Alpha
from rifl.text import level

_STATED: dict[RungName, str] = {  # as a study file states it
    "no_agreement": "in every result",
    "most_sites": "majority = {}",
    "most_patients": "majority = { patients = 0.5 }",
    "80%_of_patients": "majority = { patients = 0.8 }",
    "random_effects": "in every result",
    "all_agree": "majority = { share = 1.0 }",
}


class Sizes(Message):
    """All that a forecast needs. It holds no estimate, so choosing by it keeps the guarantee."""

    sizes: tuple[int, ...] = Field(max_length=limits.SITES)
    event_rate: float | None = None
    sd: float | None = None
    exposed: float = 0.5
    measure: PlannedMeasure | None = None
    alpha: Alpha = 0.05

    def forecast(self) -> Forecast:
        scale = self.model_dump(include={"event_rate", "sd", "measure", "alpha"})
        return forecast(self.sizes, exposed_share=self.exposed, **scale)

    @field_validator("sizes", mode="before")
    @classmethod
    def _as_typed(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        sizes = re.findall(r"[^\s,;]+", given)
        if wrong := [size for size in sizes if not re.fullmatch(r"[1-9][0-9]{0,11}", size)]:
            raise ValueError(f"{wrong[0][:20]!r} is not a number of patients; write them as in 1200, 900, 80")
        if "," in given and re.search(r"[\s;]", given.strip()) and re.search(r"\d,\d{3}(?!\d)", given):
            raise ValueError("a comma may part sizes or thousands here; write them as in 1200, 900, 80")
        return sizes


def table(found: Forecast) -> tuple[list[str], list[list[str]]]:
    """Headers and rows."""
    is_ratio = (found.measure or "").endswith("ratio")

    unit = f"log {found.measure}" if is_ratio else found.measure or "pooled SEs"
    headers = [
        "Assumption",
        "Times pooling's length",
        f"Length ({unit})",
        f"Smallest effect shown ({found.measure or unit})",
        "In a study",
    ]
    rows = [
        [
            ASSUMPTIONS[r.name],
            f"{r.times_pooling:.1f}",
            f"{r.length:.2g}",
            smallest_effect(r.detectable_effect, is_ratio=is_ratio),
            _STATED[r.name],
        ]
        for r in found.rungs
    ]
    return headers, rows


def explanation(found: Forecast) -> str:
    return (
        f"{found.sites:,} sites with {found.patients:,} patients: the expected {level(found.alpha)} interval "
        f"if they in fact agree, and the smallest effect that it would show {POWER:.0%} of the time.\n"
        "Choose the strongest assumption that you would defend without seeing the data: if it is false, the "
        "interval may be wrong.\nAdjusters, protection and sites that decline all lengthen a real interval."
    )
