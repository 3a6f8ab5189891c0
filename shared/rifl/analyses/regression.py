"""Regression, in one round: each site fits the study's model and sends coefficients and their covariance."""

from collections.abc import Mapping, Sequence

import numpy as np

from rifl.analyses import disclosure
from rifl.analyses.steps import Release, Role, Step, Transcript
from rifl.errors import FitError, InputError
from rifl.inference import inputs
from rifl.inference.checks import check_site
from rifl.models.families import FAMILIES
from rifl.models.sample import Sample
from rifl.results.findings import INELIGIBLE, Conclusion, Measure
from rifl.study.model import Family, Model
from rifl.study.study import Combination, Study
from rifl.wire.outbound import Answer, Omission, RegressionSummary, Shared

MEASURES: dict[Family, Measure] = {
    "logistic": "odds ratio",
    "cox": "hazard ratio",
    "poisson": "rate ratio",
    "risk_ratio": "risk ratio",
    "gaussian": "difference",
}
FEW_EVENTS = 20


def schedule(study: Study) -> Sequence[Role]:
    return ("sources",)


def seen_by_peers(study: Study) -> str:
    return ""


def answer(step: Step, sample: Sample) -> Release:
    """Fit the whole model, then withhold terms. A smaller model would estimate something else."""
    model, minimums = step.study.model, step.minimums
    terms = model.terms
    n = disclosure.require_size(sample, minimums, family=model.family, terms=len(terms))
    rare = disclosure.screen_terms(sample, minimums, terms, family=model.family)
    fitted = FAMILIES[model.family].fit(
        sample,
        bias_reduced=model.estimator == "bias_reduced",
        variance=model.variance,
        efron=model.ties == "efron",
    )
    omitted: dict[str, Omission] = {
        term.name: rare.get(term.name) or ("collinear" if collinear else "separation")
        for term, collinear, estimable in zip(terms, fitted.collinear, fitted.estimable, strict=True)
        if term.name in rare or not estimable
    }
    kept = [at for at, term in enumerate(terms) if term.name not in omitted]
    if not kept and fitted.separated.any():
        raise FitError(
            "separation", "The terms separate the outcome. The bias-reduced estimator stays finite."
        )
    if not kept:
        raise FitError("collinear", "No term can be told apart from the others, or from the strata.")
    coef, cov = fitted.coef[kept], fitted.cov[np.ix_(kept, kept)]
    try:
        check_site(step.site, coef, cov)
    except InputError as error:
        raise FitError("collinear", str(error)) from None

    test = fitted.hazards_test(np.flatnonzero(fitted.estimable).tolist())
    summary = RegressionSummary(
        n=n,
        events=_events(sample, model.family, n, minimums.term_support),
        terms=tuple(terms[at].name for at in kept),
        coef=coef.tolist(),
        cov=cov.tolist(),
        omitted=omitted,
        proportional_hazards_p=test.p if test else None,
    )
    return Release(summary)


def check(study: Study, answer: Answer, shared: Shared | None, earlier: Transcript) -> None:
    summary, site = answer.summary, answer.site
    if not isinstance(summary, RegressionSummary) or shared is not None:
        raise InputError(f"{site} must answer a regression study with a regression summary alone.")
    if sorted([*summary.terms, *summary.omitted]) != sorted(study.model.term_names):
        raise InputError(f"{site} must give or omit each of the study's terms exactly once.")
    if {len(summary.coef), len(summary.cov), *map(len, summary.cov)} != {len(summary.terms)}:
        raise InputError(
            f"{site} must give one coefficient, and one covariance row and column, for each term."
        )
    if summary.n < 1 or summary.events == 0:
        raise InputError(f"{site} gave a fit without patients, or without events.")
    check_site(site, np.array(summary.coef), np.array(summary.cov))


