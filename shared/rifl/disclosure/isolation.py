"""Terms that are each well supported can still, taken together, single out a few patients.

If 100 patients have diabetes and 99 of them are treated, the two coefficients give the last one's outcome.
"""

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.models.blocks import blocks

SCREENING_ROWS = 2000  # rows that usually show a large design to be safe
ROUNDING = 1e-8


def isolating_terms(x: Floats, support: int) -> Bools:
    """The columns that take part in a combination which is constant but for fewer than `support` rows."""
    n, p = x.shape
    if support < 2 or n < support * (p + 1):  # with fewer rows, any columns at all have such combinations
        return np.zeros(p, dtype=bool)
    if (stride := n // max(SCREENING_ROWS, support * (p + 1))) > 1:
        involved, full_rank = _search(x[::stride], support)
        if full_rank and not involved.any():  # more rows can only add to a combination's support
            return involved
    return _search(x, support)[0]


def _search(x: Floats, support: int) -> tuple[Bools, bool]:
    mean = x.mean(axis=0)
    gram = np.asarray(sum(part.T @ part for part in (x[block] - mean for block in blocks(len(x)))))
    spread = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    values, axes = np.linalg.eigh(gram / np.outer(spread, spread))
    known = values > ROUNDING
    whiten = axes[:, known] / np.sqrt(values[known])
    orthonormal = ((x[block] - mean) @ (whiten / spread[:, None]) for block in blocks(len(x)))

    # Each row of a combination that is equal in size on k rows has a leverage of at least 1/k.
    high = 1 / (support - 1) - ROUNDING
    rows = np.concatenate(
        [part[np.einsum("ij,ij->i", part, part) + 1 / len(x) >= high] for part in orthonormal]
    )
    while len(rows):
        leverage, combinations = np.linalg.eigh(rows @ rows.T + 1 / len(x))
        confined = combinations[:, leverage > 1 - ROUNDING]  # these vanish on every other row
        if (kept := (confined**2).sum(axis=1) >= high).all():
            loadings = np.abs(whiten @ rows.T @ confined).max(axis=1)
            return loadings > 1e-4 * loadings.max(), bool(known.all())
        rows = rows[kept]
    return np.zeros(x.shape[1], dtype=bool), bool(known.all())
