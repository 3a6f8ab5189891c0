"""Patient rows as arrays."""

from dataclasses import dataclass, replace

import numpy as np

from rifl.arrays import Bools, Floats, Ints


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
    competing: Bools | None = None  # rows that a competing event ends; their y is 0, as if censored

    @property
    def patient_codes(self) -> Ints | None:
        """Whose each row is; None if each is its own patient's. R marks start-stop rows by their cluster."""
        return self.cluster if self.patient is None and self.entry is not None else self.patient

    def by_patient(self, values: Floats) -> Floats:
        """Each patient's sum over their rows."""
        codes = self.patient_codes
        return values if codes is None else np.asarray(np.bincount(codes, values), float)

    def take(self, rows: slice | Ints) -> "Sample":
        return replace(
            self, **{name: part[rows].copy() for name, part in vars(self).items() if part is not None}
        )


def upper_of_two(values: Floats) -> Bools | None:
    """The rows with the greater value, unless there are more than two values."""
    if len(set(values[:16].tolist())) > 2:
        return None
    high = values == values.max()
    return np.asarray(high) if (high | (values == values.min())).all() else None
