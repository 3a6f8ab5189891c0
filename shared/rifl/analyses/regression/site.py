"""The site's step: fit the whole model, then release only the terms that are needed and well supported."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np

from rifl.analyses.kind import Release, SiteRound
from rifl.arrays import Floats
from rifl.disclosure.dominance import require_residual_spread, require_spread, too_well_explained
from rifl.disclosure.estimates import (
    influence_on,
    protect,
    protect_null_covariance,
    protect_test,
)
from rifl.disclosure.minimums import patients, require_clusters, require_size
from rifl.disclosure.noise import Noise
from rifl.disclosure.protection import Protection
from rifl.disclosure.refusals import Omission
from rifl.disclosure.summaries import RegressionSummary
from rifl.disclosure.terms import decided_by_few, has_outliers, screen_terms
from rifl.errors import FitError, InputError
from rifl.inference.checks import check_site
from rifl.models.blocks import blocks, centre_of
from rifl.models.fit import Fit
from rifl.models.influence import Influence, ScoreTest
from rifl.models.sample import Sample
from rifl.pipeline.completion import completions, observed_parts
from rifl.pipeline.pooling import Estimate, Pool
from rifl.pipeline.prepared import Prepared
from rifl.schema import Tagged
from rifl.study.analysis import Analysis
from rifl.study.model import Model
from rifl.study.targets import SquaredNorm


def messages(analysis: Analysis) -> Sequence[type[Tagged]]:
    return (RegressionSummary,)


def answer(request: SiteRound, prepared: Prepared) -> Release:
    """Terms are withheld from the whole model. A smaller model would estimate something else."""
    analysis, protection, model = request.analysis, request.protection, request.analysis.model
    terms, family, noise = model.terms, model.distribution, protection.own_noise
    samples = completions(prepared, protection, family)
    completed = next(samples)
    sample = completed.sample
    n = require_size(sample, protection.minimums, family=family, terms=len(terms))
    require_clusters(sample, noise, terms=len(terms))
    require_spread(sample, family, protection)
    needed = [at for at, term in enumerate(terms) if term.name in analysis.needed_terms]
    omitted: dict[int, Omission] = {}
    for observed in observed_parts(completed, model):
        omitted = _unsupported(model, observed, needed, protection) | omitted
    if len(omitted) == len(needed):
        raise FitError("rare_terms", "Each term that the study needs rests on too few patients.")

    fitted = _fit(model, sample, [at for at in needed if at not in omitted], protection)
    omitted = _inestimable(fitted, needed, protection) | omitted
    # The noise follows the terms, in whatever order the study lists them.
    order = sorted(set(needed) - omitted.keys(), key=lambda at: protection.term_identity(terms[at]))
    order, influence = _undominated(fitted, order, noise)
    information, events = _information(analysis, fitted, order, noise), family.events(sample)
    tested = _has_event_times(sample, protection)

    pool, influences, tests = Pool(prepared, completed, protection), [influence], []
    while True:
        pool.add(completed, _estimate(fitted, order, textbook=model.variance == "sandwich"))
        tests.append(fitted.hazards_test(order) if tested else None)
        if (following := next(samples, None)) is None:
            break
        completed, fitted = following, _fit(model, following.sample, order, protection)
        if not fitted.estimable[order].all():
            raise FitError("separation", "In some imputations a term has no finite estimate.")
        influences.append(_influence(fitted, order, noise))

    steps = pool.diagnostics(dict(zip((terms[at].name for at in order), np.eye(len(order)), strict=True)))
    influence = influence if noise.exact else pool.influence(influences)
    coef, cov = pool.estimate
    if model.imputation and model.allows_for_imputing and analysis.agree_on != "target":
        cov = cov * (1 + pool.rubin.wald_excess(model.imputation.imputations))  # the sites' excesses add up
    coef, cov = protect(coef, cov, influence, noise)
    _require_usable(request.site, coef, cov)  # with their noise, or a change of units could measure them
    kept, back = sorted(order), np.argsort(order)
    summary = RegressionSummary(
        n=protection.patients(n),
        events=None if events is None else protection.events(events),
        terms=tuple(terms[at].name for at in kept),
        coef=coef[back].tolist(),
        cov=cov[np.ix_(back, back)].tolist(),
        omitted={terms[at].name: omitted.get(at, "too_few_patients") for at in needed if at not in kept},
        information={name: value / pool.shortfall for name, value in information.items()},
        proportional_hazards_p=_hazards_p(tests, noise),
    )
    return Release(summary, steps=steps)


def _unsupported(
    model: Model, sample: Sample, needed: list[int], protection: Protection
) -> dict[int, Omission]:
    terms = model.terms
    rare = screen_terms(sample, protection, terms, family=model.distribution)
    return {
        at: rare.get(terms[at].name, "too_few_patients")
        for at in needed
        if terms[at].name in rare or has_outliers(sample, at, terms[at], protection)
    }


def _fit(model: Model, sample: Sample, released: list[int], protection: Protection) -> Fit:
    fit = partial(model.distribution.fit, sample, variance=model.variance, efron=model.ties == "efron")
    try:
        fitted = fit(bias_reduced=model.estimator == "bias_reduced")
    except FitError as error:
        if error.reason == "collinear" and not protection.exact:  # no residual must look like one residual
            raise too_well_explained() from None
        raise
    if protection.exact:
        return fitted
    if model.distribution.outcome == "continuous":
        require_residual_spread(sample, fitted, protection.own_noise)
    # To say that a term is separated would give away an empty cell.
    return fit(bias_reduced=True) if fitted.separated[released].any() else fitted


def _undominated(fitted: Fit, columns: list[int], noise: Noise) -> tuple[list[int], Influence]:
    """Those of the estimable columns that may leave, and one patient's influence on them."""
    if not columns:
        if noise.exact and fitted.separated.any():
            message = "The terms separate the outcome. The bias-reduced estimator stays finite."
            raise FitError("separation", message)
        reason = "collinear" if noise.exact else "rare_terms"
        raise FitError(reason, "Too few patients tell any term apart from the others, or from the strata.")
    influence = _influence(fitted, columns, noise)
    if not noise.exact and (few := decided_by_few(fitted, columns, influence, noise)):
        return _undominated(fitted, [at for at in columns if at not in few], noise)
    return columns, influence


