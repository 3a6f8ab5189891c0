"""Two releases on nearly the same patients describe the few who differ."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rifl_agent.store import ReleasedCohort, Store


@dataclass(frozen=True)
class Neighbour:
    reason: str
    fits_compare: bool  # otherwise only the two baseline tables do


def neighbours(new: ReleasedCohort, store: Store, few: int) -> Iterator[Neighbour]:
    """Earlier releases whose patients differ from the new cohort's, but by fewer than `few`."""
    for old in store.cohorts_sized_like(new, within=few):
        earlier = f'the release for "{old.name}" ({old.study[:12]})'
        # A linear model's covariance follows from the covariates alone, whatever the outcome.
        fits_compare = old.outcome == new.outcome or old.family == new.family == "gaussian"
        if old.basis == new.basis:
            if (differing := _differing(old, new)) and differing < few:
                yield Neighbour(
                    f"Its cohort differs by only {differing} patient(s) from {earlier}.", fits_compare
                )
        elif old.dataset == new.dataset or old.outcome == new.outcome:
            reason = (
                f"Its cohort ({new.patients} patients) may differ by only a few from {earlier} ({old.patients}):"
                " the data have changed, and without an identifier column patients cannot be matched."
            )
            yield Neighbour(reason, fits_compare)


def _differing(old: ReleasedCohort, new: ReleasedCohort) -> int:
    """Members may be rows. When one cohort holds the other, their counts of patients may then say fewer."""
    a, b = np.frombuffer(old.members, "<u8"), np.frombuffer(new.members, "<u8")
    members = len(np.setxor1d(a, b, assume_unique=True))
    nested = members == abs(len(a) - len(b))
    return min(members, abs(old.patients - new.patients) or members) if nested else members
