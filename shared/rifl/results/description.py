"""A consortium's patient flow, Table 1 and outcome, by arm."""

from typing import Self

from rifl.results.targets import Record


class ColumnTotals(Record):
    """One column in one arm, over the sites that reported it."""

    sites: int
    n: int
    """Patients with a value."""
    missing: int
    counts: tuple[int, ...] = ()
    """By level. They add up to `n`."""
    mean: float | None = None
    sd: float | None = None
    limited: bool = False
    """Whether a site pulled in a few extreme values that would have dominated its column."""

    @property
    def shares(self) -> list[float]:
        return [count / max(self.n, 1) for count in self.counts]


class DescribedColumn(Record):
    name: str
    levels: tuple[str, ...] = ()
    arms: tuple[ColumnTotals | None, ...]
    overall: ColumnTotals | None
    standardised_differences: tuple[float | None, ...] = ()
    """Of each later arm from the first. For more than two levels it has no sign."""

    def rests_on(self, sites: int) -> bool:
        return all(cell.sites >= sites for cell in (*self.arms, self.overall) if cell)


class Rate(Record):
    """Over the sites that reported both events and follow-up. Time is in the data's own unit."""

    events: int
    person_time: float
    rate: float


class DescribedPatients(Record):
    sites: int
    arms: tuple[str, ...]
    """Their levels, the reference first; one empty name if the study has no `arm`."""
    n: tuple[int, ...]
    excluded: tuple[int, ...] = ()
    """Under the first of the study's criteria that they fail; any further count is for no time at risk."""
    unassigned: int = 0
    """Not excluded, but lacking a value for a criterion or for the arm."""
    columns: tuple[DescribedColumn, ...] = ()
    outcome: DescribedColumn | None = None
    rates: tuple[Rate | None, ...] = ()
    """By arm, and lastly overall."""
    protected_sites: int = 0

    def resting_on(self, sites: int) -> Self | None:
        """Without what fewer sites than these reported."""
        if self.sites < sites:
            return None
        update: dict[str, object] = {"columns": tuple(c for c in self.columns if c.rests_on(sites))}
        if self.outcome and not self.outcome.rests_on(sites):
            update |= {"outcome": None, "rates": ()}
        return self.model_copy(update=update)
