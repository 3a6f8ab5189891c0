"""What every kind of analysis provides: a schedule, a site step and a coordinator step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Literal, Protocol, cast

from pydantic import Field

from rifl.models.sample import Sample
from rifl.results.findings import Conclusion
from rifl.schema import Message
from rifl.study.study import Study
from rifl.wire.outbound import Answer, Shared, Summary

Role = Literal["sources", "target"]
Memory = Mapping[str, Sequence[float]]
Transcript = Sequence[Mapping[str, Answer]]  # for each closed round, the answers by site


class Minimums(Message):
    """The site owns these; nothing in a study can lower them."""

    patients: int = Field(default=20, ge=1)
    events: int = Field(default=5, ge=1)
    """For a binary outcome, non-events too."""
    patients_per_term: float = Field(default=10, ge=0)
    term_support: int = Field(default=5, ge=1)
    """A term, or a count, that rests on fewer patients is withheld."""
    cell: int = Field(default=3, ge=1)
    """With only categorical covariates, no cell of outcome by level may hold fewer, unless it is empty."""


@dataclass(frozen=True)
class Step:
    """What a site knows when it answers a round, besides its patients."""

    study: Study
    site: str
    round: int = 1
    seed: int = 0
    minimums: Minimums = field(default_factory=Minimums)
    notes: Mapping[str, Shared] = field(default_factory=dict)  # verified, from the previous round
    memory: Memory = field(default_factory=dict)  # from this site's own previous round


@dataclass(frozen=True)
class Release:
    summary: Summary
    shared: Shared | None = None
    memory: Memory = field(default_factory=dict)  # never leaves the site


class Analysis(Protocol):
    """A module of this package. It imports its numerical code only when a step runs."""

    def schedule(self, study: Study) -> Sequence[Role]:
        """Whom each round asks."""

    def seen_by_peers(self, study: Study) -> str:
        """What other sites receive from a site, in plain words; empty if nothing."""

    def answer(self, step: Step, sample: Sample) -> Release:
        """The site step. Raises `FitError` to decline."""

    def check(self, study: Study, answer: Answer, shared: Shared | None, earlier: Transcript) -> None:
        """Raise `InputError` unless the summary and note suit this study and round."""

    def conclude(self, study: Study, roster: Sequence[str], transcript: Transcript, seed: int) -> Conclusion:
        """The coordinator step. `roster` is sorted. Rounds that had nobody to ask are empty."""


def analysis_of(study: Study) -> Analysis:
    return cast(Analysis, import_module(f"rifl.analyses.{study.analysis.kind}"))
