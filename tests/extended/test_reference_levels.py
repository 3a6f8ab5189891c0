"""A rare or absent reference level neither shifts an estimate nor gives away a patient."""

import numpy as np
import pytest

from rifl.models.sample import Sample
from rifl.simulation.in_memory import run_in_memory
from rifl.study.study import Study

EFFECT = 2


def study(analysis, numbers):
    covariates = [{"column": "G", "levels": list("ABCDEFG")}, *({"column": f"x{j}"} for j in range(numbers))]
    model = {"family": "gaussian", "outcome": {"column": "y"}, "covariates": covariates}
    return Study.parse({"name": "s", "analysis": analysis, "targets": ["G=B"], "model": model}, "study")


def sample(seed, at_reference, numbers, n=300):
    rng = np.random.default_rng(seed)
    level = np.where(np.arange(n) < at_reference, 0, rng.integers(1, 7, n))
    x = np.column_stack([level[:, None] == np.arange(1, 7), rng.normal(size=(n, numbers))])
    return Sample(x, EFFECT * (level > 0) + x[:, 6] + rng.normal(size=n))


@pytest.mark.parametrize("analysis", ["highdim", "maximin"])
def test_lasso_sites_without_the_reference_cannot_outvote_the_rest(analysis):
    samples = {f"s{at}": sample(at, count, 60) for at, count in enumerate([100, 100, 100, 0, 0, 1, 1])}
    (target,) = run_in_memory(study(analysis, 60), samples, seed=1)[0].targets
    assert [site.name for site in target.sites if site.estimate is not None] == ["s0", "s1", "s2"]
    assert EFFECT in target.interval


@pytest.mark.parametrize(("at_reference", "refusal"), [(0, None), (1, "rare_terms"), (5, None)])
def test_a_population_with_one_patient_at_the_reference_declines(at_reference, refusal):
    samples = {"a": sample(1, 100, 2), "b": sample(2, 100, 2), "t": sample(3, at_reference, 2)}
    _, transcript = run_in_memory(
        study({"kind": "maximin", "target_site": "t"}, 2), samples, seed=1, exact=True
    )
    assert transcript[1]["t"].refusal == refusal


def test_levels_that_all_differ_from_their_reference_are_not_shrunk_together():
    _, (answers, _) = run_in_memory(
        study("highdim", 200), {f"s{at}": sample(at, 100, 200) for at in range(40)}, 1
    )
    estimates = [answer.summary.estimates["G=B"] for answer in answers.values()]
    assert abs(np.mean([(estimate.value - EFFECT) / estimate.se for estimate in estimates])) < 0.4
