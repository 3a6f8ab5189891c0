"""Multiple imputation by chained equations (van Buuren, Stat Methods Med Res 16, 2007).

A variable is all the terms that one column makes, (n, d), with NaN in the rows that lack it. A sweep visits
each incomplete variable in turn, regresses it on the others and the outcome, and draws its gaps. A draw is
always a donor, a row whose terms are copied whole, so a spline or a square stays true to its column.

Where the analysis crosses a with b, the outcome's dependence on a changes with b. So a's model also has b
times the outcome (Tilling et al., J Clin Epidemiol 80, 2016), and other variables' models have a times b.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from rifl.arrays import Bools, Floats, Ints
from rifl.models.cox import time_ranks
from rifl.models.families import FAMILIES
from rifl.models.matching import draw_coefficients, match, predict, rematch
from rifl.models.multinomial import MultinomialLikelihood, draw_levels
from rifl.models.newton import maximise
from rifl.models.sample import Sample, upper_of_two

MOST_COEFFICIENTS = 500  # of a multinomial model; a larger one gives way to matching
MOST_STRATA = 20  # more are matched sets, and have no indicators
ADDED_EVENTS = 2  # to both sides of a ratio of events, which may be zero
FARTHEST_RISK = 4.0  # on the log scale, so that no one patient's expected events dominate


@dataclass
class _Incomplete:
    columns: Ints  # its own in Z
    predictors: Ints
    products: Ints  # (3, t): the columns of Z that it has a part in, and their two factors
    missing: Ints  # rows
    observed: Ints
    levels: Ints | None  # of the observed rows, if it is a category
    coef: Floats | None = None  # its last multinomial fit, from which the next starts


class ChainedEquations:
    """Holds one completed copy, Z: a constant, the variables, the outcome's columns, and the products."""

    def __init__(
        self,
        variables: Sequence[Floats],
        outcome: Floats,
        crossed: Sequence[tuple[int, int]] = (),
        private: Mapping[int, Floats] | None = None,
        *,
        rematching: bool = False,
    ) -> None:
        """`private` holds, by variable, further columns that predict it alone. See `matching.rematch`."""
        self._rematching = rematching
        blocks, response, private = [*variables, outcome], len(variables), private or {}
        extra = {at: len(blocks) + place for place, at in enumerate(private)}
        blocks += private.values()
        starts = np.cumsum([1, *(block.shape[1] for block in blocks)])
        own = [np.arange(start, end) for start, end in pairwise(starts)]
        partners = {(b, a) for a, b in crossed} | {*crossed}
        pairs = sorted({*crossed} | {(b, response) for _, b in partners})
        factors = [(i, j, a, b) for a, b in pairs for i, j in product(own[a], own[b])]
        left, right, first, second = np.array(factors, np.int64).reshape(-1, 4).T
        self._products = np.array([starts[-1] + np.arange(len(factors)), left, right])

        self._z = np.ones((len(outcome), starts[-1] + len(factors)))
        self._incomplete: dict[int, _Incomplete] = {}
        for at, block in enumerate(blocks):
            gaps = np.isnan(block).any(axis=1)
            indicators = [_standardise(x, gaps, self._z[:, j]) for x, j in zip(block.T, own[at], strict=True)]
            if not gaps.any():
                continue
            involved = (first == at) | (second == at)
            useful = ~involved & ((second != response) | np.isin(first, [b for a, b in partners if a == at]))
            shared = np.delete(np.arange(starts[response + 1]), own[at])
            predictors = np.concatenate(
                [shared, *([own[extra[at]]] if at in extra else []), self._products[0, useful]]
            )
            levels = _levels(block[~gaps], len(predictors)) if all(indicators) else None
            rows = np.flatnonzero(gaps), np.flatnonzero(~gaps)
            self._incomplete[at] = _Incomplete(
                own[at], predictors, self._products[:, involved], *rows, levels
            )

    @property
    def predictors(self) -> dict[int, int]:
        """How many each incomplete variable has."""
        return {at: len(variable.predictors) for at, variable in self._incomplete.items()}

    def donors(self, sweeps: int, rng: np.random.Generator) -> dict[int, Ints]:
        """One imputation. For each incomplete variable, (1 or 2, gaps): the rows on which each gap drew.

        The last gives the value.
        """
        z, donors = self._z, {}
        for variable in self._incomplete.values():
            start = rng.choice(variable.observed, len(variable.missing))
            z[np.ix_(variable.missing, variable.columns)] = z[np.ix_(start, variable.columns)]
        for column, left, right in self._products.T:
            z[:, column] = z[:, left] * z[:, right]
        gram = z.T @ z
        for _ in range(sweeps if len(self._incomplete) > 1 else 1):
            for at, variable in self._incomplete.items():
                rows = z.take(variable.missing, axis=0)
                gram -= rows.T @ rows
                if variable.levels is None:
                    chosen = self._by_matching(variable, gram, rows, rng)
                else:
                    chosen = self._by_level(variable, variable.levels, rows, rng)
                donors[at] = variable.observed[np.atleast_2d(chosen)]
                for column in variable.columns:
                    rows[:, column] = z[variable.missing, column] = z[donors[at][-1], column]
                for column, left, right in variable.products.T:
                    rows[:, column] = z[variable.missing, column] = rows[:, left] * rows[:, right]
                gram += rows.T @ rows
        return donors

    def _by_matching(
        self, variable: _Incomplete, gram: Floats, rows: Floats, rng: np.random.Generator
    ) -> Ints:
        fitted, drawn = draw_coefficients(gram, variable.predictors, variable.columns, rng)
        coef = np.zeros((2, fitted.shape[1], len(gram)))
        coef[:, :, variable.predictors] = fitted.T, drawn.T
        means = predict(self._z, variable.observed, coef[0])
        wanted = predict(rows, np.arange(len(rows)), coef[1])
        chosen = match(means, wanted, rng)
        if not self._rematching or len(variable.columns) > 1:
            return chosen
        values = self._z[variable.observed, variable.columns[0]]
        return np.array([chosen, rematch(values, means[:, 0], wanted[:, 0], chosen, rng)])

    def _by_level(self, variable: _Incomplete, levels: Ints, rows: Floats, rng: np.random.Generator) -> Ints:
        model = MultinomialLikelihood(self._z.take(variable.observed, axis=0)[:, variable.predictors], levels)
        best = maximise(model, firth=False, start=variable.coef)
        variable.coef = best.coef
        # Cholesky's root, unlike an eigenvector, does not jump with rounding.
        coef = best.coef + np.linalg.cholesky(best.inverse) @ rng.standard_normal(len(best.coef))
        drawn, counts = draw_levels(rows[:, variable.predictors], coef, rng), np.bincount(levels)
        place = (np.cumsum(counts) - counts)[drawn] + rng.integers(counts[drawn])
        return np.asarray(np.argsort(levels, kind="stable")[place])


