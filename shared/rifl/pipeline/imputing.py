"""Fill the covariates' gaps, one imputation at a time."""

import json
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from rifl import limits
from rifl.arrays import Bools, Column, Floats, Ints
from rifl.disclosure.diagnostics import missing_count
from rifl.disclosure.minimums import patients
from rifl.disclosure.protection import Protection
from rifl.errors import FitError
from rifl.method import FEW_DONORS
from rifl.pipeline.prepared import Outline, Prepared
from rifl.study.analysis import Analysis
from rifl.study.covariates.covariate import Covariate
from rifl.study.model import AUXILIARY, CONFOUNDER, Model, in_own_units

DONORS_PER_TERM = 2  # the fewest observed values for each term that predicts them
BUSIEST_SHARE, BUSIEST_COUNT = 0.02, 10  # one donor may serve this share of the rows, or so many


class Source(NamedTuple):
    """A column of the site's table, and all the covariates that are made from it."""

    column: str  # as the study first names it
    identity: str  # as the table does
    keys: list[str]  # in `Model.variables`
    observed: Bools

    @property
    def auxiliary(self) -> bool:
        return all(key.startswith(AUXILIARY) for key in self.keys)


class Donation(NamedTuple):
    recipients: Ints
    donors: Ints


def imputed_columns(analysis: Analysis) -> set[str]:
    """Those whose gaps are filled. A row must still have its outcome, and all that makes it eligible."""
    model = analysis.model
    if not model.imputation:
        return set()
    deciding = (*analysis.include, *([analysis.subgroup.by] if analysis.subgroup else []))
    needed = {use.column for use in (*model.response_uses, *(u for part in deciding for u in part.uses))}
    read = {use.column for covariate in model.variables.values() for use in covariate.uses}
    return read - needed - {*model.groupings.values()}


def sources(prepared: Prepared, order: slice | Bools | Ints) -> list[Source]:
    """In an order that no name decides; none unless the model imputes. `order` takes the rows."""
    if not prepared.model.imputation:
        return []
    physical = prepared.draws.physical
    groups: dict[str, dict[str, Covariate]] = {}
    for key, covariate in prepared.model.variables.items():
        identity = "\t".join(physical.get(use.column, use.column) for use in covariate.uses)
        groups.setdefault(identity, {})[key] = covariate
    found = []
    for identity, group in sorted(groups.items()):
        columns = [use.column for covariate in group.values() for use in covariate.uses]
        found.append(Source(columns[0], identity, [*group], prepared.rows.observed(*columns)[order]))
    return found


def missing_counts(prepared: Prepared, protection: Protection) -> dict[str, int]:
    """By column: the patients who lack a value, as that may leave."""
    kept, patient, counts = prepared.rows.kept, prepared.patient, {}
    every = sources(prepared, kept)
    for source in sorted(every, key=lambda source: source.column):
        lacking = np.flatnonzero(kept)[~source.observed]
        count = len(lacking if patient is None else np.unique(patient[lacking]))
        counts[source.column] = missing_count(count, source.identity, len(every), protection)
    return counts


def _is_measured(source: Source, outline: Outline, model: Model, protection: Protection, terms: int) -> bool:
    """Minimums count observed values. They apply with no gap too, or a verdict would show a gap."""
    assert model.imputation
    minimums, noise = protection.minimums, protection.noise.about("observed", source.identity)
    sample = outline.sample
    least = max((1 - model.imputation.most_missing) * patients(sample), DONORS_PER_TERM * terms)
    if patients(sample, source.observed) < max(noise.minimum(least), minimums.patients):
        return False
    return all(patients(sample, rows & source.observed) >= minimums.events for rows in outline.outcomes)


