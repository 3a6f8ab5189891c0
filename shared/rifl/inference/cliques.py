"""Cliques of a voting graph, found with bounded work.

Votes are dense, so the search runs on the conflicts between sites, held as bitsets: (n, words) of 64
bits. A clique is then a set with no conflict inside it.
"""

from typing import Any, TypeAlias

import networkx as nx
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from rifl.arrays import Bools, Ints
from rifl.compiled import compiled

Bits: TypeAlias = NDArray[np.int64]

NO, YES, UNDECIDED = 0, 1, 2
_NETWORKX_SITES = 21  # at most 3^7 maximal cliques to list


def node_budget(sites: int) -> int:
    """Branches for one decision. Each costs sites^2, so the largest graphs get just one descent."""
    return max(sites, min(2000, 200_000_000 // sites**2))


def conflicts_of(votes: Bools) -> Bits:
    sites = len(votes)
    padded = np.zeros((sites, -(-sites // 64) * 64), bool)
    padded[:, :sites] = ~votes
    return np.packbits(padded, axis=1, bitorder="little").view("<i8").astype(np.int64)


def largest_clique(votes: Bools) -> Ints:
    """A maximum clique; in a large graph that resists the search, the largest that was found."""
    sites = len(votes)
    if votes.all():
        return np.arange(sites)
    if sites <= _NETWORKX_SITES:
        graph: nx.Graph[int] = nx.empty_graph(sites)
        graph.add_edges_from((one, other) for one, other in np.argwhere(np.triu(votes, 1)).tolist())
        return np.array(min((sorted(c) for c in nx.find_cliques(graph)), key=lambda c: (-len(c), c)))
    conflicts, space = conflicts_of(votes), workspace(sites)
    best, too_large = np.zeros(1, np.int64), sites
    while len(best) + 1 < too_large:
        size = (len(best) + too_large) // 2
        fill(space, sites)
        if decide(conflicts, size, 10 * node_budget(sites), space)[0] == YES:
            best = np.flatnonzero(np.unpackbits(space[0, 1].astype("<i8").view(np.uint8), bitorder="little"))
        else:
            too_large = size
    return best


def in_some_clique(votes: Bools, size: int) -> Bools:
    """False for the sites that are proved to lie in no clique of `size`."""
    if votes.all():
        return np.full(len(votes), len(votes) >= size)
    return _in_some_clique(conflicts_of(votes), size, 2 * node_budget(len(votes)), workspace(len(votes)))


def workspace(sites: int) -> Bits:
    """For each depth of the search: the sites still open, the sites taken, and two rows of scratch."""
    return np.zeros((sites + 2, 4, -(-sites // 64)), np.int64)


@intrinsic  # type: ignore[untyped-decorator]
def _popcount(_: Any, word: Any) -> Any:
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@compiled
def lowest(word: int) -> int:
    return int(_popcount((word & -word) - 1))


@compiled
def degree(conflicts: Bits, site: int, space: Bits, depth: int) -> int:
    """How many of the open sites conflict with this one."""
    total = 0
    for word in range(conflicts.shape[1]):
        total += _popcount(conflicts[site, word] & space[depth, 0, word])
    return total


@compiled
def fill(space: Bits, sites: int) -> None:
    """Open every site and take none."""
    for word in range(space.shape[2]):
        space[0, 0, word] = -1 if sites >= 64 * (word + 1) else (1 << (sites & 63)) - 1
        space[0, 1, word] = 0


@compiled
def mirror(conflicts: Bits) -> None:
    """Copy the lower triangle into the empty upper one."""
    sites, words = conflicts.shape
    if words == 1:
        for site in range(sites):
            for other in range(site):
                conflicts[other, 0] |= (conflicts[site, 0] >> other & 1) << site
        return
    block = np.empty(64, np.int64)
    for row in range(words):
        for column in range(row + 1):
            for bit in range(64):
                block[bit] = conflicts[64 * row + bit, column] if 64 * row + bit < sites else 0
            _transpose(block)
            for bit in range(min(64, sites - 64 * column)):
                conflicts[64 * column + bit, row] |= block[bit]


@compiled
def _transpose(block: Bits) -> None:
    """Of 64 x 64 bits, by swapping ever smaller quarters. Warren, Hacker's Delight, section 7-3."""
    width, mask = 32, 0xFFFFFFFF
    while width:
        for start in range(0, 64, 2 * width):
            for row in range(start, start + width):
                swapped = ((block[row] >> width) ^ block[row + width]) & mask
                block[row] ^= swapped << width
                block[row + width] ^= swapped
        width >>= 1
        mask ^= mask << width


@compiled
def decide(conflicts: Bits, size: int, nodes: int, space: Bits) -> tuple[int, int]:
    """Is there a clique of `size`, starting from `space[0]`? Also, how many nodes were not needed.

    A clique that is found is left in `space[0, 1]`.
    """
    words, depth = conflicts.shape[1], 0
    for left in range(nodes, 0, -1):
        taken, still_open, worst = _reduce(conflicts, size, space, depth)
        if taken >= size:
            for word in range(words):
                space[0, 1, word] = space[depth, 1, word]
            return YES, left
        if taken + still_open < size or taken + _cover(conflicts, size - taken, space, depth) < size:
            depth -= 1
            if depth < 0:
                return NO, left
            continue
        # Try first without the site that has most conflicts; this depth keeps the branch that takes it.
        space[depth, 0, worst >> 6] &= ~(1 << (worst & 63))
        for word in range(words):
            space[depth + 1, 0, word], space[depth + 1, 1, word] = (
                space[depth, 0, word],
                space[depth, 1, word],
            )
            space[depth, 0, word] &= ~conflicts[worst, word]
        space[depth, 1, worst >> 6] |= 1 << (worst & 63)
        depth += 1
    return UNDECIDED, 0


@compiled
def _reduce(conflicts: Bits, size: int, space: Bits, depth: int) -> tuple[int, int, int]:
    """Take sites with at most one conflict, and close those with too many, until nothing changes.

    Returns how many are taken, how many stay open, and the open site with most conflicts.
    """
    words, taken, still_open, worst = conflicts.shape[1], 0, 0, 0
    for word in range(words):
        still_open += _popcount(space[depth, 0, word])
        taken += _popcount(space[depth, 1, word])
    before = -1
    while still_open != before and taken + still_open >= size:
        before, most = still_open, 0
        for word in range(words):
            waiting = space[depth, 0, word]
            while waiting:
                bit, site = waiting & -waiting, 64 * word + lowest(waiting)
                against = degree(conflicts, site, space, depth)
                if taken + still_open - against < size:
                    space[depth, 0, word] ^= bit
                    still_open -= 1
                elif against <= 1:
                    space[depth, 0, word] ^= bit
                    space[depth, 1, word] |= bit
                    for other in range(words):
                        space[depth, 0, other] &= ~conflicts[site, other]
                    taken, still_open = taken + 1, still_open - 1 - against
                elif against > most:
                    most, worst = against, site
                waiting &= space[depth, 0, word] & ~bit
    return taken, still_open, worst


@compiled
def _cover(conflicts: Bits, enough: int, space: Bits, depth: int) -> int:
    """Split the open sites into groups in mutual conflict. A clique has at most one site from each."""
    words, groups = conflicts.shape[1], 0
    left, joinable = 2, 3
    for word in range(words):
        space[0, left, word] = space[depth, 0, word]
    for first in range(words):
        while space[0, left, first] and groups < enough:
            groups += 1
            for word in range(first, words):
                space[0, joinable, word] = space[0, left, word]
            for word in range(first, words):
                while space[0, joinable, word]:
                    offset = lowest(space[0, joinable, word])
                    space[0, left, word] ^= 1 << offset
                    for later in range(word, words):
                        space[0, joinable, later] &= conflicts[64 * word + offset, later]
    return groups


@compiled
def _in_some_clique(conflicts: Bits, size: int, nodes: int, space: Bits) -> Bools:
    sites, words = conflicts.shape
    possible, refuted = np.zeros(sites, np.bool_), np.zeros(words, np.int64)
    fill(space, sites)
    if decide(conflicts, size, nodes // 2, space)[0] == NO:
        return possible
    for site in range(sites):
        if possible[site]:
            continue
        fill(space, sites)
        for word in range(words):
            space[0, 0, word] &= ~(conflicts[site, word] | refuted[word])
        space[0, 0, site >> 6] ^= 1 << (site & 63)
        space[0, 1, site >> 6] = 1 << (site & 63)
        verdict, nodes = decide(conflicts, size, max(nodes, 1), space)  # past the budget, one look each
        possible[site] = verdict != NO
        if verdict == NO:
            refuted[site >> 6] |= 1 << (site & 63)
        elif verdict == YES:
            # The clique vouches for every site that could join enough of it.
            for other in range(site + 1, sites):
                friends = 0
                for word in range(words):
                    friends += _popcount(space[0, 1, word] & ~conflicts[other, word])
                possible[other] |= friends >= size - 1
    return possible
