"""What a result says of each site's part in one analysis."""

from typing import Literal

from rifl.disclosure.diagnostics import Steps
from rifl.disclosure.refusals import Omission, Refusal
from rifl.disclosure.summaries import Baseline, Flow
from rifl.results.targets import Record
from rifl.schema import Digest, Name


class SiteReport(Record):
    name: Name
    status: Literal["ok", "declined", "absent"]
    role: Literal["source", "target"] = "source"
    reason: Refusal | None = None
    protected: bool = False
    """Whether it added noise, which its variances allow for. Its counts are then approximate."""
    n: int | None = None
    events: int | None = None
    omitted: dict[str, Omission] = {}
    flow: Flow | None = None
    baseline: tuple[Baseline, ...] = ()
    proportional_hazards_p: float | None = None
    steps: Steps | None = None
    """What it released of its imputations and weights."""
    diagnostics: dict[str, float] = {}
    """Particular to the analysis: overlap for a treatment effect, the weight in maximin."""
    answers: tuple[Digest, ...] = ()
    """The signed answers that were used, by round."""
