"""The noise on a population's vectors Q b, and what it adds to the covariance of the products b_l'Q b_k."""

import numpy as np

from rifl.arrays import Floats
from rifl.disclosure.noise import Noise
from rifl.disclosure.vectors import product_noise, protect_jointly
from rifl.models.blocks import blocks


def protect_population(
    x: Floats, slopes: Floats, vectors: Floats, covariance: Floats, noise: Noise
) -> tuple[Floats, Floats]:
    """Each vector is a mean of x x'b. Its noise e adds (b_l'e_k + b_k'e_l) / 2 to each product."""
    predictions, (first, second) = x @ slopes.T, np.triu_indices(len(slopes))
    added = product_noise(predictions, x, noise.about("vectors"))
    across = slopes * added.columns @ slopes.T
    pairings = [(first, second), (second, first)]
    covariance = covariance + sum(
        across[np.ix_(a, c)] * added.rows[np.ix_(b, d)] / 4 for a, b in pairings for c, d in pairings
    )
    products = (vectors @ slopes.T)[first, second]
    moves = (
        (predictions[rows, first] * predictions[rows, second] - products).T / len(x)
        for rows in blocks(len(x))
    )
    # The products have their noise already. This hides their covariance, which it overstates.
    _, covariance = protect_jointly(
        products, covariance, moves, noise.about("products"), change=added.leverage
    )
    return vectors + added.errors, covariance
