"""Regression, in one round: each site fits the study's model and sends coefficients and their covariance."""

from collections.abc import Mapping, Sequence

import numpy as np

from rifl.analyses import disclosure
from rifl.analyses.findings import INELIGIBLE, Conclusion, Measure
from rifl.analyses.steps import Release, Role, Step, Transcript
from rifl.arrays import Floats
from rifl.errors import FitError, InputError
from rifl.inference import inputs
from rifl.models.fit import fit
from rifl.models.sample import Sample
from rifl.protocol.model import Family, Model
from rifl.protocol.outbound import Answer, Omission, RegressionSummary, Shared
from rifl.protocol.study import Combination, Study

MEASURES: dict[Family, Measure] = {
    "logistic": "odds ratio",
    "cox": "hazard ratio",
    "poisson": "rate ratio",
    "risk_ratio": "risk ratio",
    "gaussian": "difference",
}
LARGEST = 1e60  # of a coefficient, a standard error or its inverse, so that inference cannot overflow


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
    fitted = fit(
        sample,
        model.family,
        bias_reduced=model.estimator == "bias_reduced",
        variance=model.variance,
        efron=model.ties == "efron",
        test_hazards=True,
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
    if fault := _fault(coef, cov):
        raise FitError("collinear", f"The fit has {fault}. Check the covariates' units, or use fewer terms.")

    survivors = n - disclosure.patients(sample, sample.y > 0) if model.family == "cox" else 0
    hidden = model.family == "gaussian" or 0 < survivors < minimums.term_support
    summary = RegressionSummary(
        n=n,
        events=None if hidden else round(sample.y.sum()),
        terms=tuple(terms[at].name for at in kept),
        coef=coef.tolist(),
        cov=cov.tolist(),
        omitted=omitted,
        proportional_hazards_p=fitted.proportional_hazards_p,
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
    binary = study.model.family in ("logistic", "risk_ratio") and study.model.patient is None
    if summary.n < 1 or summary.events == 0 or (binary and (summary.events or 0) >= summary.n):
        raise InputError(f"{site} gave counts of patients and events from which no model can be fitted.")
    if fault := _fault(np.array(summary.coef), np.array(summary.cov)):
        raise InputError(f"{site} gave {fault}.")


def conclude(
    study: Study,
    roster: Sequence[str],
    transcript: Transcript,
    seed: int,
    extras: inputs.Extras | None = None,
) -> Conclusion:
    from rifl.inference.engine import infer  # a site never needs it

    evidence = gather(study.model, roster, transcript[0] if transcript else {})
    extras = extras or inputs.Extras(resamples=study.resamples)
    targets = infer(evidence, estimands(study), assumption(study), seed, extras=extras)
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
        calibrated[row] = _is_calibrated(model, summary)
    return inputs.Evidence(
        roster, tuple(position), estimates, covariances, available, ineligible, sizes, weights, calibrated
    )


def estimands(study: Study) -> list[inputs.Estimand]:
    found: list[inputs.Estimand] = []
    for target in study.targets or study.model.term_names:
        if isinstance(target, str):
            found.append(target)
        elif isinstance(target, Combination):
            found.append(inputs.Combination(target.name, target.weights))
        else:
            found.append(
                inputs.SquaredNorm(target.name, None if target.squared_norm is True else target.squared_norm)
            )
    return found


def assumption(study: Study) -> inputs.Assumption:
    majority = inputs.Majority(**study.majority.model_dump())
    return inputs.Assumption(majority, study.agree_on, study.alpha, study.simultaneous)


def _weight(model: Model, summary: RegressionSummary) -> float:
    """A site's information under no effect. Unlike its inverse variance, it does not move with its estimate."""
    if summary.events is None or model.family == "gaussian":
        return summary.n
    if model.family == "logistic" and model.patient is None:
        return summary.events * (1 - summary.events / summary.n)
    return min(summary.events, summary.n)


def _is_calibrated(model: Model, summary: RegressionSummary) -> bool:
    return True


def _fault(coef: Floats, cov: Floats) -> str | None:
    """What makes these numbers unusable, if anything. Both ends apply the same test."""
    variances = cov.diagonal()
    if not ((np.abs(coef) < LARGEST).all() and (np.abs(cov) < LARGEST**2).all()):
        return "a value that is not finite, or absurdly large"
    if variances.min() <= LARGEST**-2:
        return "a variance that is not positive"
    correlation = cov / np.sqrt(variances * variances[:, None])
    if np.abs(correlation - correlation.T).max() > 1e-9:
        return "a covariance that is not symmetric"
    return (
        None if np.linalg.eigvalsh(correlation)[0] > 1e-11 else "a covariance that is not positive definite"
    )
