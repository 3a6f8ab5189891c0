"""A site's debiased lasso estimates of the targets, for high-dimensional RIFL and maximin."""

import numpy as np

from rifl.analyses.exchange import require
from rifl.analyses.kind import Memory, SiteRound
from rifl.arrays import Bools, Floats
from rifl.disclosure.dominance import dominated
from rifl.disclosure.refusals import Omission
from rifl.disclosure.summaries import Effects, Estimate, LinearModel
from rifl.disclosure.terms import unsupported
from rifl.errors import FitError
from rifl.models.debiasing import debias
from rifl.models.lasso import Lasso, fit_lasso
from rifl.models.sample import Sample
from rifl.study.analysis import Analysis

PATIENTS_PER_FREE_TERM = 10


def shuffled(sample: Sample, request: SiteRound) -> tuple[Floats, Floats]:
    """Rows in a seeded order that ignores the file's. Folds and halves then share a binary outcome evenly."""
    rows = np.empty((len(sample.y), sample.x.shape[1] + 1))
    rows[:, :-1], rows[:, -1] = sample.x, sample.y
    order = rows.view(f"V{rows[0].nbytes}")[:, 0].argsort()
    np.random.default_rng(request.seed).shuffle(order)
    if request.analysis.model.family == "logistic":
        order = order[np.argsort(sample.y[order], kind="stable")]
    return rows[order, :-1], sample.y[order]


def fit_for_targets(request: SiteRound, x: Floats, y: Floats) -> Lasso:
    """The lasso, with a target's many-levelled covariate fitted again without the penalty.

    Such levels all shrink towards their reference together, by more than debiasing one of them undoes.
    """
    model = request.analysis.model
    lasso = fit_lasso(x, y, logistic=model.family == "logistic")
    owners = np.array([term.labels[0] if len(term.factors) == 1 else "" for term in model.terms])
    many_levelled = [covariate.label for covariate in model.covariates if len(covariate.categories) > 2]
    targeted = np.intersect1d(owners[request.analysis.loadings().any(axis=0)], many_levelled)
    free = np.isin(owners, targeted) & ~unsupported(
        request.analysis.model.terms, x, request.protection.minimums
    )
    if not 0 < free.sum() <= len(y) / PATIENTS_PER_FREE_TERM:
        return lasso
    slopes = np.where(free, 0, lasso.slopes)
    again = model.distribution.fit(Sample(x[:, free], y, offset=x @ slopes), bias_reduced=True)
    slopes[free] = again.coef
    return Lasso(again.intercept, slopes, lasso.logistic)


def estimate_targets(analysis: Analysis, x: Floats, y: Floats, lasso: Lasso, rare: Bools) -> Effects:
    loadings, names = analysis.loadings(), np.array(analysis.target_names)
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


def require_targets(summary: Effects | LinearModel, analysis: Analysis) -> None:
    given = sorted([*summary.estimates, *summary.omitted])
    require(given == sorted(analysis.target_names), "each target once, estimated or omitted")


def remember(lasso: Lasso) -> Memory:
    return {"lasso": [lasso.intercept, *lasso.slopes.tolist()]}


def recall(request: SiteRound) -> Lasso:
    intercept, *slopes = request.memory["lasso"]
    return Lasso(intercept, np.array(slopes), request.analysis.model.family == "logistic")
