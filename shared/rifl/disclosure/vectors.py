"""The noise of `estimates`, for numbers that are not a regression's coefficients.

Each function finds a basis in which the numbers vary alike, and in it the length d of the greatest move that
one patient can make. Each coordinate then gets normal noise of variance NOISE_MARGIN d^2.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rifl.arrays import Floats
from rifl.disclosure.estimates import protect
from rifl.disclosure.isolation import ROUNDING
from rifl.disclosure.noise import COUNT_SD, Noise
from rifl.method import NOISE_MARGIN
from rifl.models.blocks import blocks
from rifl.models.influence import Influence, lengths

# Of each variance, added to the noise's shape. Otherwise nearly equal numbers would have nearly equal noise,
# and a peer could aim their difference at one patient.
RIDGE = 0.01


def protect_jointly(
    values: Floats,
    cov: Floats,
    moves: Iterable[Floats],
    noise: Noise,
    *,
    change: float = 0,
    sandwich: bool = False,
) -> tuple[Floats, Floats]:
    """`protect`, for k numbers whose covariance may be singular. `moves` are blocks, (k, patients).

    `change` is the share by which a patient can move `cov`, where that exceeds their move squared.
    `sandwich` says that `cov` is the sum of the moves' squares.
    """
    if noise.exact or not cov.any():
        return values, cov
    root, whiten = _basis(cov)
    whitened = (whiten @ block for block in moves)
    longest = max((block[:, lengths(block).argmax()] for block in whitened), key=lambda move: move @ move)
    size, k = float(np.linalg.norm(longest)), len(whiten)
    influence = Influence(size, max(size**2, change), longest if sandwich else None)
    errors, total = protect(np.zeros(k), np.eye(k), influence, noise)
    return values + root @ errors, cov + root @ (total - np.eye(k)) @ root.T


class ProductNoise(NamedTuple):
    """E[l, j] and E[k, j] have covariance `rows[l, k] * columns[j]`, and columns are independent."""

    errors: Floats  # E
    rows: Floats
    columns: Floats
    leverage: float  # the most that one patient moves `rows`, as a share


def product_noise(left: Floats, right: Floats, noise: Noise) -> ProductNoise:
    """For the mean over patients of a b', where `left` is (patients, a) and `right` is (patients, b)."""
    n = len(left)
    root, whiten = _basis(left.T @ left / n)
    columns = np.einsum("ij,ij->j", right, right) / n
    precisions = np.divide(1, columns, out=np.zeros_like(columns), where=columns > 0)
    sizes = lengths(whiten @ left.T)
    size = (sizes * np.sqrt(np.einsum("ij,ij,j->i", right, right, precisions))).max() / n
    errors = root @ _spherical(size, noise, len(whiten), len(columns)) * np.sqrt(columns)
    return ProductNoise(errors, NOISE_MARGIN * size**2 * root @ root.T, columns, float(sizes.max() ** 2 / n))


def coefficient_noise(x: Floats, information: Floats, residuals: Floats, noise: Noise) -> Floats:
    """For a model's constant and slopes, (p + 1,), where no covariance is stated: a later round corrects it.

    With z the centred x, patient i moves the fit by (Z'WZ)^-1 z_i r_i. W is the `information`, (patients,),
    and r the largest of each patient's possible `residuals`.
    """
    total = information.sum()
    centre = information @ x / total
    gram = np.asarray(sum(((z := x[rows] - centre).T * information[rows]) @ z for rows in blocks(len(x))))
    spread = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    values, axes = np.linalg.eigh(gram / np.outer(spread, spread))
    known = values > ROUNDING  # no patient moves a fit along the other axes
    root = axes[:, known] / np.sqrt(values[known]) / spread[:, None]
    size = max(
        (np.hypot(lengths(root.T @ (x[rows] - centre).T), total**-0.5) * residuals[rows]).max()
        for rows in blocks(len(x))
    )
    errors = _spherical(size, noise, 1 + root.shape[1])
    slopes = root @ errors[1:]
    return np.concatenate([[errors[0] / np.sqrt(total) - centre @ slopes], slopes])


def mean_noise(values: Floats, noise: Noise) -> float:
    """For the mean of one value for each patient."""
    return float(_spherical(np.abs(values - values.mean()).max() / len(values), noise))


def sum_factor(terms: Floats, noise: Noise) -> float:
    """For what is proportional to a sum of non-negative terms: a lognormal factor of mean one.

    Where the terms are equal, it is as large as a count's noise.
    """
    if noise.exact:
        return 1.0
    size = COUNT_SD * terms.max() / terms.sum()
    return float(np.exp(size * noise.normals() - size**2 / 2))


def _spherical(size: float, noise: Noise, *shape: int) -> Floats:
    return np.asarray(np.sqrt(NOISE_MARGIN) * size * noise.about("spherical", shape).normals(*shape))


def _basis(cov: Floats) -> tuple[Floats, Floats]:
    """A root of `cov` with its ridge, (k, r), and its inverse. The other k - r numbers are constants."""
    varies = cov.diagonal() > 0
    spread = np.sqrt(cov.diagonal()[varies])
    factor = np.linalg.cholesky(
        cov[np.ix_(varies, varies)] / np.outer(spread, spread) + RIDGE * np.eye(len(spread))
    )
    root, whiten = np.zeros((len(cov), len(spread))), np.zeros((len(spread), len(cov)))
    root[varies], whiten[:, varies] = spread[:, None] * factor, np.linalg.inv(factor) / spread
    return root, whiten
