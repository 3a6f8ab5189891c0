"""How far from its fitted mean each outcome is, or might have been, in a linear or logistic model."""

import numpy as np

from rifl.arrays import Floats
from rifl.method import GAUSSIAN_REACH


def largest_residuals(y: Floats, means: Floats, *, logistic: bool) -> Floats:
    if logistic:
        return np.asarray(np.maximum(means, 1 - means))
    sizes = np.abs(y - means)
    return np.asarray(np.maximum(sizes, GAUSSIAN_REACH * np.sqrt(sizes @ sizes / len(y))))
