"""What a person at the site should see before anything is sent. None of it leaves the site."""

from dataclasses import dataclass, field

HEADINGS = ("Check", "Item", "Rows")


@dataclass(frozen=True)
class Implausible:
    rows: int
    range: tuple[float, float]
    lowest: float
    highest: float
    first_line: int

    def __str__(self) -> str:
        found = f"{self.lowest:g}" + (f" to {self.highest:g}" if self.highest > self.lowest else "")
        return f"outside {self.range[0]:g} to {self.range[1]:g}: {found}"


@dataclass
class Checks:
    read: int
    dropped: dict[str, int] = field(default_factory=dict)  # each row under its first cause
    included: dict[str, dict[str, int]] = field(default_factory=dict)  # by `one_of` value, in all rows
    excluded: dict[str, dict[str, int]] = field(default_factory=dict)  # the commonest other values
    levels: dict[str, dict[str, int]] = field(default_factory=dict)  # among the rows kept
    implausible: dict[str, Implausible] = field(default_factory=dict)  # by column

    @property
    def kept(self) -> int:
        return self.read - sum(self.dropped.values())

    def rows(self) -> list[tuple[str, str, str]]:
        """A table to print under HEADINGS."""
        rows = [("Read", "", self.read)]
        rows += [("Dropped", cause, count) for cause, count in self.dropped.items()]
        rows += [("Kept", "", self.kept)]
        rows += [
            ("Implausible", f"{column} {values} (first on line {values.first_line})", values.rows)
            for column, values in self.implausible.items()
        ]
        rows += [
            (check, f"{name}={level}", count)
            for check, tallies in (
                ("Criterion", self.included),
                ("Excluded", self.excluded),
                ("Level", self.levels),
            )
            for name, counts in tallies.items()
            for level, count in counts.items()
        ]
        return [(check, item, f"{count:,}") for check, item, count in rows]
