"""Draws of a missing category from a multinomial logistic model (van Buuren, Stat Methods Med Res 16, 2007).

With predictors z, (q,), level k has odds exp(z'b_k) against the first. The coefficients are drawn from the
normal approximation to their posterior. A weak normal prior keeps them finite where a level is predicted
perfectly.
"""

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.models.blocks import blocks
from rifl.models.newton import Derivatives

SLOPE_SD, INTERCEPT_SD = 2.5, 10.0


class MultinomialLikelihood:
    """`z` is (n, q), the constant first, and `levels` holds codes 0, 1, ..., each of which occurs."""

    def __init__(self, z: Floats, levels: Ints) -> None:
        self.z, self.levels, self.others = z, levels, int(levels.max())
        self.precision = (
            np.tile(np.append(INTERCEPT_SD, np.full(z.shape[1] - 1, SLOPE_SD)), self.others) ** -2
        )
        self.start, self.size = np.zeros(len(self.precision)), float(len(z))

    def spread(self, information: Floats) -> Floats:
        return np.sqrt(information.diagonal() / self.size)

    def at(self, coef: Floats) -> Derivatives:
        q, penalty = self.z.shape[1], self.precision * coef
        loglik, score, information = -penalty @ coef / 2, -penalty, np.diag(self.precision)
        for rows in blocks(len(self.z)):
            z, levels = self.z[rows], self.levels[rows]
            chances = probabilities(z, coef)
            loglik += np.log(chances[levels, np.arange(len(z))]).sum()
            score += (((levels == np.arange(1, self.others + 1)[:, None]) - chances[1:]) @ z).ravel()
            for j in range(self.others):
                for k in range(j + 1):
                    part = (z.T * (chances[j + 1] * ((j == k) - chances[k + 1]))) @ z
                    information[j * q : (j + 1) * q, k * q : (k + 1) * q] += part
        return Derivatives(float(loglik), score, np.tril(information) + np.tril(information, -1).T)

    def penalty_gradient(self, coef: Floats, inverse: Floats) -> Floats:
        return np.zeros_like(coef)  # the prior is the only penalty


def probabilities(z: Floats, coef: Floats) -> Floats:
    """(levels, n)."""
    logits = np.vstack([np.zeros(len(z)), coef.reshape(-1, z.shape[1]) @ z.T])
    odds = np.exp(logits - logits.max(axis=0))
    return np.asarray(odds / odds.sum(axis=0))


def draw_levels(z: Floats, coef: Floats, rng: np.random.Generator) -> Ints:
    return np.asarray((probabilities(z, coef).cumsum(axis=0)[:-1] < rng.random(len(z))).sum(axis=0))
