"""The consortium's absolute risks, as a result carries them."""

from typing import Self

from rifl.results.targets import Interval, Record


class PooledEstimate(Interval):
    """It takes every site that gave it at its word, and so is not robust."""

    estimate: float
    sites: int
    shows_a_site: bool = False
    """Whether one site could take out its own part, and be left with little but another's."""


class RiskAtTime(Record):
    time: float | None
    """None for a binary outcome."""
    at_risk: int
    risk: PooledEstimate | None = None
    """None once no site's follow-up reaches this far."""


class Curve(Record):
    arm: str | None
    patients: int
    points: tuple[RiskAtTime, ...]
    restricted_mean: PooledEstimate | None = None
    """Up to the horizon: survival or, where events compete, the time lost to this one."""

    def for_sites(self) -> Self:
        def kept(pooled: PooledEstimate | None) -> PooledEstimate | None:
            return pooled if pooled and not pooled.shows_a_site else None

        points = tuple(point for point in self.points if kept(point.risk))
        return self.model_copy(update={"points": points, "restricted_mean": kept(self.restricted_mean)})
