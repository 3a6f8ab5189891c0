"""What inference returns: frozen records of plain, finite values on the coefficient scale."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from rifl.schema import document_fields

Status = Literal["ok", "no_majority", "too_few_sites"]
Kind = Literal["coefficient", "combination", "squared_norm"]
Method = Literal["fixed", "dersimonian_laird", "reml", "median", "vmc"]
RungName = Literal[
    "no_agreement", "most_sites", "stated", "most_patients", "80%_of_patients", "random_effects", "all_agree"
]
NoInterval = Literal["contradicted", "sizes_unknown", "majority_missing", "too_few_sites", "withheld"]

# For a site's copy. The ladder adds nine numbers, and five other sites have ten that are unknown.
_FEWEST_OTHERS = 5
_MOST_PRECISION = 0.9  # of the other sites', at any one of them
_FEWEST_POOLED = 3


class Record(BaseModel):
    """Unknown fields are ignored, so that an older agent can read a newer result."""

    model_config = ConfigDict(
        extra="ignore", frozen=True, allow_inf_nan=False, json_schema_extra=document_fields, defer_build=True
    )


class Interval(Record):
    lower: float
    upper: float

    def __contains__(self, value: float) -> bool:
        return self.lower <= value <= self.upper


class Middle(Interval):
    """For the median of the eligible sites' true effects. It assumes no agreement."""

    estimate: float | None = None
    """The median of the contributors' estimates. A site's copy lacks it, since it may be another site's."""
    rests_on: int
    """How many contributors decide each end: half the eligible sites, less the missing ones."""
    contributors_only: bool = False
    """Half or more of the eligible sites are missing, so this is for the contributors' median alone."""


class Headline(Interval):
    """The interval that the finding leads with."""

    basis: Literal["guaranteed", "both", "middle"]
    """Which interval it is, and so why.

    guaranteed: the majority stands clear.
    both: the hull of the guaranteed and middle intervals. The sites near the majority disagree; or, with
    under eight contributors, they do not agree closely enough to rule that out.
    middle: there is no guaranteed interval. The target's status says why."""
    estimate: float | None = None
    """The middle's estimate where the basis is "middle"; otherwise the target's."""
    agreement_p: float | None = None
    """Of Cochran's Q over the sites near the majority. "both" needs under 0.01, or 0.25 with three sites."""
    contributors_only: bool = False
    """The finding is about the contributors alone, and not about the missing sites."""


class Rung(Record):
    """What one assumption gives: an interval, or the reason why not. Only the study's own may be quoted."""

    name: RungName
    """The assumption.

    no_agreement: none; this is `Target.middle`.
    most_sites, all_agree: more than half of the eligible sites agree, or all of them.
    most_patients, 80%_of_patients: three or more agreeing sites hold more than that share.
    random_effects: the sites' effects are normal about a mean, and the interval is for that mean.
    stated: the study's majority. It is there only when it is none of the others."""
    assumed: bool = False
    """True of one rung: the study's own assumption. Its interval is `Target.interval`."""
    interval: Interval | None = None
    reason: NoInterval | None = None
    """Why there is no interval.

    contradicted: no such majority is plausible.
    sizes_unknown: an eligible site's number of patients is not known.
    majority_missing: the missing sites could be the whole majority.
    too_few_sites: fewer than three contributed.
    withheld: in a site's copy, where it would say too much about another site."""
    estimate: float | None = None
    """The median, the random-effects mean or the pool of all; null for the other majorities."""
    prediction: Interval | None = None
    """For random effects: where a new site's true effect would lie."""
    agreeing: int | None = None
    """For a majority of sites: how many are assumed to agree, missing ones included."""
    rests_on: int | None = None
    """The fewest contributors that can decide an end of the interval."""
    exact: bool = True
    """As for the target."""


