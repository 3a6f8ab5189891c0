"""The sites' steps: outcome models at the sources, their means at the target, then the weighted residuals."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from rifl.analyses import exchange
from rifl.analyses.exchange import all_of_length
from rifl.analyses.kind import Release, SiteRound
from rifl.analyses.tate.noise import perturb_models, protect_effect, protect_target
from rifl.analyses.tate.terms import confounder_terms, is_logistic, is_treatment
from rifl.arrays import Bools, Floats
from rifl.disclosure.dominance import require_spread
from rifl.disclosure.minimums import require_size
from rifl.disclosure.summaries import (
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
from rifl.models.treatment import Estimator, augment, describe_target, outcome_models
from rifl.schema import Tagged
from rifl.study.analysis import Analysis
from rifl.study.options import Tate

# Each is a threshold, then the far end of its blur.
EFFECTIVE_ARM = (20, 25)  # patients, after weighting; with fewer, the normal interval fails
STEEPEST = (6, 5)  # standard deviation of a model's log odds over the target's patients


def messages(analysis: Analysis) -> Sequence[type[Tagged]]:
    models = (Headcount, OutcomeModels) if is_logistic(analysis) else ()
    return *models, TargetMoments, TargetMeans, TreatmentEffect


def answer(request: SiteRound, sample: Sample) -> Release:
    exchange.require_one_row_each(sample)
    with exchange.collinear_as_rare(request):
        if request.site == request.analysis.target_site:
            return _describe(request, sample)
        marks = [is_treatment(request.analysis, term) for term in request.analysis.model.terms]
        x, treated, y = sample.x[:, ~np.array(marks)], sample.x[:, marks.index(True)] == 1, sample.y
        if "models" in request.memory:
            return _estimate(request, x, treated, y, np.reshape(request.memory["models"], (2, -1)))
        models = _fit_arms(request, x, treated, y)
        if not is_logistic(request.analysis):
            return _estimate(request, x, treated, y, models)
    if not request.protection.exact:
        perturb_models(models, x, treated, y, exchange.noise_of(request))
    headcount = Headcount(n=request.protection.patients(len(y)))
    return Release(
        headcount, OutcomeModels(coefficients=models.tolist()), {"models": models.ravel().tolist()}
    )


def _fit_arms(request: SiteRound, x: Floats, treated: Bools, y: Floats) -> Floats:
    family, terms = request.analysis.model.distribution, confounder_terms(request.analysis)
    minimums, logistic = request.protection.minimums, is_logistic(request.analysis)
    require_size(Sample(x, y), minimums, family=family, terms=len(terms))
    arms, varies = [Sample(x[rows], y[rows]) for rows in (treated, ~treated)], np.ptp(x, axis=0) > 0
    for arm in arms:
        require_size(arm, minimums, family=None, terms=len(terms))
        _require_support(request, arm, varies, family)
    for arm in arms:
        # An arm's outcomes depend on the effect, so these refusals must not pass for ones on the margins.
        require_spread(arm, family, request.protection)
        if logistic and min(arm.y.sum(), (1 - arm.y).sum()) < minimums.events:
            raise FitError("small_cell", "One treatment arm has too few events, or too few non-events.")
    return outcome_models(x, treated, y, logistic=logistic, estimator=_estimator(request))


def _describe(request: SiteRound, sample: Sample) -> Release:
    x, terms, protection = sample.x, confounder_terms(request.analysis), request.protection
    n = require_size(sample, protection.minimums, family=None, terms=len(terms))
    _require_support(request, sample, np.ptp(x, axis=0) > 0, None)
    if exchange.dominated_at(request, ((x - x.mean(axis=0)) ** 2).T).any():
        raise FitError(
            "rare_terms", "One or two patients make most of a term's variance. Check for outliers."
        )
    if not protection.exact and exchange.has_duplicates(x):
        raise FitError("collinear", "A covariate duplicates others.")
    applied = {
        site: note.coefficients
        for site, note in exchange.notes(request.notes, OutcomeModels).items()
        if all_of_length(note.coefficients, len(terms) + 1)
        and _hides_patients(request, x, np.array(note.coefficients))
    }
    models = np.reshape(list(applied.values()), (len(applied), 2, len(terms) + 1))
    target = describe_target(x, models)
    if not protection.exact:
        target = protect_target(target, x, models, exchange.noise_of(request))
    moments = TargetMoments(
        n=protection.patients(n),
        differences=dict(zip(applied, target.differences.tolist(), strict=True)),
        covariance=exchange.to_triangle(target.covariance),
    )
    gradients = dict(zip(applied, target.gradients.tolist(), strict=True))
    return Release(moments, TargetMeans(means=target.means.tolist(), gradients=gradients))


def _require_support(request: SiteRound, sample: Sample, varies: Bools, family: Family | None) -> None:
    """Every term is released, so each must rest on enough patients, or in an exact answer on none."""
    withheld = screen_terms(sample, request.protection, confounder_terms(request.analysis), family=family)
    if (
        "too_few_patients" in withheld.values()
        or rare_columns(sample.x, request.protection.minimums)[varies].any()
    ):
        raise FitError("rare_terms", "A term rests on too few patients here, or in one arm. Merge levels.")


def _hides_patients(request: SiteRound, x: Floats, models: Floats) -> bool:
    """Whether no few patients can be picked out by the means of these models or of their gradients."""
    log_odds = models[:, :1] + models[:, 1:] @ x.T
    tails = np.exp(-np.minimum(np.abs(log_odds), 700))  # proportional to the gradient, within a factor of 4
    steepest = request.protection.own_noise.about("steepest").between(*STEEPEST)
    return bool(log_odds.std(axis=1).max() <= steepest and not exchange.dominated_at(request, tails).any())


def _estimate(request: SiteRound, x: Floats, treated: Bools, y: Floats, models: Floats) -> Release:
    analysis, protection = request.analysis, request.protection
    options, logistic = cast(Tate, analysis.options), is_logistic(analysis)
    target = request.notes.get(options.target_site)
    if not isinstance(target, TargetMeans) or not target.suits(x.shape[1]):
        raise FitError("invalid_request", "The request lacks the target site's means.")
    if logistic and request.site not in target.gradients:  # the target's note has said as much
        raise FitError("separation", "The target site found this site's outcome models too steep to apply.")
    chosen = options.propensity
    found = augment(
        x,
        treated,
        y,
        models,
        target_means=np.array(target.means),
        gradients=np.array(target.gradients[request.site]) if logistic else None,
        confounders=np.array(
            [not chosen or set(t.labels) <= set(chosen) for t in confounder_terms(analysis)]
        ),
        estimator=_estimator(request),
    )
    fewest = protection.own_noise.about("effective arm").between(*EFFECTIVE_ARM)
    if not found.effective_sizes[1:].min() >= max(fewest, protection.minimums.patients):
        raise FitError("no_overlap", "Weighted to the target, an arm rests on too few patients.")
    linear = np.zeros(models.shape[1]) if logistic else models[0] - models[1]
    value, n = found.value + linear[0] + linear[1:] @ target.means, protection.patients(len(y))
    return Release(
        protect_effect(found, value, found.sensitivity + linear[1:], n, exchange.noise_of(request))
    )


def _estimator(request: SiteRound) -> Estimator:
    """To decline for separation would give away an empty cell."""
    if request.analysis.model.estimator == "bias_reduced":
        return "bias_reduced"
    return "ml" if request.protection.exact else "ml_if_finite"
