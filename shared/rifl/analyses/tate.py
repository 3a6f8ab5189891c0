"""The average treatment effect in a target population, which is a site of its own.

The mean of a linear model follows from the target's covariate means. Logistic models must travel to the
target, which takes one more round.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from rifl.analyses import exchange, regression
from rifl.analyses.disclosure import require_size, screen_terms
from rifl.analyses.exchange import all_of_length, expect, require, summaries
from rifl.analyses.steps import Release, Role, Step, Transcript
from rifl.arrays import Bools, Floats
from rifl.errors import FitError
from rifl.inference.inputs import Evidence, Outputs
from rifl.models.sample import Sample
from rifl.models.treatment import augment, describe_target, outcome_models
from rifl.results.findings import Conclusion
from rifl.study.model import Term
from rifl.study.options import Tate
from rifl.study.study import Study
from rifl.wire.outbound import (
    Answer,
    Estimate,
    Headcount,
    OutcomeModels,
    Shared,
    TargetMeans,
    TargetMoments,
    TreatmentEffect,
)

TARGET_NAME = "treatment effect"
EFFECTIVE_ARM = 20  # patients, after weighting; with fewer, the normal interval fails
OVERLAP = {"effective_size", "effective_treated", "effective_untreated", "extreme_propensities"}
STEEPEST = 6  # standard deviation of a model's log odds over the target's patients


def schedule(study: Study) -> Sequence[Role]:
    return ("sources", "target", "sources") if _logistic(study) else ("target", "sources")


def seen_by_peers(study: Study) -> str:
    means = f"The other sites receive the covariate means of the target site, {study.target_site}"
    if not _logistic(study):
        return f"{means}. Nothing of theirs goes to any site."
    return (
        f"{means}, and the mean gradient there of every site's outcome models. "
        "The target site receives each site's two outcome models, one for each treatment arm."
    )


def answer(step: Step, sample: Sample) -> Release:
    exchange.require_one_row_each(sample)
    if step.site == step.study.target_site:
        return _describe(step, sample)
    is_treatment = [_is_treatment(step.study, term) for term in step.study.model.terms]
    x, treated = sample.x[:, ~np.array(is_treatment)], sample.x[:, is_treatment.index(True)] == 1
    if "models" in step.memory:
        return _estimate(step, x, treated, sample.y, np.reshape(step.memory["models"], (2, -1)))
    models = _fit_arms(step, x, treated, sample.y)
    if not _logistic(step.study):
        return _estimate(step, x, treated, sample.y, models)
    note = OutcomeModels(coefficients=models.tolist())
    return Release(Headcount(n=len(x)), note, {"models": models.ravel().tolist()})


def _fit_arms(step: Step, x: Floats, treated: Bools, y: Floats) -> Floats:
    family, terms = step.study.model.family, _terms(step.study)
    require_size(Sample(x, y), step.minimums, family=family, terms=len(terms))
    arms = [Sample(x[rows], y[rows]) for rows in (treated, ~treated)]
    for arm in arms:
        require_size(arm, step.minimums, family=None, terms=len(terms))
        _require_support(step, arm, np.ptp(x, axis=0) > 0, family)
    for arm in arms:
        # An arm's events depend on the effect, so this refusal must not pass for one on the margins.
        if _logistic(step.study) and min(arm.y.sum(), (1 - arm.y).sum()) < step.minimums.events:
            raise FitError("small_cell", "One treatment arm has too few events, or too few non-events.")
    return outcome_models(x, treated, y, logistic=_logistic(step.study), bias_reduced=_firth(step.study))


def _describe(step: Step, sample: Sample) -> Release:
    x, terms = sample.x, _terms(step.study)
    n = require_size(sample, step.minimums, family=None, terms=len(terms))
    _require_support(step, sample, np.ptp(x, axis=0) > 0, None)
    if exchange.dominated(((x - x.mean(axis=0)) ** 2).T).any():
        raise FitError(
            "rare_terms", "One or two patients make most of a term's variance. Check for outliers."
        )
    models = {
        site: note.coefficients
        for site, note in exchange.notes(step.notes, OutcomeModels).items()
        if all_of_length(note.coefficients, len(terms) + 1) and _gentle(x, np.array(note.coefficients))
    }
    target = describe_target(x, np.reshape(list(models.values()), (len(models), 2, len(terms) + 1)))
    differences = dict(zip(models, target.differences.tolist(), strict=True))
    gradients = dict(zip(models, target.gradients.tolist(), strict=True))
    return Release(
        TargetMoments(n=n, differences=differences, covariance=exchange.to_triangle(target.covariance)),
        TargetMeans(means=target.means.tolist(), gradients=gradients),
    )


def _require_support(step: Step, sample: Sample, varies: Bools, family: str | None) -> None:
    """Every term is released, so each must be absent altogether or rest on enough patients."""
    withheld = screen_terms(sample, step.minimums, _terms(step.study), family=family)
    if (
        "too_few_patients" in withheld.values()
        or exchange.rare_columns(sample.x, step.minimums)[varies].any()
    ):
        raise FitError("rare_terms", "A term rests on too few patients here, or in one arm. Merge levels.")


def _gentle(x: Floats, models: Floats) -> bool:
    """Whether no few patients can be picked out by the means of these models or of their gradients."""
    log_odds = models[:, :1] + models[:, 1:] @ x.T
    tails = np.exp(-np.minimum(np.abs(log_odds), 700))  # proportional to the gradient, within a factor of 4
    return bool(log_odds.std(axis=1).max() <= STEEPEST and not exchange.dominated(tails).any())


def _estimate(step: Step, x: Floats, treated: Bools, y: Floats, models: Floats) -> Release:
    study, options = step.study, cast(Tate, step.study.analysis)
    target = step.notes.get(options.target_site)
    if not isinstance(target, TargetMeans) or not _fits(target, x.shape[1]):
        raise FitError("invalid_request", "The request lacks the target site's means.")
    if _logistic(study) and step.site not in target.gradients:
        raise FitError("separation", "The target site found this site's outcome models too steep to apply.")
    chosen = options.propensity
    found = augment(
        x,
        treated,
        y,
        models,
        target_means=np.array(target.means),
        gradients=np.array(target.gradients[step.site]) if _logistic(study) else None,
        confounders=np.array(
            [not chosen or all(c.label in chosen for c, _ in t.factors) for t in _terms(study)]
        ),
        bias_reduced=_firth(study),
    )
    if not found.effective_arms.min() >= max(EFFECTIVE_ARM, step.minimums.patients):
        raise FitError("no_overlap", "Weighted to the target, an arm rests on too few patients.")
    linear = np.zeros(models.shape[1]) if _logistic(study) else models[0] - models[1]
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


def check(study: Study, answer: Answer, shared: Shared | None, earlier: Transcript) -> None:
    terms = len(_terms(study))
    if answer.site == study.target_site:
        moments, note = expect(answer.summary, TargetMoments), expect(shared, TargetMeans)
        sources = summaries(earlier[0], Headcount).keys() if earlier else set()
        require(moments.differences.keys() == note.gradients.keys() <= sources, "the sources' models only")
        require(_fits(note, terms), "one mean for each term")
        exchange.require_covariance(moments.covariance, len(moments.differences) + terms)
    elif not earlier:
        expect(answer.summary, Headcount)
        coefficients = expect(shared, OutcomeModels).coefficients
        require(all_of_length(coefficients, terms + 1), "a constant, and one coefficient for each term")
    else:
        slopes = expect(answer.summary, TreatmentEffect).sensitivity
        require(len(slopes) == terms, "one slope for each term")
        (moments,) = summaries(earlier[-1], TargetMoments).values()
        variances = [row[-1] for row in moments.covariance[-terms:]]
        require(float(np.square(slopes) @ variances) < 1e50, "slopes of a plausible size")
        require(shared is None, "no note in the last round")


def _fits(note: TargetMeans, terms: int) -> bool:
    return len(note.means) == terms and all(all_of_length(g, terms + 1) for g in note.gradients.values())


def conclude(study: Study, roster: Sequence[str], transcript: Transcript, seed: int) -> Conclusion:
    from rifl.inference.engine import infer  # a site never needs it

    evidence, extras = gather(study, roster, transcript), Outputs(resamples=study.resamples)
    targets = infer(evidence, None, regression.assumption(study), seed, extras)
    effects = summaries(transcript[-1], TreatmentEffect)
    return Conclusion("difference", targets, {s: e.model_dump(include=OVERLAP) for s, e in effects.items()})


def gather(study: Study, roster: Sequence[str], transcript: Transcript) -> Evidence:
    """Each source's estimate, and the covariance that they owe to sharing one target sample."""
    sources = [site for site in roster if site != study.target_site]
    target = next(iter(summaries(transcript[-2], TargetMoments).values()), None)
    effects = summaries(transcript[-1], TreatmentEffect)
    differences = target.differences if target else {}
    covariance = exchange.from_triangle(target.covariance if target else ())
    values, errors, weights = np.zeros((3, len(sources)))
    loadings = np.zeros((len(sources), len(covariance)))  # on the target's differences and means
    for row, site in enumerate(sources):
        if (effect := effects.get(site)) and (site in differences or not _logistic(study)):
            values[row], errors[row] = differences.get(site, 0) + effect.estimate.value, effect.estimate.se
            loadings[row] = [*(site == other for other in sorted(differences)), *effect.sensitivity]
            # Proportional to the information, but free of the outcomes.
            weights[row] = 1 / (1 / effect.effective_treated + 1 / effect.effective_untreated)
    sizes = {site: s.n for site, s in (summaries(transcript[0], Headcount) | effects).items()}
    return Evidence(
        sites=sources,
        terms=[TARGET_NAME],
        estimates=values[:, None],
        covariances=errors[:, None, None] ** 2,
        available=errors[:, None] > 0,
        ineligible=np.array([[exchange.ineligible(site, transcript)] for site in sources]),
        sizes=np.array([sizes.get(site, np.nan) for site in sources]),
        weights=weights,
        shared=loadings @ covariance @ loadings.T,
    )


def _is_treatment(study: Study, term: Term) -> bool:
    return term.factors[0][0].label == cast(Tate, study.analysis).treatment


def _terms(study: Study) -> list[Term]:
    return [term for term in study.model.terms if not _is_treatment(study, term)]


def _logistic(study: Study) -> bool:
    return study.model.family == "logistic"


def _firth(study: Study) -> bool:
    return study.model.estimator == "bias_reduced"
