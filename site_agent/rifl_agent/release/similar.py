"""Different questions about the same patients get independent noise, which many answers can average away.

So the site counts them, and past a limit a person must look. Two cohorts count as the same patients unless
their criteria rule that out: no list of patients is kept.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256

from rifl.disclosure.noise import Noise
from rifl.study.analysis import Analysis
from rifl.study.criteria import Criterion
from rifl.tables.codes import loosely
from rifl.tables.request import fold
from rifl_agent.data.cohort import SiteData
from rifl_agent.storage.store import PastRelease

ANY_OUTCOME = 5  # times the limit: any question describes its cohort's covariates again
_AND = "\n"  # between the columns of a composite outcome
_FAULTS = "FAULTS"  # in place of an outcome's column, whose name is in lower case


@dataclass(frozen=True)
class Tally:
    earlier: int
    """The most earlier releases that are similar to one of these."""
    hold: str | None
    counted: tuple[PastRelease, ...]
    """What a person has reviewed who lifts that hold."""


def release_of(analysis: Analysis, site: str, question: str, data: SiteData) -> PastRelease:
    sources = () if site == analysis.target_site else analysis.model.outcome.sources
    outcome = _AND.join(sorted(data.physical[column] for column in sources))
    criteria = [
        c.model_dump(exclude_none=True) | {"column": fold(c.column)} for c in analysis.criteria_at(site)
    ]
    if subgroup := analysis.subgroup:  # only its own levels are known to share no row
        division = json.dumps([data.physical[subgroup.by.column], subgroup.by.definition], sort_keys=True)
        criteria.append({"column": sha256(division.encode()).hexdigest(), "one_of": [str(subgroup.level)]})
    # Where a patient has several rows, criteria that share no row may share every patient.
    return PastRelease(question, outcome, json.dumps(criteria if data.identified is None else []))


def fault_of(analysis: Analysis, secret: Noise) -> PastRelease:
    """A fault tells that the table holds some value, and many could find which. They count together."""
    asked = secret.about("fault", analysis.model_dump_json(include={"model", "include"}))
    return PastRelease(asked.keys[-1].hex(), _FAULTS, "[]")


def tally(releases: Sequence[PastRelease], earlier: Sequence[PastRelease], limit: int) -> Tally:
    """A question that was answered before gets the same answer, and does not count again."""
    known = {release.question for release in earlier}
    fresh = [*{release.question: release for release in releases if release.question not in known}.values()]
    most, hold, counted = 0, None, set[PastRelease]()
    for release in releases:
        outcomes = set(release.outcome.split(_AND))
        near = [other for other in (*earlier, *fresh) if _may_overlap(release.criteria, other.criteria)]
        alike = [other for other in near if {*other.outcome.split(_AND)} & outcomes]
        most = max(most, sum(other.question in known for other in alike))
        if release.question in known:
            continue
        for others, allowed, topic in (
            (near, ANY_OUTCOME * limit, "any outcome"),
            (alike, limit, "faults in the data" if release.outcome == _FAULTS else "one outcome"),
        ):
            if len(unreviewed := [other for other in others if not other.reviewed]) > allowed:
                counted.update(unreviewed)
                hold = (
                    f"It makes {len(unreviewed)} different answers about {topic} and nearly the same "
                    f"patients since a person last looked, and the limit is {allowed}. "
                    "Averaging them wears the noise down."
                )
    return Tally(most, hold, tuple(counted))


@lru_cache(maxsize=10_000)
def _may_overlap(first: str, second: str) -> bool:
    ours, theirs = ([Criterion.model_validate(c) for c in json.loads(text)] for text in (first, second))
    return not any(a.column == b.column and _are_disjoint(a, b) for a in ours for b in theirs)


def _are_disjoint(a: Criterion, b: Criterion) -> bool:
    if a.one_of and b.one_of:
        return set(map(loosely, a.one_of)).isdisjoint(map(loosely, b.one_of))
    return a.bounds[1] < b.bounds[0] or b.bounds[1] < a.bounds[0]