def outcome_columns(sample: Sample, *, counted: bool) -> Floats:
    """What stands for the outcome, (n, o). A count has its log too. A time to an event gives, for each kind
    of event, its indicator and its cumulative hazard (White and Royston, Stat Med 28, 2009)."""
    if sample.time is None:
        return np.column_stack([sample.y, np.log1p(sample.y)]) if counted else sample.y[:, None]
    causes = [sample.y] if sample.competing is None else [sample.y, sample.competing.astype(float)]
    return np.column_stack([part for events in causes for part in (events, nelson_aalen(sample, events))])


def risk_columns(variables: Sequence[Floats], sample: Sample) -> dict[int, Floats]:
    """For each incomplete variable of a log-linear model: the log of observed over expected events, and the
    events times the log risk. Both are from the other variables, with their gaps at the mean.

    An event says less of x in a patient whose other covariates already explain it. A line in the outcome
    ignores that, and so weakens x's effect at any size of site.
    """
    incomplete = [at for at, block in enumerate(variables) if np.isnan(block).any()]
    if not (incomplete and sample.y.any()):
        return {}
    y, owner = sample.y, np.repeat(np.arange(len(variables)), [block.shape[1] for block in variables])
    z = np.empty((len(y), len(owner)))
    for column, into in zip((column for block in variables for column in block.T), z.T, strict=True):
        gaps = np.isnan(column)
        _standardise(column, gaps, into)
        into[gaps] = 0
    exposure = np.ones(len(y)) if sample.offset is None else np.exp(sample.offset - sample.offset.max())
    if sample.time is not None:
        exposure = np.maximum(nelson_aalen(sample, y), 1 / len(y))
    slopes = FAMILIES["poisson"].fit(Sample(z, y, offset=np.log(exposure)), bias_reduced=True).coef
    gram, found = z.T @ z + np.eye(len(owner)), {}
    for at in incomplete:
        others, coef = owner != at, np.zeros((1, len(owner)))
        coef[0, others] = np.linalg.solve(gram[np.ix_(others, others)], gram[others] @ slopes)
        log_risk = predict(z, np.arange(len(z)), coef)[:, 0].clip(-FARTHEST_RISK, FARTHEST_RISK)
        expected = exposure * np.exp(log_risk)
        expected *= y.sum() / expected.sum()
        found[at] = np.column_stack([np.log((y + ADDED_EVENTS) / (expected + ADDED_EVENTS)), y * log_risk])
    return found


def design_columns(sample: Sample) -> Floats:
    """The rest of what the analysis conditions on, (n, c): its offset, weights and strata."""
    columns = [column for column in (sample.offset, sample.weights) if column is not None]
    if sample.strata is not None and sample.strata.max() < MOST_STRATA:
        columns += [1.0 * (sample.strata == stratum) for stratum in range(1, sample.strata.max() + 1)]
    return np.array(columns).reshape(-1, len(sample.y)).T


def nelson_aalen(sample: Sample, events: Floats) -> Floats:
    """The hazard of its stratum, summed over each row's time at risk."""
    assert sample.time is not None
    entry = np.full(len(events), -1.0) if sample.entry is None else sample.entry
    clock = time_ranks(np.append(sample.time, entry))
    if sample.strata is not None:
        clock = np.unique(clock + np.tile(sample.strata, 2) * (clock.max() + 1), return_inverse=True)[1]
    (ends, starts), size = clock.reshape(2, -1), clock.max() + 1
    at_risk = np.cumsum((np.bincount(ends, minlength=size) - np.bincount(starts, minlength=size))[::-1])[::-1]
    hazard = np.cumsum(np.bincount(ends, events, size) / np.maximum(at_risk, 1))
    return np.asarray(hazard[ends] - hazard[starts])


def _standardise(values: Floats, gaps: Bools, into: Floats) -> bool:
    """To mean zero, and a step of one if there are two values, which it returns; else to unit variance."""
    known = values[~gaps]
    two_valued = upper_of_two(known) is not None
    spread = np.ptp(known) if two_valued else known.std()
    into[:] = (values - known.mean()) / spread if spread else 0
    return two_valued


def _levels(indicators: Floats, predictors: int) -> Ints | None:
    """A code for each distinct row, if their number suits a multinomial model."""
    codes = np.zeros(len(indicators), np.int64)
    for column in indicators.T:
        codes = np.unique(2 * codes + (column > column.min()), return_inverse=True)[1]
    return codes if 0 < codes.max() * predictors <= MOST_COEFFICIENTS else None
