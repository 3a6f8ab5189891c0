"""The paper's resampled interval, with its authors' tuning.

    interval = union over kept resamples m of  pool(V_m) +- z(alpha - nu) SE,    nu = alpha / 20

A resample is kept if its voting matrix has a clique of h sites, and V_m holds the sites with h votes.

The paper adds a normal error to each statistic of each pair, and votes at rho * T. A pair therefore
votes with a known probability that rises with rho, independently of the other pairs. Comparing one
uniform number with that probability gives the same graphs in law, jointly over rho. The number is a
hash of the seed, the resample and the pair, so it serves every rho without being stored.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from rifl.arrays import Bools, Floats, Ints
from rifl.compiled import compiled
from rifl.inference.cliques import NO, UNDECIDED, Bits, decide, degree, fill, mirror, workspace
from rifl.inference.sites import TargetEstimates
from rifl.inference.votes import PairwiseTests

RHOS = tuple(step / 40 for step in range(8, 49))  # 0.2, 0.225, ..., 1.2
_VOTING_SHARE = 1 / 20  # nu / alpha
_KEEP_ONE_IN = 10
_UNIFORM_RANGE = 2**53
_PILOT, _PILOT_KEEPS = 32, 5  # a first guess at rho, which errs high because stepping down is cheaper


class Resampling(NamedTuple):
    lower: float
    upper: float
    rho: float
    scores: Floats
    kept: int
    undecided: int


class _Kept(NamedTuple):
    resamples: Ints
    selected: Bools  # (kept, n): the sites with a majority of votes
    undecided: int


def resample(
    estimates: TargetEstimates, pairwise: PairwiseTests, size: int, resamples: int, seed: int
) -> Resampling | None:
    """None if no rho keeps a tenth of the resamples. `size` is the majority."""
    nu = pairwise.alpha * _VOTING_SHARE
    threshold, sites = pairwise.threshold(nu), len(estimates.rows)
    # Sites with few conflicts come first, which tightens the clique search's greedy bound.
    order = np.argsort(np.minimum(pairwise.dissimilarity, threshold).sum(axis=1), kind="stable")
    later, earlier = np.nonzero(np.tri(sites, k=-1, dtype=bool))
    statistics = np.abs(
        [z[order[later], order[earlier]] for z in (pairwise.target_z, pairwise.model_z) if z is not None]
    )
    key, space = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0], workspace(sites)

    def keep(step: int, among: Ints) -> _Kept:
        reach = RHOS[step] * threshold
        chances = (ndtr(reach - statistics) - ndtr(-reach - statistics)).prod(axis=0)
        chances = np.ceil(chances * _UNIFORM_RANGE).astype(np.int64)
        verdicts, selected = _vote(chances, sites, size, among, key, _node_budget(sites), space)
        kept = verdicts != NO
        return _Kept(among[kept], selected[kept], int((verdicts == UNDECIDED).sum()))

    every, needed, last = np.arange(resamples), -(-resamples // _KEEP_ONE_IN), len(RHOS) - 1
    step = bisect_left(
        range(last), _PILOT_KEEPS, key=lambda step: len(keep(step, np.arange(_PILOT)).resamples)
    )
    kept = keep(step, every)
    while step > 0 and len(kept.resamples) >= needed:
        fewer = keep(step - 1, kept.resamples)
        if len(fewer.resamples) < needed:
            break
        step, kept = step - 1, fewer
    while len(kept.resamples) < needed:
        if step == last:
            return None
        step += 1
        kept = keep(step, every)

    selected = kept.selected[:, np.argsort(order)]
    centres, errors = estimates.pool(selected / estimates.own_variances)
    margins = -ndtri((pairwise.alpha - nu) / 2) * errors
    lower, upper = float((centres - margins).min()), float((centres + margins).max())
    return Resampling(lower, upper, RHOS[step], selected.mean(axis=0), len(selected), kept.undecided)


def _node_budget(sites: int) -> int:
    """Branches for one resample. Past 300 sites each costs more, and more resamples need them all."""
    return min(2000, 2000 * 300**4 // sites**4)


@compiled
def _uniform(key: np.uint64, counter: np.uint64) -> np.int64:
    """Output number `counter` of SplitMix64, from 0 to under _UNIFORM_RANGE."""
    bits = key + counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))


@compiled
def _vote(
    chances: Ints, sites: int, size: int, resamples: Ints, key: np.uint64, nodes: int, space: Bits
) -> tuple[Ints, Bools]:
    """For each resample: whether it has a clique of `size`, and the sites with that many votes.

    `chances`, out of _UNIFORM_RANGE, runs over the pairs (1, 0), (2, 0), (2, 1), ...
    """
    verdicts, selected = np.zeros(len(resamples), np.int64), np.zeros((len(resamples), sites), np.bool_)
    conflicts = np.zeros((sites, space.shape[2]), np.int64)
    for row in range(len(resamples)):
        start, supported = np.uint64(resamples[row] * len(chances)), 0
        for site in range(sites):
            for word in range(space.shape[2]):
                first, bits = np.uint64(site * (site - 1) // 2 + 64 * word), np.int64(0)
                # Unsigned indices and one running result let the compiler use vector instructions.
                for bit in range(np.uint64(max(min(site - 64 * word, 64), 0))):
                    bits |= np.int64(_uniform(key, start + first + bit) >= chances[first + bit]) << np.int64(
                        bit
                    )
                conflicts[site, word] = bits
        mirror(conflicts)
        fill(space, sites)
        for site in range(sites):
            selected[row, site] = sites - degree(conflicts, site, space, 0) >= size
            supported += selected[row, site]
        verdicts[row] = decide(conflicts, size, nodes, space)[0] if supported >= size else NO
    return verdicts, selected
