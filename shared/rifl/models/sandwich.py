"""What the robust variances of all families share."""

import numpy as np

from rifl.arrays import Floats
from rifl.errors import FitError
from rifl.models.newton import Maximum, cholesky
from rifl.models.sample import Sample


def require_units(sample: Sample, best: Maximum) -> int:
    """The number of independent rows or clusters, which a sandwich needs to exceed the number of terms."""
    units = len(sample.y) if sample.cluster is None else np.count_nonzero(np.bincount(sample.cluster))
    if units <= best.rank:
        raise FitError("too_many_terms", "A robust variance needs more rows, or clusters, than terms.")
    return int(units)


def at_least(cov: Floats, floor: Floats, best: Maximum) -> Floats:
    """`cov` plus the positive part of its shortfall, in the model's own metric so that units play no part."""
    excess = best.whiten @ (cov - floor) @ best.whiten.T
    if cholesky(excess) is not None:
        return cov
    shortfall, axes = np.linalg.eigh(-excess)
    added = best.root @ axes * np.sqrt(np.maximum(shortfall, 0))
    return np.asarray(cov + added @ added.T)
