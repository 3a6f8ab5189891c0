"""What every kind of analysis provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from rifl.disclosure.diagnostics import Steps
from rifl.disclosure.protection import Protection
from rifl.disclosure.summaries import Shared, Summary
from rifl.models.family import Measure
from rifl.models.sample import Sample
from rifl.pipeline.prepared import Prepared
from rifl.results.analyses import AnalysisResult
from rifl.results.sites import SiteReport
from rifl.results.targets import Target
from rifl.schema import Message
from rifl.study.analysis import Analysis
from rifl.study.labels import Naming
from rifl.wire.outbound import Reply

Memory = Mapping[str, Sequence[float]]
Transcript = Sequence[Mapping[str, Reply]]  # for each closed round, the replies to one analysis by site


@dataclass(frozen=True)
class SiteRound:
    """What a site knows when it answers a round, besides its patients."""

    analysis: Analysis
    site: str
    round: int = 1
    seed: int = 0
    protection: Protection = field(default_factory=Protection)
    notes: Mapping[str, Shared] = field(default_factory=dict)  # verified, from the previous round
    memory: Memory = field(default_factory=dict)  # from this site's own previous round


@dataclass(frozen=True)
class Release:
    summary: Summary
    shared: Shared | None = None
    memory: Memory = field(default_factory=dict)  # never leaves the site
    steps: Steps | None = None


@dataclass(frozen=True)
class Conclusion:
    """What a combination hands back. `rifl.conclusion` adds all that is common to analyses."""

    measure: Measure
    targets: tuple[Target, ...]
    diagnostics: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by site
    shape: type[AnalysisResult] = AnalysisResult
    particulars: Mapping[str, object] = field(default_factory=dict)  # the further fields of that shape


@dataclass(frozen=True)
class SiteShares:
    """A figure with one number between 0 and 1 for each site."""

    heading: str
    axis: str
    caption: str
    of: Callable[[SiteReport], float]
    tabulated: bool = False  # whether the sites' diagnostics follow it


@dataclass(frozen=True)
class Words:
    """What reports and the approval screen say of a kind. The defaults suit intervals for a majority."""

    title: str
    at_sites: Callable[[Analysis, Naming], str] = lambda *_: ""
    """For the methods paragraph."""
    seen_by_peers: Callable[[Analysis], str] = lambda _: ""
    interval: str = "guaranteed"
    measure: str = ""
    """In place of "hazard ratio for", before the outcome."""
    whose: str = ""
    """After the outcome."""
    term_of: Callable[[Analysis, str], str] = lambda _, target: target
    """The term that a target stands for."""
    aspect: Callable[[Analysis, Naming | None, str], str] | None = None
    """What a target compares, where a term has several: "risk by 30", or with names "risk of death by 30"."""
    shortfall: str = ""
    """How many sites it takes, if that is not three."""
    assumption: str = ""
    """In place of the majority's."""
    pooling: str = ""
    methods: Callable[[Analysis, AnalysisResult], list[str]] | None = None
    """In place of the majority's sentences."""
    remark: Callable[[AnalysisResult], str] = lambda _: ""
    shares: SiteShares | None = None


@dataclass(frozen=True)
class AnalysisKind:
    answer: Callable[[SiteRound, Prepared], Release]
    """The site step. Raises `FitError` to decline."""
    check: Callable[[Analysis, str, Summary, Shared | None, Transcript], None]
    """Raises `InputError` unless a site's summary and note suit the round after the transcript."""
    combine: Callable[[Analysis, Sequence[str], Transcript, int], Conclusion]
    """From the sorted roster, the transcript and the seed. Rounds that had nobody to ask are empty."""
    messages: Callable[[Analysis], Sequence[type[Message]]]
    """All that its sites send."""


def on_sample(answer: Callable[[SiteRound, Sample], Release]) -> Callable[[SiteRound, Prepared], Release]:
    """For a site step that takes complete rows."""
    return lambda request, prepared: answer(request, prepared.sample)