def _influence(fitted: Fit, columns: list[int], noise: Noise) -> Influence:
    """An exact answer hides none."""
    return Influence(0, 0) if noise.exact else influence_on(fitted, columns)


def _estimate(fitted: Fit, columns: list[int], *, textbook: bool) -> Estimate:
    """A `textbook` sandwich squares each row's derivative, and a robust one the move if it were left out."""
    diagnostics, loadings = fitted.diagnostics, np.eye(len(fitted.coef))[columns]

    def moves() -> Floats:
        found = np.empty((len(diagnostics.sample.y), len(columns)))
        if textbook:
            found[diagnostics.order] = diagnostics.weight_derivatives(loadings).T
        else:
            influence = diagnostics.row_influence(loadings)
            found[diagnostics.order] = np.hstack([influence(rows).actual for rows in blocks(len(found))]).T
        return found

    return Estimate(fitted.coef[columns], fitted.cov[np.ix_(columns, columns)], moves)


def _hazards_p(tests: list[ScoreTest | None], noise: Noise) -> float | None:
    """From the imputations' mean statistic."""
    if not (found := [test for test in tests if test]):
        return None
    statistic, _, influence = np.mean(found, axis=0).tolist()
    return protect_test(ScoreTest(statistic, found[0].df, influence), noise)


def _has_event_times(sample: Sample, protection: Protection) -> bool:
    """Events that all tie leave no hazards to test, so a test must not show that one event stands apart."""
    if protection.exact or sample.time is None:
        return True
    events = sample.y > 0
    apart = events & (sample.time != centre_of(sample.time[events]))
    return patients(sample, apart) >= protection.minimums.events


def _inestimable(fitted: Fit, needed: list[int], protection: Protection) -> dict[int, Omission]:
    """Columns that differ for nobody get the same code as those that differ for a few."""
    collinear: Omission = "collinear" if protection.exact else "too_few_patients"
    return {
        at: collinear if fitted.collinear[at] else "separation" for at in needed if not fitted.estimable[at]
    }


def _require_usable(site: str, coef: Floats, cov: Floats) -> None:
    try:
        check_site(site, coef, cov)
    except InputError as error:
        raise FitError("collinear", str(error)) from None


def _information(analysis: Analysis, fitted: Fit, columns: list[int], noise: Noise) -> dict[str, float]:
    """Of each linear target that rests on released terms alone."""
    loadings = analysis.loadings()
    linear = np.array([not isinstance(target, SquaredNorm) for target in analysis.estimands])
    given = linear & ~np.delete(loadings, columns, axis=1).any(axis=1)
    rows = loadings[np.ix_(given, columns)]
    variances = (rows @ protect_null_covariance(fitted, columns, noise) * rows).sum(axis=1)
    return {
        name: 1 / variance
        for name, variance in zip(compress(analysis.target_names, given), variances.tolist(), strict=True)
        if 1e-100 < variance < 1e100  # the bounds of the field
    }