class SmallestMajority(Record):
    """The smallest contributors are a plausible majority, and so make the guaranteed interval long."""

    sites: int
    patient_share: float
    """Of the contributors' patients, between 0 and 1."""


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
    """Terms on which it differs from the best-fitting majority, the clearest first.

    With no majority, each term is judged alone, against the half of the sites that agree best on it."""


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
    middle: Middle | None = None
    """There whenever three or more sites contribute."""
    headline: Headline | None = None
    """There whenever `middle` is. Maximin results and those of method version 1 lead with `interval`."""
    pool: Comparator | None = None
    """With just one or two contributors: their inverse-variance pool, which is not robust."""
    ladder: tuple[Rung, ...] = ()
    """From the weakest assumption to the strongest. Every majority in it agrees on the study's `agree_on`."""
    smallest_majority: SmallestMajority | None = None
    """Set only when the majority is counted in sites, and small ones make `interval` long."""
    exact: bool = True
    """False when the search ran out of work: `interval` is then valid, but longer than it could be."""
    screened_on: tuple[str, ...] = ()
    """Terms on which a majority had to agree, besides the target itself."""
    resampled: Resampled | None = None
    counts: Counts | None = None
    curve: tuple[CurvePoint, ...] = ()
    """From a bare majority up, ending where the data reject that many agreeing sites."""
    tipping_point: int | None = None
    """The most sites that may differ with no effect still excluded by the guaranteed interval.

    Null if the curve never excludes it, and whenever the status is not "ok"."""
    tipping_share: float | None = None
    """The same in patients, in steps of 0.05 up to 0.5: sites that hold less than this share may differ.

    Zero if all must agree. Null also when sizes are unknown, as the ladder then says."""
    comparators: tuple[Comparator, ...] = ()
    heterogeneity: Heterogeneity | None = None
    sites: tuple[Standing, ...] = ()
    """The whole roster, in site order."""
    pairs: Pairs | None = None
    groups: tuple[Group, ...] = ()
    """With no majority: the groups that do agree, largest first."""
    terms_at_fault: tuple[str, ...] = ()
    """With no majority: the terms on which sites disagree, the clearest first."""
    contradicted: Literal["target", "other_terms"] | None = None
    """With no majority: whether none agrees on the target itself, or only on the rest of `agree_on`."""
    target_alone: Interval | None = None
    """Where only other terms are at fault: the guaranteed interval had `agree_on` been "target"."""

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
        too_few = self.pooled_sites is not None and self.pooled_sites < _FEWEST_POOLED
        # So would a median, and ends that each rest on one site may both be that site's own.
        middle = None
        if self.middle and self.middle.rests_on > 1:
            middle = self.middle.model_copy(update={"estimate": None})
        headline = self.headline and self.headline.model_copy(
            update={"estimate": None if too_few else self.estimate, "agreement_p": None}
        )
        hidden = self._others_are_hidden(name)

        def shown(rung: Rung) -> Rung:
            if rung.name == "no_agreement" and middle:
                return rung.model_copy(update={"estimate": None})
            if rung.interval is None or (hidden and (rung.rests_on or 0) >= _FEWEST_POOLED):
                return rung
            if rung.assumed:
                return rung.model_copy(update={"estimate": None})
            return Rung(name=rung.name, agreeing=rung.agreeing, reason="withheld")

        return Target(
            name=self.name,
            status=self.status,
            kind=self.kind,
            null=self.null,
            alpha=self.alpha,
            estimate=None if too_few else self.estimate,
            interval=self.interval,
            middle=middle,
            headline=headline,
            ladder=tuple(map(shown, self.ladder)),
            smallest_majority=self.smallest_majority if hidden else None,
            exact=self.exact,
            screened_on=self.screened_on,
            resampled=resampled,
            counts=self.counts,
            curve=self.curve,
            tipping_point=self.tipping_point,
            tipping_share=self.tipping_share,
            sites=tuple(standing for standing in self.sites if standing.name == name),
            terms_at_fault=self.terms_at_fault,
            contradicted=self.contradicted,
            target_alone=self.target_alone if hidden else None,
        )

    def _others_are_hidden(self, name: str) -> bool:
        """Whether pools stay a blend of several sites once this one has taken its own part out."""
        precisions = [site.se**-2 for site in self.sites if site.se and site.name != name]
        return len(precisions) >= _FEWEST_OTHERS and max(precisions) <= _MOST_PRECISION * sum(precisions)
