"""From an estimate in each completed sample to one, with the variance and the influence of both steps."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from rifl.arrays import Floats, Ints
from rifl.disclosure.diagnostics import Steps, protect_missing_information
from rifl.disclosure.noise import COUNT_SD
from rifl.disclosure.protection import Protection
from rifl.method import SHARED_SHORTFALL
from rifl.models.glm_diagnostics import MOST_LEVERAGE
from rifl.models.influence import Influence, lengths, standardised
from rifl.models.propensity import PropensityScores
from rifl.models.rubin import Pooled, pool
from rifl.pipeline.completion import Completed
from rifl.pipeline.diagnosis import Diagnosis
from rifl.pipeline.prepared import Prepared


class Estimate(NamedTuple):
    """k numbers from one sample, with its weights taken as known and its values as observed."""

    values: Floats
    cov: Floats
    moves: Callable[[], Floats]
    """(n, k): each row's influence. A weighted estimate's `cov` holds their squares."""


class Pool:
    """Holds a few numbers for each imputation, and nothing that grows with both those and the rows."""

    def __init__(self, prepared: Prepared, first: Completed, protection: Protection) -> None:
        model = prepared.model
        self.model, self.protection, self.has_steps = model, protection, bool(model.steps)
        self._diagnosis = Diagnosis(prepared, first, protection) if model.steps else None
        self._patients = first.sample.patient_codes
        self._units = first.sample.patient if first.sample.cluster is None else first.sample.cluster
        self.calibrated = model.variance in (None, "robust")  # and not as the textbooks have it
        self._moves = np.zeros((1, 1))
        self._leverage = np.zeros(1)  # each donor's copies' share of a variance, summed so far
        self._shortfalls: list[float] = []
        self._values: list[Floats] = []
        self._given: list[Floats] = []
        self._covariances: list[Floats] = []
        self._between = 1.0
        self._weight_share = self._variance_share = 0.0  # the most that one patient makes of a shortfall

    def add(self, completed: Completed, estimate: Estimate) -> None:
        sample, cov = completed.sample, estimate.cov
        if self._diagnosis:
            self._diagnosis.add(completed)
        moves = estimate.moves() if self.has_steps else self._moves
        if completed.weighted:
            cov, moves = self._with_estimated_weights(completed.weighted.scores, cov, moves)
        self._moves = self._moves + moves
        for recipients, donors in completed.donations.values():
            given = moves[recipients]
            np.add.at(self._moves, donors, given)
            shares = (given**2 / np.maximum(cov.diagonal(), 1e-300)).max(axis=1)
            self._leverage = self._leverage + np.bincount(donors, shares, len(moves))
        if completed.donations:
            # A patient's rows are imputed apart, though at worst they lack one and the same value.
            rows = sample.by_patient(np.ones(len(moves)))
            allowance = completed.allowance if self.model.allows_for_imputing else 1
            self._between = allowance * float(rows @ rows) / len(moves)
        self._values.append(estimate.values)
        self._given.append(estimate.cov)
        self._covariances.append(cov)

    def _with_estimated_weights(
        self, scores: PropensityScores, cov: Floats, moves: Floats
    ) -> tuple[Floats, Floats]:
        total = moves + scores.through_weights(moves)
        if self.calibrated:  # as if the propensity model too were fitted without the row
            total /= 1 - scores.leverage[:, None]
        known, estimated = (summed_by(each, self._units) for each in (moves, total))
        raised = self._for_poor_overlap(scores, cov, moves) if self.calibrated and not scores.bounded else 1
        return raised * (cov - known.T @ known + estimated.T @ estimated), total

    def _for_poor_overlap(self, scores: PropensityScores, cov: Floats, moves: Floats) -> float:
        """What a sample lacks is also a bias that sites share, so it counts several times."""
        sizes = lengths((moves / np.sqrt(np.maximum(cov.diagonal(), 1e-300))).T)
        blind, own = scores.shortfall(), scores.shortfall(sizes)
        self._shortfalls.append(blind.ratio)
        shares = summed_by(np.column_stack([blind.shares, own.shares]), self._patients)
        ratio = max(blind.ratio, own.ratio, 1)
        raised = 1 + SHARED_SHORTFALL * (ratio - 1)
        self._weight_share = max(self._weight_share, shares[:, 0].max())
        self._variance_share = max(
            self._variance_share, min(SHARED_SHORTFALL * ratio / raised * shares.max(), 1)
        )
        return raised

    @property
    def rubin(self) -> Pooled:
        """By Rubin's rules alone."""
        return pool(self._values, self._covariances)

    @property
    def estimate(self) -> tuple[Floats, Floats]:
        values, within, between = self.rubin
        return values, within + self._between * between

    @property
    def shortfall(self) -> float:
        """By which a pooling weight is divided, so that it too goes by expected weights; with its noise."""
        if not self._shortfalls:
            return 1.0
        error = COUNT_SD * self._weight_share * self.protection.own_noise.about("shortfall").normals()
        return max(float(np.mean(self._shortfalls) * np.exp(error)), 1.0)

    @property
    def moves(self) -> Floats:
        """(n, k): each row's influence, with that of the rows to which it gave a value.

        Many copies of one value draw the fit to themselves, and so hide their own residuals.
        """
        m = len(self._values)
        return np.asarray(self._moves / (m * (1 - np.minimum(self._leverage / m, MOST_LEVERAGE)))[:, None])

    def diagnostics(self, targets: Mapping[str, Floats]) -> Steps | None:
        """As they may leave. Each released target is a combination, (k,), of the estimates.

        Raises `DiagnosticsError` if the weights fail the study's limits.
        """
        steps = self._diagnosis.released() if self._diagnosis else None
        if steps is None or not (self.model.imputation and targets):
            return steps
        loadings = np.array([*targets.values()])
        pooled = self.rubin.combined(loadings)
        largest, total = (
            np.square(summed_by(self.moves @ loadings.T, self._patients)).max(axis=0),
            pooled.cov.diagonal(),
        )
        moves = np.divide(largest, total, out=np.ones(len(total)), where=total > 0)
        shares = protect_missing_information(pooled.missing_information, moves, self.protection.own_noise)
        return steps.model_copy(
            update={"missing_information": dict(sorted(zip(targets, shares.tolist(), strict=True)))}
        )

    def influence(self, each: list[Influence]) -> Influence:
        """On `estimate`, from that on each estimate as it was added."""
        if not self.has_steps:
            return each[0]
        pooled, cov = self.rubin, self.estimate[1]
        own = np.mean(self._given, axis=0)
        given = np.linalg.norm(standardised(standardised(own, cov).T, cov), 2)
        # An observed value also stands for those that are missing.
        each_scale = np.sqrt(own.diagonal() / cov.diagonal()) / (1 - pooled.missing_information)
        scale = max(given**0.5, each_scale.max())
        moves = standardised(self.moves.T, cov).T
        size = float(lengths(summed_by(moves, self._patients).T).max())
        size = max(size, float(scale * np.mean([one.estimates for one in each])))
        change = float(given * np.mean([one.covariance for one in each]))
        sparsity = float(np.mean([one.sparsity for one in each]))
        if each[0].largest_square is None:
            return Influence(size, change, None, sparsity)
        units = summed_by(moves, self._units)
        largest = units[lengths(units.T).argmax()]
        return Influence(size, max(change, size**2, self._variance_share), largest, sparsity)


def summed_by(moves: Floats, codes: Ints | None) -> Floats:
    return moves if codes is None else np.column_stack([np.bincount(codes, column) for column in moves.T])
