"""The sites' steps: fit, describe the population, and correct a lasso's bias."""

from collections.abc import Sequence

import numpy as np

from rifl import limits
from rifl.analyses import exchange, lasso
from rifl.analyses.exchange import all_of_length, to_triangle
from rifl.analyses.kind import Release, SiteRound
from rifl.analyses.maximin.rounds import has_lasso, is_population_round, options_of, pool_parts
from rifl.arrays import Floats
from rifl.disclosure.dominance import dominated
from rifl.disclosure.isolation import isolating_terms
from rifl.disclosure.minimums import require_size
from rifl.disclosure.summaries import Corrections, Estimate, LinearModel, Loadings, Population, Slopes
from rifl.disclosure.terms import rare_columns, reference_sizes, screen_terms, unsupported
from rifl.errors import FitError
from rifl.models.debiasing import debias
from rifl.models.population import describe_population
from rifl.models.sample import Sample
from rifl.schema import Tagged
from rifl.study.analysis import Analysis


def messages(analysis: Analysis) -> Sequence[type[Tagged]]:
    kinds: list[type[Tagged]] = [LinearModel]
    if len(analysis.schedule) > 1:
        kinds.append(Slopes)
    if options_of(analysis).covariance is None:
        kinds.append(Population)
    return (*kinds, Loadings, Corrections) if has_lasso(analysis) else kinds


def answer(request: SiteRound, sample: Sample) -> Release:
    exchange.require_one_row_each(sample)
    if request.round == 1:
        return (
            _fit_lasso(request, sample)
            if has_lasso(request.analysis)
            else _fit_least_squares(request, sample)
        )
    return (
        _describe(request, sample)
        if is_population_round(request.analysis, request.round)
        else _correct(request, sample)
    )


def _fit_least_squares(request: SiteRound, sample: Sample) -> Release:
    analysis, terms = request.analysis, request.analysis.model.terms
    n = require_size(
        sample, request.protection.minimums, family=request.analysis.model.distribution, terms=len(terms)
    )
    if screen_terms(sample, request.protection, terms, family=request.analysis.model.distribution):
        raise FitError("rare_terms", "Maximin needs every term, and one rests on too few patients.")
    fitted = analysis.model.distribution.fit(sample, variance="robust")
    if not fitted.estimable.all():
        raise FitError("collinear", "Maximin needs every term, and some duplicate one another.")
    loadings, residuals = analysis.loadings(), sample.y - sample.x @ fitted.coef
    errors = np.sqrt(np.sum(loadings @ fitted.cov * loadings, axis=1))
    entries = zip(analysis.target_names, loadings @ fitted.coef, errors, strict=True)
    summary = LinearModel(
        n=n,
        intercept=fitted.intercept,
        slopes=fitted.coef.tolist(),
        residual_variance=_variance(residuals, len(terms), sample.y),
        covariance=to_triangle(fitted.cov),
        estimates={name: Estimate(value=value, se=se) for name, value, se in entries},
    )
    return Release(summary, Slopes(slopes=summary.slopes) if len(analysis.schedule) > 1 else None)


def _fit_lasso(request: SiteRound, sample: Sample) -> Release:
    require_size(sample, request.protection.minimums, family=request.analysis.model.distribution, terms=0)
    x, y = lasso.shuffled(sample, request)
    rare = rare_columns(x, request.protection.minimums)
    if (unsupported(request.analysis.model.terms, x, request.protection.minimums) & ~rare).any():
        raise FitError(
            "rare_terms", "A reference level is rare or absent here. The study needs a commoner one."
        )
    x[:, rare] = 0  # their slopes would describe a few patients
    fitted = lasso.fit_for_targets(request, x, y)
    effects = lasso.estimate_targets(request.analysis, x, y, fitted, rare)
    summary = LinearModel(
        **effects.model_dump(exclude={"kind"}),
        intercept=fitted.intercept,
        slopes=fitted.slopes.tolist(),
        residual_variance=_variance(y - fitted.predict(x), int(np.count_nonzero(fitted.slopes)), y),
        covariance=(),
    )
    return Release(summary, Slopes(slopes=summary.slopes), lasso.remember(fitted))


def _variance(residuals: Floats, terms: int, y: Floats) -> float:
    if residuals.var() <= 1e-20 * y.var():
        raise FitError("collinear", "The covariates give the outcome exactly. Is it among them?")
    return float(residuals.var() * len(y) / max(0.7 * len(y), len(y) - terms - 1))


def _describe(request: SiteRound, sample: Sample) -> Release:
    n = require_size(
        sample,
        request.protection.minimums,
        family=None,
        terms=0 if has_lasso(request.analysis) else sample.x.shape[1],
    )
    x = sample.x - sample.x.mean(axis=0)
    x[:, rare_columns(sample.x, request.protection.minimums)] = 0
    references, fewest = (
        reference_sizes(request.analysis.model.terms, sample.x),
        request.protection.minimums.term_support,
    )
    rare_reference = (references > 0) & (references < fewest) & x.any(axis=0)
    if rare_reference.any() or (x.shape[1] <= limits.TERMS and isolating_terms(x, fewest).any()):
        raise FitError(
            "rare_terms", "Some terms together single out a few patients. Merge levels, or drop one."
        )
    # A model whose predictions single out a patient would give back that patient's covariates.
    models = {s: b for s, b in _slopes(request).items() if not dominated((x @ b) ** 2) and _in_range(x @ b)}
    vectors, covariance = describe_population(x, np.reshape(list(models.values()), (-1, x.shape[1])))
    note = Loadings(n=n, vectors=dict(zip(models, vectors.tolist(), strict=True)))
    summary = Population(n=n, vectors=note.vectors, covariance=to_triangle(covariance))
    return Release(summary, note if has_lasso(request.analysis) else None, request.memory)


def _in_range(predictions: Floats) -> bool:
    """Their fourth powers must fit in a message."""
    return bool(np.abs(predictions).max() < 1e12)


def _correct(request: SiteRound, sample: Sample) -> Release:
    if (known := options_of(request.analysis).covariance) is not None:
        vectors = {site: slopes @ np.array(known) for site, slopes in _slopes(request).items()}
    else:
        parts = exchange.notes(request.notes, Loadings)
        terms = sample.x.shape[1]
        vectors, _ = pool_parts({s: p for s, p in parts.items() if all_of_length(p.vectors.values(), terms)})
    if request.site not in vectors:
        raise FitError("invalid_request", "The target population did not apply this site's model.")
    rare = rare_columns(sample.x, request.protection.minimums)
    x, loadings = np.where(rare, 0, sample.x), np.where(rare, 0, list(vectors.values()))
    found = debias(x, sample.y, lasso.recall(request), loadings)
    safe = ~dominated(found.weights**2)
    values = {site: value for site, value, ok in zip(vectors, found.values, safe, strict=True) if ok}
    if request.site not in values:
        raise FitError("collinear", "These patients cannot tell the target's covariates apart.")
    return Release(Corrections(values=values, covariance=to_triangle(found.covariance[np.ix_(safe, safe)])))


def _slopes(request: SiteRound) -> dict[str, Floats]:
    terms, received = len(request.analysis.model.terms), exchange.notes(request.notes, Slopes)
    if len(received) > options_of(request.analysis).most_sources(terms):
        raise FitError("invalid_request", "The study has more sources than maximin can take.")
    return {site: np.array(note.slopes) for site, note in received.items() if len(note.slopes) == terms}
