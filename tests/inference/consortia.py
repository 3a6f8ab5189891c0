"""Small simulated consortia, and the guaranteed interval by brute force."""

from itertools import combinations
from math import comb

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc, chdtri, ndtri

from rifl.inference import guaranteed
from rifl.inference.engine import infer
from rifl.inference.inputs import Assumption, Evidence, Outputs

HEADLINE = Outputs(resamples=0, curve=False, comparators=False, diagnostics=False, ladder=False)


def consortium(seed, sites, terms=1, off=0, shift=4.0, spread=0.5, **fields):
    """The truth is zero. The last `off` sites are shifted on the first term; covariances differ in shape."""
    random = np.random.default_rng(seed)
    scales = random.lognormal(0, spread / 2, sites)
    factors = (np.eye(terms) + 0.3 * np.tril(random.normal(size=(sites, terms, terms)), -1)) * scales[
        :, None, None
    ]
    estimates = (factors @ random.normal(size=(sites, terms, 1)))[:, :, 0]
    estimates[sites - off :, 0] += shift
    names, labels = [f"s{site}" for site in range(sites)], [f"x{term}" for term in range(terms)]
    covariances = factors @ factors.transpose(0, 2, 1)
    return Evidence(names, labels, estimates, covariances, **{"sizes": np.ceil(200 / scales**2), **fields})


def one_term(values, errors=1.0, **fields):
    values = np.array(values, float)
    variances = np.broadcast_to(np.square(errors), len(values)).astype(float)
    names = [f"s{site}" for site in range(len(values))]
    return Evidence(names, ["x0"], values[:, None], variances[:, None, None], **fields)


def first(evidence, outputs=None, target="x0", **assumed):
    return infer(evidence, [target], Assumption(**{"agree_on": "model", **assumed}), 1, outputs)[0]


def _p(evidence, members, terms):
    """Of the hypothesis that these sites share these terms, by generalised least squares."""
    members = list(members)
    given = np.ones(evidence.estimates.shape, bool) if evidence.available is None else evidence.available
    own = [[term for term in terms if given[site, term]] for site in members]
    values = np.concatenate([evidence.estimates[site, at] for site, at in zip(members, own, strict=True)])
    covariance = block_diag(
        *(evidence.covariances[s][np.ix_(at, at)] for s, at in zip(members, own, strict=True))
    )
    if evidence.shared is not None:
        covariance = covariance + evidence.shared[np.ix_(members, members)]
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    design = whiten @ np.eye(len(evidence.terms))[np.concatenate(own)]
    fit, _, rank, _ = np.linalg.lstsq(design, whiten @ values)
    return (
        chdtrc(len(values) - rank, ((whiten @ values - design @ fit) ** 2).sum()) if len(values) > rank else 1
    )


def plausible_sets(evidence, sets, pair_size=None):
    """Each plausible set among `sets`, with its interval for the first term."""
    sites, terms = evidence.estimates.shape
    free = evidence.weights is None and evidence.shared is None
    level = guaranteed.split_alpha(0.05, sites, terms > 1, True, free)
    pair_p = {pair: _p(evidence, pair, range(terms)) for pair in combinations(range(sites), 2)}
    covariance = np.diag(evidence.covariances[:, 0, 0])
    values, precisions = evidence.estimates[:, 0], 1 / covariance.diagonal()
    covariance = covariance + (0 if evidence.shared is None else evidence.shared)
    for members in sets:
        pair_level = level.pairs / max(comb(pair_size or len(members), 2), 1)
        power = guaranteed.weight_power(sites - (pair_size or len(members))) if free else 1
        weights = precisions**power if evidence.weights is None else evidence.weights
        if (
            all(pair_p[pair] >= pair_level for pair in combinations(members, 2))
            and (power < 1 or _p(evidence, members, [0]) >= level.target)
            and (terms == 1 or _p(evidence, members, range(terms)) >= level.vector)
        ):
            shares = weights * np.isin(range(sites), members) / weights[list(members)].sum()
            centre, margin = (
                shares @ evidence.estimates[:, 0],
                -ndtri(0.0225) * np.sqrt(shares @ covariance @ shares),
            )
            lower, upper = centre - margin, centre + margin
            if power < 1:  # keep the x with sum(precision (value - x)^2) within the limit
                p, b = precisions[list(members)], values[list(members)]
                roots = np.roots([p.sum(), -2 * p @ b, p @ b**2 - chdtri(len(members), level.target)])
                if np.iscomplexobj(roots):
                    continue
                lower, upper = max(lower, roots.min()), min(upper, roots.max())
            if lower <= upper:
                yield members, lower, upper


def hull(found):
    return (min(lower for _, lower, _ in found), max(upper for *_, upper in found)) if found else None


def sets_of_at_least(size, sites):
    return [members for count in range(size, sites + 1) for members in combinations(range(sites), count)]


def ends(interval):
    return interval and (interval.lower, interval.upper)
