"""Weight a completed sample by its propensity scores."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rifl.arrays import Bools, Column, Floats
from rifl.disclosure.minimums import patients
from rifl.disclosure.protection import Protection
from rifl.errors import FitError
from rifl.models.propensity import PropensityScores, arms_apart, select_confounders
from rifl.models.sample import Sample
from rifl.pipeline.design import design_matrix
from rifl.pipeline.prepared import Outline
from rifl.study.model import CONFOUNDER, Model

PATIENTS_PER_TERM = 2  # in the smaller arm, for a site to fit hundreds of terms without the lasso
PENALTY_BLUR = 0.9, 1.1  # so that no one patient decides whether the lasso keeps a term


class Weighted(NamedTuple):
    scores: PropensityScores
    confounders: Floats  # every term of the propensity model, selected or not
    selected: bool  # whether a lasso chose among them


def needs_lasso(model: Model, sample: Sample, treatment: Column, protection: Protection) -> bool:
    """Or declines, if an arm is too small. `treatment` is each row's level, and negative in a gap."""
    smaller = min(patients(sample, treatment == arm) for arm in (0, 1))
    if smaller < protection.minimums.term_support:
        raise FitError("rare_terms", f"Each arm needs {protection.minimums.term_support} patients.")
    terms, noise = len(model.propensity_model.terms), protection.noise.about("propensity terms")
    if model.propensity_fit == "either":  # a lasso misses many small confounders, so it is the last resort
        return smaller < noise.minimum(PATIENTS_PER_TERM * terms)
    if model.propensity_fit == "logistic" and smaller < noise.minimum(terms + 1):
        raise FitError("too_many_terms", f"Each arm needs more patients than the propensity's {terms} terms.")
    return model.propensity_fit == "lasso"


def weigh(
    model: Model, values: Mapping[str, Column], outline: Outline, protection: Protection, *, lasso: bool
) -> Weighted:
    assert model.propensity
    sample = outline.sample
    columns = {c.label: values[CONFOUNDER + c.label] for c in model.propensity_model.covariates}
    x = design_matrix(model.propensity_model.terms, columns, np.ones(len(sample.y), np.bool_))
    treated = values[model.propensity.treatment] == 1
    chosen = x[:, _selected(x, treated, sample, protection)] if lasso else x
    scores = PropensityScores(chosen, treated, model.propensity.weights, sample.weights)

    # Rows whose treatment is certain weigh nothing, and must not count towards a minimum.
    weights, minimums = scores.weights, protection.minimums
    by_arm = (sample.by_patient(weights * (treated == arm)) for arm in (0, 1))
    if any(own.sum() ** 2 < minimums.term_support * (own @ own) for own in by_arm):
        raise arms_apart()
    groups = [] if protection.exact else outline.outcomes
    if any(
        weights[rows].sum() * weights.sum() < minimums.events / 2 * (weights @ weights) for rows in groups
    ):
        raise FitError("too_few_events", "The patients who carry the weight have too few events.")
    return Weighted(scores, x, lasso)


def _selected(x: Floats, treated: Bools, sample: Sample, protection: Protection) -> Bools:
    from rifl.models.imputation import nelson_aalen  # loads Numba

    outcome = sample.y if sample.time is None else sample.y - nelson_aalen(sample, sample.y)
    strictness = 1.0 if protection.exact else protection.own_noise.about("penalty").between(*PENALTY_BLUR)
    return select_confounders(x, treated, outcome, strictness)
