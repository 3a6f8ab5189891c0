"""What inference returns: frozen records of plain, finite values on the coefficient scale."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Status = Literal["ok", "no_majority", "too_few_sites"]
Kind = Literal["coefficient", "combination", "squared_norm"]
Method = Literal["fixed", "dersimonian_laird", "reml", "median", "vmc"]


class Record(BaseModel):
    """Unknown fields are ignored, so that an older agent can read a newer result."""

    model_config = ConfigDict(
        extra="ignore", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class Interval(Record):
    lower: float
    upper: float

    def __contains__(self, value: float) -> bool:
        return self.lower <= value <= self.upper


class Resampled(Interval):
    """The interval of Guo, Li, Han and Cai, as published. Its coverage is not guaranteed."""

    rho: float | None = None
    """The factor by which the voting threshold was shrunk."""
    scores: tuple[float | None, ...] = ()
    """Generalizability scores in site order; null for a site that did not contribute."""
    kept: int = 0
    resamples: int = 0
    undecided: int = 0
    """Resamples that were kept because the search for a clique ran out of work."""


class Counts(Record):
    """Who counts towards the majority: roster = contributing + ineligible + missing."""

    roster: int
    contributing: int
    ineligible: int
    """Left out on their margins, which say nothing of their effect: outside the count."""
    missing: int
    """Absent for any other reason: each may be one that agrees."""
    assumed: int | None = None
    """Sites assumed to agree, missing ones included; null for a majority of patients."""
    required: int | None = None
    """Contributors that must then agree."""
    patients: int | None = None
    """For a majority of patients: how many the contributors hold."""
    required_patients: int | None = None
    """For a majority of patients: how many of those the agreeing contributors must hold."""


class CurvePoint(Interval):
    """The interval had the study assumed that `agreeing` eligible sites agree. Later points nest."""

    agreeing: int
    may_differ: int


class Comparator(Interval):
    """What another method gives. None of them guarantees coverage of the majority's effect."""

    method: Method
    estimate: float
    se: float
    tau2: float | None = None
    """The between-site variance of a random-effects model."""


class Heterogeneity(Record):
    """Cochran's Q over all contributors."""

    q: float
    df: int
    p: float
    i2: float
    """Between 0 and 1."""


class Standing(Record):
    """One site's place in the analysis of one target."""

    name: str
    status: Literal["contributed", "ineligible", "missing"] = "contributed"
    estimate: float | None = None
    se: float | None = None
    weight: float | None = None
    """Its share of the weight in the pool of all contributors."""
    score: float | None = None
    plausible: bool | None = None
    """False when the site is proved to belong to no plausible majority."""
    departs_on: tuple[str, ...] = ()
    """Terms on which it differs from the best-fitting majority, the clearest first."""


class Pairs(Record):
    """Pairwise tests among contributors. Statistics run over pairs (0, 1), (0, 2), ..., (1, 2), ..."""

    sites: tuple[str, ...]
    threshold: float
    votes: tuple[str, ...]
    """One row for each site; character k is "1" if it votes for site k, else "0"."""
    clique: tuple[str, ...] = ()
    """The largest set found in which all vote for one another."""
    target_z: tuple[float, ...] = ()
    """The difference on the target over its standard error. Empty in a very large result."""
    model_z: tuple[float, ...] = ()
    """The squared distance between models over its standard error. Also empty with one term."""


class Group(Interval):
    """Sites that agree with one another. They were chosen after the fact, so this only describes."""

    sites: tuple[str, ...]
    estimate: float


class Target(Record):
    name: str
    status: Status
    kind: Kind = "coefficient"
    null: float = 0.0
    """The value that means no effect."""
    alpha: float | None = None
    """This interval's own level: less than the study's when intervals are simultaneous."""
    estimate: float | None = None
    """The pool of the best-fitting majority. It lies in `interval`, which need not be centred on it."""
    pooled_sites: int | None = None
    """How many sites `estimate` pools."""
    interval: Interval | None = None
    """The guaranteed interval."""
    exact: bool = True
    """False when the search ran out of work: `interval` is then valid, but longer than it could be."""
    screened_on: tuple[str, ...] = ()
    """Terms on which a majority had to agree, besides the target itself."""
    resampled: Resampled | None = None
    counts: Counts | None = None
    curve: tuple[CurvePoint, ...] = ()
    """From a bare majority up, ending where the data reject that many agreeing sites."""
    tipping_point: int | None = None
    """The most sites that may differ with no effect still excluded; null if the curve never excludes it."""
    comparators: tuple[Comparator, ...] = ()
    heterogeneity: Heterogeneity | None = None
    sites: tuple[Standing, ...] = ()
    """The whole roster, in site order."""
    pairs: Pairs | None = None
    groups: tuple[Group, ...] = ()
    """With no majority: the groups that do agree, largest first."""
    terms_at_fault: tuple[str, ...] = ()
    """With no majority: the terms on which sites disagree, the clearest first."""

    def comparator(self, method: Method) -> Comparator | None:
        return next((found for found in self.comparators if found.method == method), None)

    def for_site(self, name: str) -> "Target":
        """The consortium's intervals and this site's own standing. A field not listed here stays out."""
        resampled = self.resampled and Resampled(
            lower=self.resampled.lower,
            upper=self.resampled.upper,
            rho=self.resampled.rho,
            kept=self.resampled.kept,
            resamples=self.resampled.resamples,
            undecided=self.resampled.undecided,
        )
        # A pool of one or two would give another site's estimate away.
        too_few = self.pooled_sites is not None and self.pooled_sites < 3
        return Target(
            name=self.name,
            status=self.status,
            kind=self.kind,
            null=self.null,
            alpha=self.alpha,
            estimate=None if too_few else self.estimate,
            interval=self.interval,
            exact=self.exact,
            screened_on=self.screened_on,
            resampled=resampled,
            counts=self.counts,
            curve=self.curve,
            tipping_point=self.tipping_point,
            sites=tuple(standing for standing in self.sites if standing.name == name),
            terms_at_fault=self.terms_at_fault,
        )
