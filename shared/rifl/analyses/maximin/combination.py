"""The coordinator's step: from the sites' messages to the matrix Gamma."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from rifl.analyses import exchange, lasso
from rifl.analyses.exchange import all_of_length, expect, require, summaries
from rifl.analyses.kind import Conclusion, Transcript
from rifl.analyses.maximin.intervals import summarise
from rifl.analyses.maximin.rounds import has_lasso, is_population_round, options_of, pool_parts
from rifl.arrays import Floats, Ints
from rifl.disclosure.summaries import Corrections, LinearModel, Loadings, Population, Shared, Slopes, Summary
from rifl.inference.maximin import estimate_gamma
from rifl.study.analysis import Analysis


def check(
    analysis: Analysis, site: str, summary: Summary, shared: Shared | None, earlier: Transcript
) -> None:
    terms, note = len(analysis.model.terms), None
    if not earlier:
        model = expect(summary, LinearModel)
        require(len(model.slopes) == terms, "one slope for each term")
        lasso.require_targets(model, analysis)
        exchange.require_covariance(model.covariance, 0 if has_lasso(analysis) else terms)
        note = cast(Shared, Slopes(slopes=model.slopes))
    elif is_population_round(analysis, len(earlier) + 1):
        part = expect(summary, Population)
        require(part.vectors.keys() <= summaries(earlier[0], LinearModel).keys(), "the sources' models only")
        require(all_of_length(part.vectors.values(), terms), "one entry for each term")
        exchange.require_covariance(part.covariance, len(part.vectors) * (len(part.vectors) + 1) // 2)
        note = Loadings(n=part.n, vectors=part.vectors)
    else:
        found = expect(summary, Corrections)
        require(found.values.keys() <= summaries(earlier[0], LinearModel).keys(), "the sources' models only")
        exchange.require_covariance(found.covariance, len(found.values))
    last = len(earlier) + 1 == len(analysis.schedule)
    require(shared == (None if last else note), "a note that repeats its summary, except in the last round")


def combine(analysis: Analysis, roster: Sequence[str], transcript: Transcript, seed: int) -> Conclusion:
    models = summaries(transcript[0], LinearModel)
    shares: list[tuple[float, Population]] = []
    if (known := options_of(analysis).covariance) is not None:
        vectors = {site: np.array(model.slopes) @ np.array(known) for site, model in models.items()}
    else:
        vectors, shares = pool_parts(summaries(transcript[1], Population))
    corrected = summaries(transcript[-1], Corrections)
    sites = _mutual(vectors, corrected) if has_lasso(analysis) else list(vectors)
    if not 2 <= len(sites) <= options_of(analysis).most_sources(len(analysis.model.terms)):
        return summarise(analysis, roster, transcript, {}, None, seed)

    slopes, loadings = np.array([models[s].slopes for s in sites]), np.array([vectors[s] for s in sites])
    if has_lasso(analysis):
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
    return summarise(analysis, roster, transcript, {site: models[site] for site in sites}, gamma, seed)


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
