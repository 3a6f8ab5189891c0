"""A site's debiased lasso estimates of a study's targets, for high-dimensional RIFL and maximin."""

import numpy as np

from rifl.analyses.exchange import dominated, require, target_loadings, target_names, unsupported
from rifl.analyses.steps import Memory, Step
from rifl.arrays import Bools, Floats
from rifl.errors import FitError
from rifl.models.debiasing import debias
from rifl.models.families import FAMILIES
from rifl.models.lasso import Lasso, fit_lasso
from rifl.models.sample import Sample
from rifl.study.study import Study
from rifl.wire.outbound import Effects, Estimate, LinearModel, Omission

PATIENTS_PER_FREE_TERM = 10


def shuffled(sample: Sample, step: Step) -> tuple[Floats, Floats]:
    """Rows in a seeded order that ignores the file's. Folds and halves then share a binary outcome evenly."""
    rows = np.empty((len(sample.y), sample.x.shape[1] + 1))
    rows[:, :-1], rows[:, -1] = sample.x, sample.y
    order = rows.view(f"V{rows[0].nbytes}")[:, 0].argsort()
    np.random.default_rng(step.seed).shuffle(order)
    if step.study.model.family == "logistic":
        order = order[np.argsort(sample.y[order], kind="stable")]
    return rows[order, :-1], sample.y[order]


def fit_for_targets(step: Step, x: Floats, y: Floats) -> Lasso:
    """The lasso, with a target's many-levelled covariate fitted again without the penalty.

    Such levels all shrink towards their reference together, by more than debiasing one of them undoes.
    """
    model = step.study.model
    lasso = fit_lasso(x, y, logistic=model.family == "logistic")
    owners = np.array([term.factors[0][0].label if len(term.factors) == 1 else "" for term in model.terms])
    many_levelled = [covariate.label for covariate in model.covariates if len(covariate.categories) > 2]
    targeted = np.intersect1d(owners[target_loadings(step.study).any(axis=0)], many_levelled)
    free = np.isin(owners, targeted) & ~unsupported(step.study, x, step.minimums)
    if not 0 < free.sum() <= len(y) / PATIENTS_PER_FREE_TERM:
        return lasso
    slopes = np.where(free, 0, lasso.slopes)
    again = FAMILIES[model.family].fit(Sample(x[:, free], y, offset=x @ slopes), bias_reduced=True)
    slopes[free] = again.coef
    return Lasso(again.intercept, slopes, lasso.logistic)


def estimate_targets(study: Study, x: Floats, y: Floats, lasso: Lasso, rare: Bools) -> Effects:
    loadings, names = target_loadings(study), np.array(target_names(study))
    supported = ~loadings[:, rare].any(axis=1)
    if not supported.any():
        raise FitError("rare_terms", "Every target involves a term that too few patients have.")
    omitted: dict[str, Omission] = dict.fromkeys(names[~supported].tolist(), "too_few_patients")
    found = debias(x, y, lasso, loadings[supported])
    values = loadings[supported] @ lasso.slopes + found.values
    usable = ~dominated(found.weights**2) & (found.std_errors > 0)
    if not usable.any():
        raise FitError("collinear", "No target can be told from the other terms. Look for duplicate columns.")
    omitted |= dict.fromkeys(names[supported][~usable].tolist(), "collinear")
    entries = zip(names[supported][usable].tolist(), values[usable], found.std_errors[usable], strict=True)
    estimates = {name: Estimate(value=value, se=se) for name, value, se in entries}
    return Effects(n=len(y), estimates=estimates, omitted=omitted)


def require_targets(summary: Effects | LinearModel, study: Study) -> None:
    given = sorted([*summary.estimates, *summary.omitted])
    require(given == sorted(target_names(study)), "each target once, estimated or omitted")


def remember(lasso: Lasso) -> Memory:
    return {"lasso": [lasso.intercept, *lasso.slopes.tolist()]}


def recall(step: Step) -> Lasso:
    intercept, *slopes = step.memory["lasso"]
    return Lasso(intercept, np.array(slopes), step.study.model.family == "logistic")
