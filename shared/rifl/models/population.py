"""What maximin needs to know of a population whose covariate covariance Q stays private.

For centred x, (n, p), Q b is the mean of x x'b, and b_l'Q b_k the mean of (x'b_l)(x'b_k), whose sampling
covariance is that of those products over n (Guo, arXiv:2011.07568).
"""

import numpy as np

from rifl.arrays import Floats
from rifl.models.blocks import blocks


def describe_population(x: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """For L models b: the vectors Q b, (L, p), and the sampling covariance of b_l'Q b_k over pairs l <= k."""
    n, centred = len(x), x - x.mean(axis=0)
    loadings = np.zeros(slopes.shape)
    first, second = np.triu_indices(len(slopes))
    moments = np.zeros((len(first), len(first)))
    for rows in blocks(n):
        predictions = slopes @ centred[rows].T
        loadings += predictions @ centred[rows] / n
        products = predictions[first] * predictions[second]
        moments += products @ products.T / n
    means = (slopes @ loadings.T)[first, second]
    return loadings, (moments - np.outer(means, means)) / n
