"""The times at which risks are given."""

from typing import NamedTuple


class Grid(NamedTuple):
    """An arm's estimates are its risk at each time and then, with a horizon, its mean time lost by then.

    The default suits a binary outcome.
    """

    times: tuple[float, ...] = (0.0,)  # rising
    horizon: float | None = None  # one of the times

    @property
    def ends(self) -> tuple[float, ...]:
        """For each estimate, the last time that it counts."""
        return self.times if self.horizon is None else (*self.times, self.horizon)

    @property
    def size(self) -> int:
        return len(self.ends)

    @property
    def at_horizon(self) -> int:
        """The index of the risk that is compared between arms."""
        return 0 if self.horizon is None else self.times.index(self.horizon)