class Imputer:
    def __init__(
        self,
        model: Model,
        values: Mapping[str, Column],
        every: list[Source],
        outline: Outline,
        protection: Protection,
    ) -> None:
        """`values` are the covariates by key, in the `outline`'s rows."""
        from rifl.models import imputation  # loads Numba

        assert model.imputation
        self.values, self.sweeps, sample = values, model.imputation.sweeps, outline.sample
        distinct = {source.identity: _distinct(model, source) for source in every}
        widths = {name: sum(len(c.term_names) for c in found.values()) for name, found in distinct.items()}
        self.sources = []
        for source in every:
            if _is_measured(source, outline, model, protection, sum(widths.values())):
                self.sources.append(source)
            elif not source.auxiliary:
                raise FitError(
                    "missing_data",
                    f"Too few patients, or too few with each outcome, have a value of {source.column}. "
                    "A column that is hardly measured is not imputed.",
                )
        place = {key: at for at, source in enumerate(self.sources) for key in source.keys}
        pairs = [*model.interactions]
        pairs += [(CONFOUNDER + a, CONFOUNDER + b) for a, b in model.propensity_model.interactions]
        crossed = sorted({(min(p), max(p)) for a, b in pairs if len(p := {place[a], place[b]}) > 1})
        sizes = [widths[source.identity] for source in self.sources]
        if sum(sizes[a] * sizes[b] for a, b in crossed) > limits.STEP_TERMS:
            raise FitError("too_many_terms", "The interactions make too many terms to impute from.")
        blocks = [self._terms(source, distinct[source.identity]) for source in self.sources]
        blocks.append(imputation.design_columns(sample))
        family, counted = model.distribution, model.distribution.outcome == "count"
        outcome = imputation.outcome_columns(sample, counted=counted)
        log_linear = family.measure not in ("odds ratio", "difference")
        private = imputation.risk_columns(blocks, sample) if log_linear else {}
        self.equations = imputation.ChainedEquations(blocks, outcome, crossed, private, rematching=counted)
        self.recipients = {at: np.flatnonzero(~self.sources[at].observed) for at in self.equations.predictors}

        # Few donors bias every small site alike, which Rubin's rules do not know.
        groups = outline.outcomes or [np.ones(len(sample.y), np.bool_)]
        loads = (
            count / min(patients(sample, rows & self.sources[at].observed) for rows in groups)
            for at, count in self.equations.predictors.items()
        )
        self._copies = {at: np.zeros(len(sample.y)) for at in self.recipients}  # by donor, so far
        self._draws, self._noise = 0, protection.own_noise
        self.allowance = 1 + FEW_DONORS * max(loads, default=0)

    def draw(self, rng: np.random.Generator) -> tuple[dict[str, Column], dict[int, Donation]]:
        """The completed covariates, and by source who gave to whom."""
        values, donations = dict(self.values), {}
        self._draws += 1
        for at, donors in self.equations.donors(self.sweeps, rng).items():
            donations[at] = Donation(np.tile(self.recipients[at], len(donors)), donors.ravel())
            self._copies[at] += np.bincount(donors.ravel(), minlength=len(self._copies[at]))
            for key in (key for key in self.sources[at].keys if not key.startswith(AUXILIARY)):
                values[key] = values[key].copy()
                values[key][self.recipients[at]] = values[key][donors[-1]]
        return values, donations

    def copies(self) -> Floats:
        """For each row: to how many others it has given one value, in the average imputation so far."""
        return np.asarray(reduce(np.maximum, self._copies.values(), np.zeros(1)) / max(self._draws, 1))

    def require_donors(self) -> None:
        """Matching cannot reach past the patients who have a value. It would copy the last few."""
        for at, copies in self._copies.items():
            source, most = self.sources[at], max(BUSIEST_SHARE * len(copies), BUSIEST_COUNT)
            noise = self._noise.about("donors", source.identity)
            if not source.auxiliary and copies.max() / self._draws > most * noise.between(1, 1.5):
                raise FitError(
                    "missing_data",
                    f"Many patients who lack {source.column} are unlike all who have it, so it cannot be "
                    "imputed. Restrict the study to the patients in whom it is measured.",
                )

    def _terms(self, source: Source, covariates: Mapping[str, Covariate]) -> Floats:
        known = [
            covariate.basis(self.values[key][source.observed], term)
            for key, covariate in covariates.items()
            for term in range(len(covariate.term_names))
        ]
        block = np.full((len(source.observed), len(known)), np.nan, order="F")
        block[source.observed] = np.column_stack(known)
        return block


def _distinct(model: Model, source: Source) -> dict[str, Covariate]:
    """One covariate for each way that the column is read."""
    ways = {
        json.dumps([model.variables[key].KIND, model.variables[key].definition], sort_keys=True): key
        for key in source.keys
    }
    return {key: in_own_units(model.variables[key]) for _, key in sorted(ways.items())}
