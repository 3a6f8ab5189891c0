"""The sites' steps: outcome models at the sources, their means at the target, then the weighted residuals."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from rifl.analyses import exchange
from rifl.analyses.exchange import all_of_length
from rifl.analyses.kind import Release, SiteRound
from rifl.analyses.tate.terms import confounder_terms, is_logistic, is_treatment
from rifl.arrays import Bools, Floats
from rifl.disclosure.dominance import dominated
from rifl.disclosure.minimums import require_size
from rifl.disclosure.summaries import (
    Estimate,
    Headcount,
    OutcomeModels,
    TargetMeans,
    TargetMoments,
    TreatmentEffect,
)
from rifl.disclosure.terms import rare_columns, screen_terms
from rifl.errors import FitError
from rifl.models.family import Family
from rifl.models.sample import Sample
from rifl.models.treatment import augment, describe_target, outcome_models
from rifl.schema import Tagged
from rifl.study.analysis import Analysis
from rifl.study.options import Tate

EFFECTIVE_ARM = 20  # patients, after weighting; with fewer, the normal interval fails
STEEPEST = 6  # standard deviation of a model's log odds over the target's patients


def messages(analysis: Analysis) -> Sequence[type[Tagged]]:
    models = (Headcount, OutcomeModels) if is_logistic(analysis) else ()
    return *models, TargetMoments, TargetMeans, TreatmentEffect


def answer(request: SiteRound, sample: Sample) -> Release:
    exchange.require_one_row_each(sample)
    if request.site == request.analysis.target_site:
        return _describe(request, sample)
    marks = [is_treatment(request.analysis, term) for term in request.analysis.model.terms]
    x, treated = sample.x[:, ~np.array(marks)], sample.x[:, marks.index(True)] == 1
    if "models" in request.memory:
        return _estimate(request, x, treated, sample.y, np.reshape(request.memory["models"], (2, -1)))
    models = _fit_arms(request, x, treated, sample.y)
    if not is_logistic(request.analysis):
        return _estimate(request, x, treated, sample.y, models)
    note = OutcomeModels(coefficients=models.tolist())
    return Release(Headcount(n=len(x)), note, {"models": models.ravel().tolist()})


def _fit_arms(request: SiteRound, x: Floats, treated: Bools, y: Floats) -> Floats:
    family, terms = request.analysis.model.distribution, confounder_terms(request.analysis)
    require_size(Sample(x, y), request.protection.minimums, family=family, terms=len(terms))
    arms = [Sample(x[rows], y[rows]) for rows in (treated, ~treated)]
    for arm in arms:
        require_size(arm, request.protection.minimums, family=None, terms=len(terms))
        _require_support(request, arm, np.ptp(x, axis=0) > 0, family)
    for arm in arms:
        # An arm's events depend on the effect, so this refusal must not pass for one on the margins.
        if (
            is_logistic(request.analysis)
            and min(arm.y.sum(), (1 - arm.y).sum()) < request.protection.minimums.events
        ):
            raise FitError("small_cell", "One treatment arm has too few events, or too few non-events.")
    return outcome_models(
        x, treated, y, logistic=is_logistic(request.analysis), bias_reduced=_firth(request.analysis)
    )


def _describe(request: SiteRound, sample: Sample) -> Release:
    x, terms = sample.x, confounder_terms(request.analysis)
    n = require_size(sample, request.protection.minimums, family=None, terms=len(terms))
    _require_support(request, sample, np.ptp(x, axis=0) > 0, None)
    if dominated(((x - x.mean(axis=0)) ** 2).T).any():
        raise FitError(
            "rare_terms", "One or two patients make most of a term's variance. Check for outliers."
        )
    models = {
        site: note.coefficients
        for site, note in exchange.notes(request.notes, OutcomeModels).items()
        if all_of_length(note.coefficients, len(terms) + 1)
        and _hides_patients(x, np.array(note.coefficients))
    }
    target = describe_target(x, np.reshape(list(models.values()), (len(models), 2, len(terms) + 1)))
    differences = dict(zip(models, target.differences.tolist(), strict=True))
    gradients = dict(zip(models, target.gradients.tolist(), strict=True))
    return Release(
        TargetMoments(n=n, differences=differences, covariance=exchange.to_triangle(target.covariance)),
        TargetMeans(means=target.means.tolist(), gradients=gradients),
    )


def _require_support(request: SiteRound, sample: Sample, varies: Bools, family: Family | None) -> None:
    """Every term is released, so each must be absent altogether or rest on enough patients."""
    withheld = screen_terms(sample, request.protection, confounder_terms(request.analysis), family=family)
    if (
        "too_few_patients" in withheld.values()
        or rare_columns(sample.x, request.protection.minimums)[varies].any()
    ):
        raise FitError("rare_terms", "A term rests on too few patients here, or in one arm. Merge levels.")


def _hides_patients(x: Floats, models: Floats) -> bool:
    """Whether no few patients can be picked out by the means of these models or of their gradients."""
    log_odds = models[:, :1] + models[:, 1:] @ x.T
    tails = np.exp(-np.minimum(np.abs(log_odds), 700))  # proportional to the gradient, within a factor of 4
    return bool(log_odds.std(axis=1).max() <= STEEPEST and not dominated(tails).any())


def _estimate(request: SiteRound, x: Floats, treated: Bools, y: Floats, models: Floats) -> Release:
    analysis, options = request.analysis, cast(Tate, request.analysis.options)
    target = request.notes.get(options.target_site)
    if not isinstance(target, TargetMeans) or not target.suits(x.shape[1]):
        raise FitError("invalid_request", "The request lacks the target site's means.")
    if is_logistic(analysis) and request.site not in target.gradients:
        raise FitError("separation", "The target site found this site's outcome models too steep to apply.")
    chosen = options.propensity
    found = augment(
        x,
        treated,
        y,
        models,
        target_means=np.array(target.means),
        gradients=np.array(target.gradients[request.site]) if is_logistic(analysis) else None,
        confounders=np.array(
            [not chosen or set(t.labels) <= set(chosen) for t in confounder_terms(analysis)]
        ),
        bias_reduced=_firth(analysis),
    )
    if not found.effective_arms.min() >= max(EFFECTIVE_ARM, request.protection.minimums.patients):
        raise FitError("no_overlap", "Weighted to the target, an arm rests on too few patients.")
    linear = np.zeros(models.shape[1]) if is_logistic(analysis) else models[0] - models[1]
    summary = TreatmentEffect(
        n=len(y),
        estimate=Estimate(
            value=found.value + linear[0] + linear[1:] @ target.means, se=found.adjusted_std_error
        ),
        sensitivity=(found.sensitivity + linear[1:]).tolist(),
        effective_size=found.effective_size,
        effective_treated=found.effective_arms[0],
        effective_untreated=found.effective_arms[1],
        extreme_propensities=found.extreme_propensities,
    )
    return Release(summary)


def _firth(analysis: Analysis) -> bool:
    return analysis.model.estimator == "bias_reduced"
