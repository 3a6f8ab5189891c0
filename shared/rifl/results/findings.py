"""The two documents in which a study ends: the analyst's findings, and each site's copy."""

from dataclasses import dataclass
from typing import Literal, Self

from rifl.results.maximin import MaximinModel
from rifl.results.targets import Target
from rifl.schema import Digest, Message, Name, StudyId
from rifl.study.options import AnalysisKind
from rifl.study.study import Majority, Study
from rifl.wire.documents import Document
from rifl.wire.outbound import Baseline, Flow, Omission, Refusal

METHOD_VERSION = 1  # rises when the same answers and seed would give other numbers

Measure = Literal["odds ratio", "hazard ratio", "rate ratio", "risk ratio", "difference", "estimate"]

# These follow from a site's margins alone, so they say nothing of its effect, and the site is outside
# the count. Any other absent site may be one that agrees.
INELIGIBLE: frozenset[Refusal | Omission] = frozenset(
    {
        "too_few_patients",
        "too_few_events",
        "too_many_terms",
        "constant_covariate",
        "rare_terms",
        "no_overlap",
        "level_absent",
        "reference_absent",
    }
)

# These a site can mend, and only its own screen says how.
DATA_FAULTS: frozenset[Refusal] = frozenset({"bad_data", "invalid_time", "unknown_dataset", "internal_error"})

REASONS: dict[Refusal | Omission, str] = {
    "too_few_patients": "too few patients",
    "too_few_events": "too few events or non-events",
    "too_many_terms": "too few patients for this many terms",
    "constant_covariate": "a covariate takes one value",
    "rare_terms": "every term rests on too few patients",
    "no_overlap": "its patients do not overlap the target population",
    "collinear": "covariates duplicate one another",
    "separation": "no finite estimate",
    "small_cell": "the fit would reveal a small cell",
    "not_converged": "the fit did not converge",
    "invalid_time": "a follow-up time is invalid",
    "bad_data": "its data do not match the study",
    "data_changed": "its data changed between rounds",
    "unknown_dataset": "it does not have this data set",
    "not_permitted": "its policy does not permit the study",
    "not_approved": "a person there declined",
    "invalid_request": "the round's request did not suit the study",
    "internal_error": "its agent failed",
    "level_absent": "the level is absent",
    "reference_absent": "the reference level is absent",
}


class SiteReport(Message):
    name: Name
    status: Literal["ok", "declined", "absent"]
    role: Literal["source", "target"] = "source"
    reason: Refusal | None = None
    n: int | None = None
    events: int | None = None
    omitted: dict[str, Omission] = {}
    flow: Flow | None = None
    baseline: tuple[Baseline, ...] = ()
    proportional_hazards_p: float | None = None
    diagnostics: dict[str, float] = {}
    """Particular to the analysis: overlap for a treatment effect, the weight in maximin."""
    answers: tuple[Digest, ...] = ()
    """The signed answers that were used, by round."""


@dataclass(frozen=True)
class Conclusion:
    """What an analysis hands back. `rounds.conclude` adds all that is common to analyses."""

    measure: Measure
    targets: tuple[Target, ...]
    diagnostics: dict[str, dict[str, float]] | None = None  # by site
    maximin: MaximinModel | None = None


class Run(Message):
    """The study behind a result."""

    id: StudyId
    hash: Digest
    study: Study
    label: Name | None = None
    """Set on a re-analysis, whose assumptions are the result's own and not the study's."""


class Findings(Document):
    """The analyst's result. Numbers are on the coefficient scale."""

    KIND = "result"

    name: Name
    analysis: AnalysisKind | Literal["summaries"]
    method_version: int = METHOD_VERSION
    measure: Measure = "estimate"
    alpha: float
    majority: Majority
    agree_on: Literal["model", "target"] | tuple[str, ...]
    simultaneous: bool = False
    seed: int
    targets: tuple[Target, ...]
    sites: tuple[SiteReport, ...]
    maximin: MaximinModel | None = None
    run: Run | None = None
    only_site: Name | None = None
    """Set when all other sites have been left out."""

    def for_site(self, site: str) -> Self:
        own = tuple(report for report in self.sites if report.name == site)
        targets = tuple(target.for_site(site) for target in self.targets)
        if self.maximin:  # the model, and so each estimate, may be one hospital's own
            targets = tuple(target.model_copy(update={"estimate": None}) for target in targets)
        return self.model_copy(update={"sites": own, "targets": targets, "maximin": None, "only_site": site})


class SiteCopy(Document):
    """A site's result. Its own entry in `findings.sites` proves which of its answers were used."""

    KIND = "site-copy"

    study: Digest
    site: Name
    result: Digest
    """Of the analyst's result."""
    findings: Findings
