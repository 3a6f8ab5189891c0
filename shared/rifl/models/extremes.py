"""How far from its fitted mean each outcome is, or might have been, in a linear or logistic model."""

import numpy as np

from rifl.arrays import Floats
from rifl.models.families.gaussian import PLAUSIBLE_SDS


def largest_residuals(y: Floats, means: Floats, *, logistic: bool) -> Floats:
    if logistic:
        return np.asarray(np.maximum(means, 1 - means))
    sizes = np.abs(y - means)
    return np.asarray(np.maximum(sizes, PLAUSIBLE_SDS * np.sqrt(sizes @ sizes / len(y))))
