"""Two releases on nearly the same patients describe the few who differ."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rifl_agent.store import ReleasedCohort, Store


@dataclass(frozen=True)
class Neighbour:
    same_outcome: bool
    reason: str


def neighbours(new: ReleasedCohort, store: Store, min_difference: int) -> Iterator[Neighbour]:
    """Earlier releases whose patients differ from the new cohort's, but by too few."""
    for old in store.cohorts_sized(new.size, within=min_difference):
        earlier = f'the release for "{old.name}" ({old.study[:12]})'
        if old.basis == new.basis:
            a, b = np.frombuffer(old.members, "<u8"), np.frombuffer(new.members, "<u8")
            differing = len(np.setxor1d(a, b, assume_unique=True))
            if 0 < differing < min_difference:
                reason = f"Its cohort differs by only {differing} patient(s) from {earlier}."
                yield Neighbour(old.outcome == new.outcome, reason)
        elif old.dataset == new.dataset or old.outcome == new.outcome:
            reason = (
                f"Its cohort ({new.size} patients) may differ by only a few from {earlier} ({old.size}):"
                " the data have changed, and without an identifier column patients cannot be matched."
            )
            yield Neighbour(old.outcome == new.outcome, reason)
