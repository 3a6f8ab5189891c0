"""One replication: what each method gave, beside the truth."""

from collections.abc import Collection
from dataclasses import dataclass
from statistics import NormalDist
from typing import Protocol, Self

import numpy as np

from rifl.results.targets import Status, Target


@dataclass(frozen=True)
class Trial:
    truth: float
    status: Status
    intervals: dict[str, tuple[float, float] | None]  # by method; None where it gave none
    contributors: int
    alpha: float = 0.05
    vmc_estimate: float | None = None  # OBA needs its bias and spread over all replications

    @classmethod
    def of(cls, target: Target, truth: float, agreeing: Collection[str] = ()) -> Self:
        """Read a result. The oracle pools the `agreeing` sites, with the guaranteed interval's weights."""
        alpha, vmc = target.alpha or 0.05, target.comparator("vmc")
        found = {
            "headline": target.headline,
            "guaranteed": target.interval,
            "middle": target.middle,
            "resampled": target.resampled,
            "vmc": vmc,
            "median": target.comparator("median"),
            "pooled": target.comparator("fixed"),
        }
        intervals = {method: (ends.lower, ends.upper) if ends else None for method, ends in found.items()}
        known = [
            (s.weight, s.estimate, s.se) for s in target.sites if s.name in agreeing and s.weight and s.se
        ]
        if known:
            weights, estimates, errors = np.array(known).T
            weights /= weights.sum()
            reach = NormalDist().inv_cdf(1 - alpha / 2) * np.linalg.norm(weights * errors)
            intervals["oracle"] = float(weights @ estimates - reach), float(weights @ estimates + reach)
        contributors = sum(site.status == "contributed" for site in target.sites)
        return cls(truth, target.status, intervals, contributors, alpha, vmc.estimate if vmc else None)


class Design(Protocol):
    """A kind of consortium. It is sent to other processes, so make it a frozen dataclass."""

    @property
    def label(self) -> str:
        """A few words that tell it from the other designs of a run."""

    def trial(self, rng: np.random.Generator) -> Trial:
        """Draw patients and analyse them, with no other source of randomness."""
