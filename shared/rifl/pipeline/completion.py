"""The samples that an analysis fits: its rows imputed and weighted, as its model asks, one at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from rifl.arrays import Bools, Column, Floats, Ints
from rifl.disclosure.minimums import require_size
from rifl.disclosure.protection import Protection
from rifl.models.family import Family
from rifl.models.sample import Sample
from rifl.pipeline.design import design_matrix, sample_of
from rifl.pipeline.imputing import Donation, Imputer, Source, sources
from rifl.pipeline.prepared import Outline, Prepared
from rifl.pipeline.rows import Rows
from rifl.pipeline.weighting import Weighted, needs_lasso, weigh
from rifl.study.model import Model


@dataclass(frozen=True)
class Completed:
    """All of one analysis's have the same rows, in the same order."""

    sample: Sample
    weighted: Weighted | None = None
    sources: list[Source] = field(default_factory=list)  # empty unless the model imputes
    donations: Mapping[int, Donation] = field(default_factory=dict)  # by source
    allowance: float = 1.0  # for the variance between imputations, where donors are few
    copies: Floats | float = 0.0  # of each row's value, in the average imputation so far

    def observed(self, *keys: str) -> Bools:
        """The rows in which none of these covariates was imputed."""
        rows = np.ones(len(self.sample.y), np.bool_)
        for source in self.sources:
            if not set(keys).isdisjoint(source.keys):
                rows &= source.observed
        return rows


def completions(prepared: Prepared, protection: Protection, family: Family | None) -> Iterator[Completed]:
    """One for each imputation, or just one if nothing is missing. No `family` means no minimum of events."""
    model, draws = prepared.model, prepared.draws
    if not model.steps:
        yield Completed(prepared.sample)
        return
    order = _order(prepared)
    values = {key: prepared.rows.covariates.pop(key)[order] for key in model.variables}
    roles = {role: column[order] for role, column in prepared.rows.roles.items()}
    everyone = np.ones(len(roles["y"]), np.bool_)
    bare = sample_of(Rows({}, roles, [], everyone, {}), ())
    require_size(bare, protection.minimums, family=family, terms=len(model.terms) if family else 0)
    outline, imputer = Outline(bare, family.outcome_groups(bare.y) if family else []), None
    if model.imputation:
        imputer = Imputer(model, values, sources(prepared, order), outline, protection)
    lasso = bool(
        model.propensity and needs_lasso(model, bare, values[model.propensity.treatment], protection)
    )

    def completed(columns: Mapping[str, Column], donations: Mapping[int, Donation]) -> Completed:
        weighted = weigh(model, columns, outline, protection, lasso=lasso) if model.propensity else None
        x = design_matrix(model.terms, dict(columns), everyone)
        sample = replace(bare, x=x, weights=weighted.scores.weights if weighted else bare.weights)
        if imputer is None:
            return Completed(sample, weighted)
        return Completed(sample, weighted, imputer.sources, donations, imputer.allowance, imputer.copies())

    if not (model.imputation and imputer and imputer.recipients):
        yield completed(values, {})
        return
    rng = np.random.default_rng(draws.seed)
    for _ in draws.progress(range(model.imputation.imputations)):
        yield completed(*imputer.draw(rng))
    imputer.require_donors()


def observed_parts(completed: Completed, model: Model) -> Iterator[Sample]:
    """The sample, and then for each imputed covariate the rows that had it. Minimums must hold in all,
    since copies of one patient's value would pass for several patients."""
    yield completed.sample
    for at in completed.donations:
        source = completed.sources[at]
        if any(covariate.label in source.keys for covariate in model.covariates):
            yield completed.sample.take(np.flatnonzero(source.observed))


def _order(prepared: Prepared) -> slice | Ints:
    """The kept rows. Draws follow the rows, so these go by their values, and not by their places."""
    kept, keys = np.flatnonzero(prepared.rows.kept), prepared.draws.row_keys
    if keys is not None:
        return kept[np.argsort(keys[kept])]
    return slice(None) if len(kept) == len(prepared.rows.kept) else kept
