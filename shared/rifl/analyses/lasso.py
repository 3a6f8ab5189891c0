"""A site's debiased lasso estimates of the targets, for high-dimensional RIFL and maximin."""

import numpy as np

from rifl.analyses.exchange import dominated_at, noise_of, require
from rifl.analyses.kind import Memory, SiteRound
from rifl.arrays import Bools, Floats
from rifl.disclosure.noise import Noise
from rifl.disclosure.refusals import Omission
from rifl.disclosure.summaries import Effects, Estimate, LinearModel
from rifl.disclosure.terms import unsupported
from rifl.disclosure.vectors import coefficient_noise, protect_jointly
from rifl.errors import FitError
from rifl.models.debiasing import Debiased, debias
from rifl.models.extremes import largest_residuals
from rifl.models.lasso import Lasso, fit_lasso
from rifl.models.sample import Sample
from rifl.study.analysis import Analysis

PATIENTS_PER_FREE_TERM = 10


def shuffled(sample: Sample, request: SiteRound) -> tuple[Floats, Floats]:
    """Rows in a secret order that ignores the file's, or a seeded one if answers are exact.

    Folds and halves then share a binary outcome evenly.
    """
    rows = np.empty((len(sample.y), sample.x.shape[1] + 1))
    rows[:, :-1], rows[:, -1] = sample.x, sample.y
    order = rows.view(f"V{rows[0].nbytes}")[:, 0].argsort()
    if (noise := request.protection.own_noise).exact:
        np.random.default_rng(request.seed).shuffle(order)
    else:  # the same in every round
        order = order[noise.about("order").normals(len(order)).argsort(kind="stable")]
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


def estimate_targets(request: SiteRound, x: Floats, y: Floats, lasso: Lasso, rare: Bools) -> Effects:
    analysis, protection = request.analysis, request.protection
    loadings, names = analysis.loadings(), np.array(analysis.target_names)
    supported = ~loadings[:, rare].any(axis=1)
    if not supported.any():
        raise FitError("rare_terms", "Every target involves a term that too few patients have.")
    omitted: dict[str, Omission] = dict.fromkeys(names[~supported].tolist(), "too_few_patients")
    found = debias(x, y, lasso, loadings[supported])
    usable = ~dominated_at(request, found.weights**2) & (found.std_errors > 0)
    if not usable.any():
        raise FitError("collinear", "No target can be told from the other terms. Look for duplicate columns.")
    indistinct: Omission = "collinear" if protection.exact else "too_few_patients"
    omitted |= dict.fromkeys(names[supported][~usable].tolist(), indistinct)
    values, errors = protect_debiased(found, usable, noise_of(request).about("targets"))
    values += (loadings[supported] @ lasso.slopes)[usable]
    entries = zip(names[supported][usable].tolist(), values, errors, strict=True)
    estimates = {name: Estimate(value=value, se=se) for name, value, se in entries}
    # In the study's order, which does not tell the two grounds apart.
    omitted = {name: omitted[name] for name in analysis.target_names if name in omitted}
    return Effects(n=protection.patients(len(y)), estimates=estimates, omitted=omitted)


def protect_debiased(found: Debiased, kept: Bools, noise: Noise) -> tuple[Floats, Floats]:
    """The kept corrections and their standard errors, with noise for a move of the whole estimate."""
    values, errors, gradients = found.values[kept], found.std_errors[kept], found.gradients[kept]
    if noise.exact:
        return values, errors
    scaled = gradients * (errors / np.linalg.norm(gradients, axis=1))[:, None]
    values, cov = protect_jointly(values, scaled @ scaled.T, [gradients * found.largest_residuals], noise)
    return values, np.sqrt(cov.diagonal())


def perturbed(request: SiteRound, x: Floats, y: Floats, lasso: Lasso) -> Lasso:
    """The model as it may leave. Later rounds correct this one, and so remove its noise with its bias."""
    if request.protection.exact:
        return lasso
    kept, means, slopes = lasso.slopes != 0, lasso.predict(x), lasso.slopes.copy()
    errors = coefficient_noise(
        x[:, kept],
        means * (1 - means) if lasso.logistic else np.ones(len(y)),
        largest_residuals(y, means, logistic=lasso.logistic),
        noise_of(request).about("lasso"),
    )
    slopes[kept] += errors[1:]
    return Lasso(lasso.intercept + float(errors[0]), slopes, lasso.logistic)


def require_targets(summary: Effects | LinearModel, analysis: Analysis) -> None:
    given = sorted([*summary.estimates, *summary.omitted])
    require(given == sorted(analysis.target_names), "each target once, estimated or omitted")


def remember(lasso: Lasso) -> Memory:
    return {"lasso": [lasso.intercept, *lasso.slopes.tolist()]}


def recall(request: SiteRound) -> Lasso:
    intercept, *slopes = request.memory["lasso"]
    return Lasso(intercept, np.array(slopes), request.analysis.model.family == "logistic")
