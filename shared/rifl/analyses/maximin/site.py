"""The sites' steps: fit, describe the population, and correct a lasso's bias.

With slopes b, (p,), and the population's covariance Q, (p, p), they give the coordinator the parts of
Gamma[l, k] = b_l'Q b_k + c_l(Q b_k) + c_k(Q b_l), where c is a lasso's correction (Guo, arXiv:2011.07568).
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from rifl import limits
from rifl.analyses import exchange, lasso
from rifl.analyses.exchange import all_of_length, to_triangle
from rifl.analyses.kind import Release, SiteRound
from rifl.analyses.maximin.noise import protect_population
from rifl.analyses.maximin.rounds import has_lasso, is_population_round, options_of, pool_parts
from rifl.arrays import Floats
from rifl.disclosure.dominance import require_spread
from rifl.disclosure.estimates import protect
from rifl.disclosure.isolation import isolating_terms
from rifl.disclosure.minimums import require_size
from rifl.disclosure.noise import Noise
from rifl.disclosure.summaries import (
    Corrections,
    Estimate,
    LassoSlopes,
    LinearModel,
    Loadings,
    Population,
    Slopes,
)
from rifl.disclosure.terms import has_outliers, rare_columns, reference_sizes, screen_terms, unsupported
from rifl.disclosure.vectors import mean_noise, protect_jointly, sum_factor
from rifl.errors import FitError
from rifl.models.debiasing import debias
from rifl.models.population import describe_population
from rifl.models.sample import Sample
from rifl.schema import Tagged
from rifl.study.analysis import Analysis


def messages(analysis: Analysis) -> Sequence[type[Tagged]]:
    population = [Population] if options_of(analysis).covariance is None else []
    if has_lasso(analysis):
        return LinearModel, LassoSlopes, *population, *([Loadings] if population else []), Corrections
    return (LinearModel, Slopes, Population) if population else (LinearModel,)


def answer(request: SiteRound, sample: Sample) -> Release:
    exchange.require_one_row_each(sample)
    with exchange.collinear_as_rare(request):
        if is_population_round(request.analysis, request.round):
            return _describe(request, sample)
        if request.round > 1:
            return _correct(request, sample)
        fit = _fit_lasso if has_lasso(request.analysis) else _fit_least_squares
        return fit(request, sample)


def _fit_least_squares(request: SiteRound, sample: Sample) -> Release:
    analysis, protection, noise = request.analysis, request.protection, exchange.noise_of(request)
    terms, family = analysis.model.terms, analysis.model.distribution
    n = require_size(sample, protection.minimums, family=family, terms=len(terms))
    require_spread(sample, family, protection)
    if screen_terms(sample, protection, terms, family=family) or any(
        has_outliers(sample, at, term, protection) for at, term in enumerate(terms)
    ):
        raise FitError("rare_terms", "Maximin needs every term, and one rests on too few patients.")
    fitted = family.fit(sample, variance="robust")
    if not fitted.estimable.all():
        raise FitError("collinear", "Maximin needs every term, and some duplicate one another.")
    loadings, intercept, slopes, cov = analysis.loadings(), fitted.intercept, fitted.coef, fitted.cov
    if not protection.exact:
        # With every term released, many squares shape the sandwich. So cover them all, not the largest alone.
        influence = fitted.influence(np.eye(len(terms)))._replace(largest_square=None)
        slopes, cov = protect(slopes, cov, influence, noise.about("slopes"))
        residuals = sample.y - sample.x @ slopes
        intercept = residuals.mean() + mean_noise(residuals, noise.about("intercept"))
    errors = np.sqrt(np.sum(loadings @ cov * loadings, axis=1))
    entries = zip(analysis.target_names, loadings @ slopes, errors, strict=True)
    summary = LinearModel(
        n=protection.patients(n),
        intercept=intercept,
        slopes=slopes.tolist(),
        residual_variance=_variance(sample.y - sample.x @ fitted.coef, len(terms), sample.y, noise),
        covariance=to_triangle(cov),
        estimates={name: Estimate(value=value, se=se) for name, value, se in entries},
    )
    return Release(summary, Slopes(slopes=summary.slopes) if len(analysis.schedule) > 1 else None)


def _fit_lasso(request: SiteRound, sample: Sample) -> Release:
    model, minimums = request.analysis.model, request.protection.minimums
    require_size(sample, minimums, family=model.distribution, terms=0)
    require_spread(sample, model.distribution, request.protection)
    x, y = lasso.shuffled(sample, request)
    rare = rare_columns(x, minimums)
    if (unsupported(model.terms, x, minimums) & ~rare).any():
        raise FitError(
            "rare_terms", "A reference level is rare or absent here. The study needs a commoner one."
        )
    x[:, rare] = 0  # their slopes would describe a few patients
    fitted = lasso.fit_for_targets(request, x, y)
    effects = lasso.estimate_targets(request, x, y, fitted, rare)
    released, kept = lasso.perturbed(request, x, y, fitted), int(np.count_nonzero(fitted.slopes))
    summary = LinearModel(
        **effects.model_dump(exclude={"kind"}),
        intercept=released.intercept,
        slopes=released.slopes.tolist(),
        residual_variance=_variance(y - fitted.predict(x), kept, y, exchange.noise_of(request)),
        covariance=(),
    )
    return Release(summary, Slopes(slopes=summary.slopes), lasso.remember(released))


def _variance(residuals: Floats, terms: int, y: Floats, noise: Noise) -> float:
    if residuals.var() <= 1e-20 * y.var():
        raise FitError("collinear", "The covariates give the outcome exactly. Is it among them?")
    factor = sum_factor((residuals - residuals.mean()) ** 2, noise.about("residual variance"))
    return float(residuals.var() * len(y) / max(0.7 * len(y), len(y) - terms - 1)) * factor


def _describe(request: SiteRound, sample: Sample) -> Release:
    protection, with_lasso, terms = request.protection, has_lasso(request.analysis), sample.x.shape[1]
    n = require_size(sample, protection.minimums, family=None, terms=0 if with_lasso else terms)
    x = sample.x - sample.x.mean(axis=0)
    x[:, rare_columns(sample.x, protection.minimums)] = 0
    if _singles_out(request, sample, x):
        raise FitError(
            "rare_terms", "Some terms together single out a few patients. Merge levels, or drop one."
        )
    # A model whose predictions single out a patient would give back that patient's covariates.
    models = {
        site: slopes
        for site, slopes in _slopes(request).items()
        if _in_range(predictions := x @ slopes) and not exchange.dominated_at(request, predictions**2)
    }
    slopes = np.reshape(list(models.values()), (-1, terms))
    vectors, covariance = describe_population(x, slopes)
    if models and not protection.exact:
        vectors, covariance = protect_population(x, slopes, vectors, covariance, exchange.noise_of(request))
    note = Loadings(n=protection.patients(n), vectors=dict(zip(models, vectors.tolist(), strict=True)))
    summary = Population(n=note.n, vectors=note.vectors, covariance=to_triangle(covariance))
    return Release(summary, note if with_lasso else None, request.memory)


def _singles_out(request: SiteRound, sample: Sample, x: Floats) -> bool:
    """Whether a few patients differ from the rest in a combination of terms; under protection, or none do."""
    exact, fewest = request.protection.exact, request.protection.minimums.term_support
    references = reference_sizes(request.analysis.model.terms, sample.x)[x.any(axis=0)]
    if ((references >= (1 if exact else 0)) & (references < fewest)).any():
        return True
    n, p = x.shape
    if p > limits.TERMS or n < fewest * (p + 1):
        return False
    return bool(isolating_terms(x, fewest).any()) or (not exact and exchange.has_duplicates(x))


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
    safe = ~exchange.dominated_at(request, found.weights**2)
    if request.site not in (sites := list(compress(vectors, safe))):
        raise FitError("collinear", "These patients cannot tell the target's covariates apart.")
    values, covariance = protect_jointly(
        found.values[safe],
        found.covariance[np.ix_(safe, safe)],
        [found.weights[safe] * found.largest_residuals],  # the model has left, and moves no more
        exchange.noise_of(request).about("corrections"),
    )
    corrections = dict(zip(sites, values.tolist(), strict=True))
    return Release(Corrections(values=corrections, covariance=to_triangle(covariance)))


def _slopes(request: SiteRound) -> dict[str, Floats]:
    terms, received = len(request.analysis.model.terms), exchange.notes(request.notes, Slopes)
    if len(received) > options_of(request.analysis).most_sources(terms):
        raise FitError("invalid_request", "The study has more sources than maximin can take.")
    return {site: np.array(note.slopes) for site, note in received.items() if len(note.slopes) == terms}
