from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from scipy.special import ndtri

from rifl.inference import cliques, resampling
from rifl.inference.engine import infer
from rifl.inference.inputs import Assumption, Outputs
from tests.inference.consortia import consortium, first, one_term


def random_votes(seed, sites, conflict):
    upper = np.triu(np.random.default_rng(seed).random((sites, sites)) < conflict, 1)
    return ~(upper | upper.T)


@pytest.mark.parametrize(
    ("sites", "conflict"), [(5, 0.5), (14, 0.2), (25, 0.15), (64, 0.6), (65, 0.6), (130, 0.8)]
)
@pytest.mark.parametrize("seed", range(4))
def test_cliques_are_those_of_networkx(sites, conflict, seed):
    votes = random_votes(seed, sites, conflict)
    maximal = list(nx.find_cliques(nx.from_numpy_array(votes & ~np.eye(sites, dtype=bool))))
    most = max(map(len, maximal))
    found = cliques.largest_clique(votes)
    assert len(found) == most
    assert votes[np.ix_(found, found)].all()
    for size in (most - 1, most, most + 1):
        members = {site for clique in maximal if len(clique) >= size for site in clique}
        possible = set(np.flatnonzero(cliques.in_some_clique(votes, size)).tolist())
        assert possible == members if sites < 100 else possible >= members


def test_a_graph_that_resists_the_search_still_yields_a_clique():
    votes = random_votes(0, 500, 0.02)
    found = cliques.largest_clique(votes)
    assert len(found) > 100
    assert votes[np.ix_(found, found)].all()


def published_statistics(evidence):
    t, v, n = evidence.estimates, evidence.covariances, evidence.sizes
    for one, other in combinations(range(len(t)), 2):
        c, both = t[one] - t[other], v[one] + v[other]
        yield c[0] / np.sqrt(both[0, 0]), c @ c / np.sqrt(4 * c @ both @ c + 1 / min(n[one], n[other]))


def as_published(evidence, seed):
    """The paper's steps, one by one, with normal draws."""
    sites, size = len(evidence.sites), len(evidence.sites) // 2 + 1
    statistics = np.array(list(published_statistics(evidence)))
    noisy = statistics + np.random.default_rng(seed).normal(size=(1000, *statistics.shape))
    dissimilarity = np.zeros((1000, sites, sites))
    dissimilarity[:, *np.triu_indices(sites, 1)] = np.abs(noisy).max(axis=2)
    dissimilarity += dissimilarity.transpose(0, 2, 1)
    best = np.min(
        [dissimilarity[:, *np.ix_(s, s)].max(axis=(1, 2)) for s in combinations(range(sites), size)], axis=0
    )
    threshold = -ndtri(0.0025 / (2 * sites * (sites - 1)))
    rho = next(rho for rho in np.arange(0.2, 1.21, 0.025) if np.mean(best <= rho * threshold) >= 0.1)
    selected = (dissimilarity[best <= rho * threshold] <= rho * threshold).sum(axis=2) >= size
    weights = selected / evidence.covariances[:, 0, 0]
    centres = weights @ evidence.estimates[:, 0] / weights.sum(axis=1)
    margins = -ndtri(0.0475 / 2) / np.sqrt(weights.sum(axis=1))
    return [rho, (centres - margins).min(), (centres + margins).max(), *selected.mean(axis=0)]


def test_resampling_has_the_law_of_the_published_steps():
    evidence, runs = consortium(1, 7, 3, off=2, shift=3), 30
    results = [infer(evidence, ["x0"], Assumption(), seed)[0].resampled for seed in range(runs)]
    ours = np.array([[run.rho, run.lower, run.upper, *run.scores] for run in results])
    theirs = np.array([as_published(evidence, seed) for seed in range(runs)])
    noise = np.sqrt((ours.var(axis=0) + theirs.var(axis=0)) / runs)
    assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 4 * noise + 1e-9).all()
    assert len({run.scores for run in results}) == runs


def test_observed_votes_follow_the_published_tests():
    evidence = consortium(2, 6, 3, off=2, shift=9)
    pairs, statistics = first(evidence).pairs, np.array(list(published_statistics(evidence)))
    assert pytest.approx(statistics, abs=0.0051) == np.array([pairs.target_z, pairs.model_z]).T
    assert pairs.threshold == pytest.approx(-ndtri(0.05 / 60))
    votes = [pairs.votes[one][other] == "1" for one, other in combinations(range(6), 2)]
    assert votes == (np.abs(statistics).max(axis=1) <= pairs.threshold).tolist()
    assert pairs.clique == ("s0", "s1", "s2", "s3")


@pytest.mark.parametrize("guess", [1, 33])
def test_rho_does_not_depend_on_the_first_guess(monkeypatch, guess):
    evidence = consortium(3, 12, 2, off=4)
    expected = first(evidence).resampled
    monkeypatch.setattr(resampling, "_PILOT_KEEPS", guess)
    assert first(evidence).resampled == expected


def test_no_resampled_interval_where_no_rho_keeps_enough():
    assert first(one_term([0, 20, 40, 60])).resampled is None


def test_undecided_resamples_are_kept_and_counted(monkeypatch):
    monkeypatch.setattr(resampling, "_node_budget", lambda sites: 1)
    resampled = first(consortium(4, 40), Outputs(resamples=200)).resampled
    assert 0 < resampled.undecided <= resampled.kept
