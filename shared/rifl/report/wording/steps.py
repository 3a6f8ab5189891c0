"""What a methods paragraph says of imputation and propensity weights."""

from dataclasses import replace

from rifl.study.labels import Naming
from rifl.study.model import Model
from rifl.study.outcomes import Timed
from rifl.text import listing

WEIGHTS = {
    "overlap": "overlap weights, which stress the patients who might have had either treatment",
    "ate": "inverse probability weights, for the effect in all patients",
    "att": "odds weights, for the effect in the treated",
}
_SELECTION = "kept only the terms that a lasso found to predict the treatment or the outcome."
_LASSO = {
    "logistic": [],
    "lasso": [f"It {_SELECTION}"],
    "either": [f"A site that was too small for them all {_SELECTION}"],
}


def imputing(model: Model, naming: Naming) -> list[str]:
    if not (imputation := model.imputation):
        return []
    predictors = ["the other covariates"]
    predictors += (
        ["the event", "the Nelson-Aalen hazard"] if isinstance(model.outcome, Timed) else ["the outcome"]
    )
    predictors += [naming.covariate(covariate) for covariate in imputation.auxiliary]
    return [
        f"Each site imputed missing covariates {imputation.imputations} times by chained equations, "
        f"from {listing(predictors, 20)}.",
        f"It made up to {imputation.sweeps} sweeps, with predictive mean matching for numbers and logistic "
        "models for categories, and pooled its estimates by Rubin's rules.",
        "Values were assumed to be missing at random.",
        f"A site that lacked over {imputation.most_missing:.0%} of a covariate did not contribute.",
    ]


def weighting(model: Model, naming: Naming) -> list[str]:
    if not (propensity := model.propensity):
        return []
    own = replace(naming, model=model.propensity_model)
    terms = own.covariates
    if crossed := [f"{own.name(first)} by {own.name(second)}" for first, second in propensity.interactions]:
        terms += f", with interactions of {listing(crossed)}"
    where = "In each imputation, the site" if model.imputation else "Each site"
    found = [
        f"{where} estimated propensity scores for {naming.name(propensity.treatment)} by logistic regression "
        f"on {terms}.",
        *_LASSO[model.propensity_fit],
        f"Patients were given {WEIGHTS[propensity.weights]}, and variances allow for estimating the weights.",
    ]
    stated, failures = propensity.limits, []
    if stated.standardised_difference:
        failures.append(
            f"a standardised difference exceeded {stated.standardised_difference:g} by more than chance"
        )
    if stated.effective_size:
        failures.append(f"an arm's effective size was under {stated.effective_size:g}")
    if stated.equipoise:
        failures.append(f"the share in equipoise was under {stated.equipoise:.0%} by more than chance")
    if failures:
        found.append(f"A site released its diagnostics and no effect if {', or '.join(failures)}.")
    return found
