"""Two releases on nearly the same patients describe the few who differ."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rifl_agent.storage.store import ReleasedCohort, Store


@dataclass(frozen=True)
class Neighbour:
    reason: str
    revealing: bool  # otherwise the fit is safe, and only the flow and baseline table are not


def neighbours(new: ReleasedCohort, store: Store, few: int) -> Iterator[Neighbour]:
    """Earlier releases whose patients differ from the new cohort's, but by fewer than `few`."""
    for old in store.cohorts_sized_like(new, within=few):
        earlier = f'the release for "{old.name}" ({old.study[:12]})'
        revealing = (
            old.outcome == new.outcome
            or old.criteria != new.criteria  # the two sizes then count those whom one criterion excludes
            or old.family == new.family == "gaussian"  # such covariances follow from the covariates alone
        )
        if old.basis == new.basis:
            if (differing := _differing(old, new)) and differing < few:
                yield Neighbour(
                    f"Its cohort differs by only {differing} patient(s) from {earlier}.", revealing
                )
        elif old.dataset == new.dataset or old.outcome == new.outcome:
            reason = (
                f"Its cohort ({new.patients} patients) may differ by only a few from {earlier}, which had "
                f"{old.patients}: the data have changed, and no `identifier` matches their patients."
            )
            yield Neighbour(reason, revealing)


def _differing(old: ReleasedCohort, new: ReleasedCohort) -> int:
    """Members may be rows. When one cohort holds the other, their counts of patients may then say fewer."""
    a, b = np.frombuffer(old.members, "<u8"), np.frombuffer(new.members, "<u8")
    members = len(np.setxor1d(a, b, assume_unique=True))
    nested = members == abs(len(a) - len(b))
    return min(members, abs(old.patients - new.patients) or members) if nested else members
