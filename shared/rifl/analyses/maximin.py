"""Maximin: the linear model that does best under the worst mixture of the sites.

Sources fit their models; the population that the model is for multiplies them by its covariance; sources
that fitted a lasso then correct its bias along those vectors. A known covariance spares the second round.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar, cast

import numpy as np

from rifl import limits
from rifl.analyses import exchange, lasso_site
from rifl.analyses.disclosure import require_size, screen_terms
from rifl.analyses.exchange import all_of_length, expect, require, summaries, to_triangle
from rifl.analyses.isolation import isolating_terms
from rifl.analyses.maximin_result import summarise
from rifl.analyses.steps import Release, Role, Step, Transcript
from rifl.arrays import Floats, Ints
from rifl.errors import FitError
from rifl.inference.maximin import estimate_gamma
from rifl.models.debiasing import debias
from rifl.models.families import FAMILIES
from rifl.models.population import describe_population
from rifl.models.sample import Sample
from rifl.results.findings import Conclusion
from rifl.study.options import Maximin
from rifl.study.study import Study
from rifl.wire.outbound import (
    Answer,
    Corrections,
    Estimate,
    LinearModel,
    Loadings,
    Population,
    Shared,
    Slopes,
)

Part = TypeVar("Part", Loadings, Population)


def schedule(study: Study) -> Sequence[Role]:
    rounds: list[Role] = ["sources"]
    if _options(study).covariance is None:
        rounds.append("target" if study.target_site else "sources")
    return (*rounds, "sources") if _lasso(study) else rounds


def seen_by_peers(study: Study) -> str:
    target = study.target_site
    receiver = f"The target site, {target}," if target else "Every other site"
    covariance = "the target's covariate covariance" if target else "each site's covariate covariance"
    relayed = (
        f"{receiver} receives each site's slopes.",
        f"Every site then receives {covariance} multiplied by each set of slopes.",
    )
    published = "If a site takes most of the weight, the intervals that all sites receive describe its model."
    return " ".join([*relayed[: len(schedule(study)) - 1], published])


def answer(step: Step, sample: Sample) -> Release:
    exchange.require_one_row_each(sample)
    if step.round == 1:
        return _fit_lasso(step, sample) if _lasso(step.study) else _fit_least_squares(step, sample)
    return _describe(step, sample) if _describes(step.study, step.round) else _correct(step, sample)


def _fit_least_squares(step: Step, sample: Sample) -> Release:
    study, terms = step.study, step.study.model.terms
    n = require_size(sample, step.minimums, family="gaussian", terms=len(terms))
    if screen_terms(sample, step.minimums, terms, family="gaussian"):
        raise FitError("rare_terms", "Maximin needs every term, and one rests on too few patients.")
    fitted = FAMILIES["gaussian"].fit(sample, variance="robust")
    if not fitted.estimable.all():
        raise FitError("collinear", "Maximin needs every term, and some duplicate one another.")
    loadings, residuals = exchange.target_loadings(study), sample.y - sample.x @ fitted.coef
    errors = np.sqrt(np.sum(loadings @ fitted.cov * loadings, axis=1))
    entries = zip(exchange.target_names(study), loadings @ fitted.coef, errors, strict=True)
    summary = LinearModel(
        n=n,
        intercept=fitted.intercept,
        slopes=fitted.coef.tolist(),
        residual_variance=_variance(residuals, len(terms), sample.y),
        covariance=to_triangle(fitted.cov),
        estimates={name: Estimate(value=value, se=se) for name, value, se in entries},
    )
    return Release(summary, Slopes(slopes=summary.slopes) if len(schedule(study)) > 1 else None)


def _fit_lasso(step: Step, sample: Sample) -> Release:
    require_size(sample, step.minimums, family="gaussian", terms=0)
    x, y = lasso_site.shuffled(sample, step)
    rare = exchange.rare_columns(x, step.minimums)
    if (exchange.unsupported(step.study, x, step.minimums) & ~rare).any():
        raise FitError(
            "rare_terms", "A reference level is rare or absent here. The study needs a commoner one."
        )
    x[:, rare] = 0  # their slopes would describe a few patients
    fitted = lasso_site.fit_for_targets(step, x, y)
    effects = lasso_site.estimate_targets(step.study, x, y, fitted, rare)
    summary = LinearModel(
        **effects.model_dump(exclude={"kind"}),
        intercept=fitted.intercept,
        slopes=fitted.slopes.tolist(),
        residual_variance=_variance(y - fitted.predict(x), int(np.count_nonzero(fitted.slopes)), y),
        covariance=(),
    )
    return Release(summary, Slopes(slopes=summary.slopes), lasso_site.remember(fitted))


def _variance(residuals: Floats, terms: int, y: Floats) -> float:
    if residuals.var() <= 1e-20 * y.var():
        raise FitError("collinear", "The covariates give the outcome exactly. Is it among them?")
    return float(residuals.var() * len(y) / max(0.7 * len(y), len(y) - terms - 1))


def _describe(step: Step, sample: Sample) -> Release:
    n = require_size(sample, step.minimums, family=None, terms=0 if _lasso(step.study) else sample.x.shape[1])
    x = sample.x - sample.x.mean(axis=0)
    x[:, exchange.rare_columns(sample.x, step.minimums)] = 0
    references, fewest = exchange.reference_sizes(step.study, sample.x), step.minimums.term_support
    rare_reference = (references > 0) & (references < fewest) & x.any(axis=0)
    if rare_reference.any() or (x.shape[1] <= limits.TERMS and isolating_terms(x, fewest).any()):
        raise FitError(
            "rare_terms", "Some terms together single out a few patients. Merge levels, or drop one."
        )
    # A model whose predictions single out a patient would give back that patient's covariates.
    models = {
        s: b for s, b in _slopes(step).items() if not exchange.dominated((x @ b) ** 2) and _in_range(x @ b)
    }
    vectors, covariance = describe_population(x, np.reshape(list(models.values()), (-1, x.shape[1])))
    note = Loadings(n=n, vectors=dict(zip(models, vectors.tolist(), strict=True)))
    summary = Population(n=n, vectors=note.vectors, covariance=to_triangle(covariance))
    return Release(summary, note if _lasso(step.study) else None, step.memory)


def _in_range(predictions: Floats) -> bool:
    """Their fourth powers must fit in a message."""
    return bool(np.abs(predictions).max() < 1e12)


def _correct(step: Step, sample: Sample) -> Release:
    if (known := _options(step.study).covariance) is not None:
        vectors = {site: slopes @ np.array(known) for site, slopes in _slopes(step).items()}
    else:
        parts = exchange.notes(step.notes, Loadings)
        terms = sample.x.shape[1]
        vectors, _ = _pool({s: p for s, p in parts.items() if all_of_length(p.vectors.values(), terms)})
    if step.site not in vectors:
        raise FitError("invalid_request", "The target population did not apply this site's model.")
    rare = exchange.rare_columns(sample.x, step.minimums)
    x, loadings = np.where(rare, 0, sample.x), np.where(rare, 0, list(vectors.values()))
    found = debias(x, sample.y, lasso_site.recall(step), loadings)
    safe = ~exchange.dominated(found.weights**2)
    values = {site: value for site, value, ok in zip(vectors, found.values, safe, strict=True) if ok}
    if step.site not in values:
        raise FitError("collinear", "These patients cannot tell the target's covariates apart.")
    return Release(Corrections(values=values, covariance=to_triangle(found.covariance[np.ix_(safe, safe)])))


def _slopes(step: Step) -> dict[str, Floats]:
    terms, received = len(step.study.model.terms), exchange.notes(step.notes, Slopes)
    if len(received) > _options(step.study).most_sources(terms):
        raise FitError("invalid_request", "The study has more sources than maximin can take.")
    return {site: np.array(note.slopes) for site, note in received.items() if len(note.slopes) == terms}


def _pool(parts: Mapping[str, Part]) -> tuple[dict[str, Floats], list[tuple[float, Part]]]:
    """Vectors for the models that most parts of the population applied, and the shares of those that
    applied them all. So one part, or one model, cannot spoil the rest."""
    votes = Counter(site for part in parts.values() for site in part.vectors)
    sites = sorted(site for site, count in votes.items() if count > len(parts) / 2)
    whole = [part for part in parts.values() if part.vectors.keys() >= set(sites)]
    shares = [(part.n / sum(other.n for other in whole), part) for part in whole]
    vectors = {site: np.sum([share * np.array(p.vectors[site]) for share, p in shares], 0) for site in sites}
    return vectors if whole else {}, shares


def check(study: Study, answer: Answer, shared: Shared | None, earlier: Transcript) -> None:
    terms, note = len(study.model.terms), None
    if not earlier:
        model = expect(answer.summary, LinearModel)
        require(len(model.slopes) == terms, "one slope for each term")
        lasso_site.require_targets(model, study)
        exchange.require_covariance(model.covariance, 0 if _lasso(study) else terms)
        note = cast(Shared, Slopes(slopes=model.slopes))
    elif _describes(study, len(earlier) + 1):
        part = expect(answer.summary, Population)
        require(part.vectors.keys() <= summaries(earlier[0], LinearModel).keys(), "the sources' models only")
        require(all_of_length(part.vectors.values(), terms), "one entry for each term")
        exchange.require_covariance(part.covariance, len(part.vectors) * (len(part.vectors) + 1) // 2)
        note = Loadings(n=part.n, vectors=part.vectors)
    else:
        found = expect(answer.summary, Corrections)
        require(found.values.keys() <= summaries(earlier[0], LinearModel).keys(), "the sources' models only")
        exchange.require_covariance(found.covariance, len(found.values))
    last = len(earlier) + 1 == len(schedule(study))
    require(shared == (None if last else note), "a note that repeats its summary, except in the last round")


def conclude(study: Study, roster: Sequence[str], transcript: Transcript, seed: int) -> Conclusion:
    models = summaries(transcript[0], LinearModel)
    shares: list[tuple[float, Population]] = []
    if (known := _options(study).covariance) is not None:
        vectors = {site: np.array(model.slopes) @ np.array(known) for site, model in models.items()}
    else:
        vectors, shares = _pool(summaries(transcript[1], Population))
    corrected = summaries(transcript[-1], Corrections)
    sites = _mutual(vectors, corrected) if _lasso(study) else list(vectors)
    if not 2 <= len(sites) <= _options(study).most_sources(len(study.model.terms)):
        return summarise(study, roster, transcript, {}, None, seed)

    slopes, loadings = np.array([models[s].slopes for s in sites]), np.array([vectors[s] for s in sites])
    if _lasso(study):
        corrections = np.array([[corrected[site].values[other] for other in sites] for site in sites])
        own = [
            _submatrix(corrected[s].covariance, np.searchsorted(sorted(corrected[s].values), sites))
            for s in sites
        ]
    else:
        own = [loadings @ exchange.from_triangle(models[site].covariance) @ loadings.T for site in sites]
        corrections = np.zeros((len(sites), len(sites)))
    gamma = estimate_gamma(
        slopes @ loadings.T,
        corrections,
        np.array(own),
        sum(
            share**2 * _submatrix(part.covariance, _pairs(sorted(part.vectors), sites))
            for share, part in shares
        ),
        smallest_site=min(models[site].n for site in sites),
        unit=float(np.median([models[site].residual_variance for site in sites])),
    )
    return summarise(study, roster, transcript, {site: models[site] for site in sites}, gamma, seed)


def _mutual(vectors: Mapping[str, Floats], corrected: Mapping[str, Corrections]) -> list[str]:
    """Sites that all corrected along one another's vectors. The one in most incomplete pairs goes first."""
    sites = [site for site in vectors if site in corrected]
    while gaps := [(a, b) for a in sites for b in sites if b not in corrected[a].values]:
        sites.remove(Counter(site for pair in gaps for site in pair).most_common(1)[0][0])
    return sites


def _pairs(applied: Sequence[str], kept: Sequence[str]) -> Ints:
    """Where the pairs of `kept` stand among the pairs of `applied`."""
    first, second = np.triu_indices(len(applied))
    inside = np.isin(applied, kept)
    return np.flatnonzero(inside[first] & inside[second])


def _submatrix(triangle: Sequence[Sequence[float]], rows: Ints) -> Floats:
    return exchange.from_triangle(triangle)[np.ix_(rows, rows)]


def _describes(study: Study, round: int) -> bool:
    return round == 2 and _options(study).covariance is None


def _options(study: Study) -> Maximin:
    return cast(Maximin, study.analysis)


def _lasso(study: Study) -> bool:
    return _options(study).uses_lasso(len(study.model.terms))
