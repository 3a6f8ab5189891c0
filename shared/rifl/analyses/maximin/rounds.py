"""What both ends know of maximin's rounds."""

from collections import Counter
from collections.abc import Mapping
from typing import TypeVar, cast

import numpy as np

from rifl.arrays import Floats
from rifl.disclosure.summaries import Loadings, Population
from rifl.study.analysis import Analysis
from rifl.study.options import Maximin

PopulationPart = TypeVar("PopulationPart", Loadings, Population)


def pool_parts(
    parts: Mapping[str, PopulationPart],
) -> tuple[dict[str, Floats], list[tuple[float, PopulationPart]]]:
    """Vectors for the models that most parts of the population applied, and the shares of those that
    applied them all. So one part, or one model, cannot spoil the rest."""
    votes = Counter(site for part in parts.values() for site in part.vectors)
    sites = sorted(site for site, count in votes.items() if count > len(parts) / 2)
    whole = [part for part in parts.values() if part.vectors.keys() >= set(sites)]
    shares = [(part.n / sum(other.n for other in whole), part) for part in whole]
    vectors = {site: np.sum([share * np.array(p.vectors[site]) for share, p in shares], 0) for site in sites}
    return vectors if whole else {}, shares


def is_population_round(analysis: Analysis, round: int) -> bool:
    return round == 2 and options_of(analysis).covariance is None


def options_of(analysis: Analysis) -> Maximin:
    return cast(Maximin, analysis.options)


def has_lasso(analysis: Analysis) -> bool:
    return options_of(analysis).uses_lasso(len(analysis.model.terms))
