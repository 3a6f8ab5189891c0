"""How far one patient can move a fit.

With V the inverse information and U a patient's score, their influence on estimates L b is L V U (Hampel,
JASA 69, 1974). Where L b has covariance CC', its size in standard errors is |C^-1 L V U|.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.errors import FitError
from rifl.models.groups import Groups
from rifl.models.newton import cholesky
from rifl.models.null import LARGE_SAMPLE, NEGLIGIBLE, NullModel
from rifl.models.sample import Sample


class RowMoves(NamedTuple):
    """What some rows do to k estimates."""

    actual: Floats  # (k, rows)
    possible: Floats  # (k, rows): what a change of each one's outcome could do
    information: Floats  # (rows,): each one's share of the information, over the squared length of `possible`


RowInfluence = Callable[[slice | Ints], RowMoves]


class Influence(NamedTuple):
    """The most that any one patient can move some estimates."""

    estimates: float  # in standard errors
    covariance: float  # as a share of the variance, in the direction where that is greatest
    largest_square: Floats | None = None  # the u of a sandwich's largest term uu', in standard errors
    sparsity: float = 0  # about one over the events in the sparsest group that the estimates compare

    @classmethod
    def of(cls, by_patient: Floats, cov: Floats) -> "Influence":
        """From each patient's influence on k estimates, (patients, k), in the estimates' own units.

        `cov` is taken to be a sandwich, which holds the square of each influence.
        """
        size = float(lengths(standardised(by_patient.T, cov)).max())
        return cls(size, size**2)


class ScoreTest(NamedTuple):
    statistic: float  # the squared length of a score that is standard normal under the null
    df: int
    influence: float  # the most that one patient can move that score

    @property
    def p(self) -> float:
        from scipy.special import chdtrc

        return float(chdtrc(self.df, self.statistic))


class Diagnostics(ABC):
    """A fitted model's rows, kept for later questions. A family supplies the abstract parts."""

    def __init__(self, sample: Sample, order: slice | Ints, *, robust: bool) -> None:
        """`order` takes the sample's rows to the model's."""
        self.sample, self.order, self.robust = sample, order, robust

    @abstractmethod
    def row_influence(self, loadings: Floats) -> RowInfluence:
        """On the estimates `loadings @ coef`."""

    @property
    @abstractmethod
    def null_model(self) -> NullModel: ...

    def weight_derivatives(self, loadings: Floats) -> Floats:
        """Of the estimates, in each row's log weight: (k, rows), in the model's order of rows."""
        return self.row_influence(loadings)(slice(None)).actual

    def row_bounds(self, loadings: Floats) -> Floats | None:
        """For each row, a cheap upper bound on both lengths, with which a large sample skips most rows."""
        return None

    def dispersion_influence(self, loadings: Floats) -> float:
        """How far one patient can move these estimates' covariance through an estimated dispersion."""
        return 0.0

    def hazards_test(self, columns: Sequence[int]) -> ScoreTest | None:
        return None

    @cached_property
    def patients(self) -> Groups:
        return self._groups(self.sample.patient_codes)

    @cached_property
    def clusters(self) -> Groups:
        return self._groups(self.sample.cluster)

    @cached_property
    def most_weighted_events(self) -> float:
        """The most that one patient adds, or with one event would add, to the weighted sum of outcomes."""
        y, weights = self.sample.y, self.sample.weights
        if weights is None:
            return max(float(self.sample.by_patient(y).max()), 1.0)
        return float(max(self.sample.by_patient(y * weights).max(), weights.max()))

    def influence(self, loadings: Floats) -> Influence:
        """On estimates that the loadings, (k, p), make uncorrelated and of unit variance."""
        large = self.patients.rows >= LARGE_SAMPLE
        found = self.greatest(self.row_influence(loadings), self.row_bounds(loadings) if large else None)
        return found._replace(covariance=max(found.covariance, self.dispersion_influence(loadings)))

    def greatest(self, influence: RowInfluence, bounds: Floats | None = None) -> Influence:
        """Over patients, the greater of their rows' joint influence and what changed outcomes could do.

        A patient might have as many events as anyone here has, on their most influential rows. A sandwich
        holds the square of each cluster's influence U, which a patient's u moves by up to 2|U||u| + |u|^2.
        A model's own covariance moves by the patient's leverage.
        """
        codes = self.clusters.codes
        shared = self.robust and codes is not None and self.clusters.count < self.patients.count
        cluster_sizes, largest = self._cluster_sizes(influence) if shared else (None, None)
        size = NEGLIGIBLE**0.5 if self.patients.rows >= LARGE_SAMPLE else 0.0
        change = size**2
        for batch in self.patients.batches(None if shared else bounds, size):
            actual, possible, information = influence(batch.rows)
            changed = lengths(possible)
            changes = batch.sum(information * changed**2)
            if batch.starts is not None:
                changed = np.minimum(batch.sum(changed), self._most_events * batch.max(changed))
            joint = batch.sum(actual)
            sizes = np.maximum(lengths(joint), changed)
            if self.robust and not shared:
                largest = _longest(joint, largest)
            if self.robust:
                others = 0.0 if cluster_sizes is None else batch.max(cluster_sizes[batch.rows])
                changes = sizes * (sizes + 2 * others)
            size, change = np.maximum((size, change), (sizes.max(), changes.max()))
        return Influence(float(size), float(change), largest)

    def _cluster_sizes(self, influence: RowInfluence) -> tuple[Floats, Floats | None]:
        """For each row, the length of its cluster's influence; and the longest of those influences."""
        sizes, largest = np.empty(self.clusters.rows), None
        for batch in self.clusters.batches():
            actual = influence(batch.rows).actual
            members = 1 if batch.starts is None else np.diff(batch.starts, append=actual.shape[1])
            joint = batch.sum(actual)
            sizes[batch.rows], largest = np.repeat(lengths(joint), members), _longest(joint, largest)
        return sizes, largest

    @cached_property
    def _most_events(self) -> float:
        return float(self.sample.by_patient((self.sample.y != 0).astype(float)).max())

    def _groups(self, codes: Ints | None) -> Groups:
        return Groups(None if codes is None else codes[self.order], len(self.sample.y))


def root_of(cov: Floats) -> Floats:
    """Cholesky's root, whose rows follow any positive rescaling of the estimates."""
    root = cholesky(cov)
    if root is None:
        raise FitError("collinear", "Some of these estimates are combinations of the others. Use fewer.")
    return root


def standardised(columns: Floats, cov: Floats) -> Floats:
    """C^-1 times the columns, where cov = CC'."""
    root = root_of(cov)
    scale = root.diagonal()[:, None]  # lest units decide the pivots
    return np.asarray(np.linalg.solve(root / scale, columns / scale), float)


def lengths(columns: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ji,ji->i", columns, columns)))


def _longest(columns: Floats, so_far: Floats | None) -> Floats:
    longest = columns[:, lengths(columns).argmax()]
    return longest if so_far is None or longest @ longest > so_far @ so_far else so_far
