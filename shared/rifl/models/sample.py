"""Patient rows as arrays."""

from dataclasses import dataclass, replace

from rifl.arrays import Floats, Ints


@dataclass(frozen=True)
class Sample:
    """Complete, finite rows. `x` is (n, p), in either memory order, with no intercept; the rest are (n,)."""

    x: Floats
    y: Floats  # 0/1 for binary and Cox outcomes; zeros at a target site, which has no outcome
    time: Floats | None = None
    entry: Floats | None = None  # a row is at risk on (entry, time]
    offset: Floats | None = None
    weights: Floats | None = None  # positive case weights
    strata: Ints | None = None  # this and the next two hold codes 0, 1, ...
    cluster: Ints | None = None
    patient: Ints | None = None  # set when one patient may have several rows

    def take(self, rows: slice | Ints) -> "Sample":
        return replace(
            self, **{name: part[rows].copy() for name, part in vars(self).items() if part is not None}
        )