def conclude(
    study: Study,
    roster: Sequence[str],
    transcript: Transcript,
    seed: int,
    extras: inputs.Outputs | None = None,
) -> Conclusion:
    from rifl.inference.engine import infer  # a site never needs it

    evidence = gather(study.model, roster, transcript[0] if transcript else {})
    extras = extras or inputs.Outputs(resamples=study.resamples)
    targets = infer(evidence, estimands(study), assumption(study), seed, extras)
    return Conclusion(MEASURES[study.model.family], tuple(targets))


def gather(model: Model, roster: Sequence[str], answers: Mapping[str, Answer]) -> inputs.Evidence:
    """Line the answers up by term name, and say of each gap whether it follows from the site's margins."""
    position = {name: at for at, name in enumerate(model.term_names)}
    shape = len(roster), len(position)
    estimates, covariances = np.zeros(shape), np.zeros((*shape, len(position)))
    available, ineligible = np.zeros((2, *shape), dtype=bool)
    sizes, weights = np.full(len(roster), np.nan), np.ones(len(roster))
    calibrated = np.ones(len(roster), dtype=bool)
    for row, site in enumerate(roster):
        if site not in answers:
            continue
        summary = answers[site].summary
        if not isinstance(summary, RegressionSummary):
            ineligible[row] = answers[site].refusal in INELIGIBLE
            continue
        given = [position[term] for term in summary.terms]
        available[row, given] = True
        estimates[row, given], covariances[row][np.ix_(given, given)] = summary.coef, summary.cov
        ineligible[row, [position[term] for term, why in summary.omitted.items() if why in INELIGIBLE]] = True
        sizes[row], weights[row] = summary.n, _weight(model, summary)
        calibrated[row] = _is_calibrated(model, summary, len(roster))
    return inputs.Evidence(
        roster, tuple(position), estimates, covariances, available, ineligible, sizes, weights, calibrated
    )


def estimands(study: Study) -> list[inputs.Estimand]:
    found: list[inputs.Estimand] = []
    for target in study.targets or study.model.term_names:
        if isinstance(target, str):
            found.append(target)
        elif isinstance(target, Combination):
            found.append(inputs.LinearEstimand(target.name, target.weights))
        else:
            found.append(
                inputs.SquaredNormEstimand(
                    target.name, None if target.squared_norm is True else target.squared_norm
                )
            )
    return found


def assumption(study: Study) -> inputs.Assumption:
    majority = inputs.MajorityRule(**study.majority.model_dump())
    return inputs.Assumption(majority, study.agree_on, study.alpha, study.simultaneous)


def _events(sample: Sample, family: Family, n: int, fewest: int) -> int | None:
    """None where there is no such count, or where n less the count would give away a small one."""
    if family == "gaussian":
        return None
    if family == "poisson":
        return round(float(sample.y.sum()))
    with_event = disclosure.patients(sample, sample.y > 0)
    if 0 < n - with_event < fewest:
        return None
    return round(float(sample.y.sum())) if family == "cox" else with_event


def _weight(model: Model, summary: RegressionSummary) -> float:
    """Nearly the site's information under no effect, which does not move with its estimate.

    Sites with few events get less still, since no estimator is free of bias there.
    """
    if model.family == "gaussian":
        return summary.n
    events = min(summary.events or summary.n, summary.n)
    information = events * (summary.n - events + 1) / summary.n if model.family == "logistic" else events
    return information**2 / (information + FEW_EVENTS)


def _is_calibrated(model: Model, summary: RegressionSummary, sites: int) -> bool:
    """Whether Wald tests of this site hold their level on the whole vector, and far into the tail."""
    clustered = model.cluster or (model.patient and model.family != "cox")
    plain = model.family in ("logistic", "cox") and not (model.variance or model.weights or clustered)
    if plain or (model.variance == "model" and model.family != "gaussian"):
        return True
    if clustered:  # the number of clusters, which decides it, stays at the site
        return False
    # The noise in an estimated variance inflates every site's share of the statistic, and the shares add up.
    terms = len(summary.terms)
    noisy = model.family == "poisson" or model.variance == "sandwich" or model.weights is not None
    needed = 5 * terms * (terms * sites) ** 0.5 if noisy else 0
    return min(summary.n, summary.events or summary.n) >= max(needed, 100)
