"""What the flow and baseline table give away."""

import json
import subprocess
from collections import defaultdict
from itertools import product

import numpy as np
import pytest

from rifl import limits
from rifl_agent.data.description import patient_flow, suppress
from tests.data.helpers import AGE, MALE, PATIENTS, SURVIVAL, N, cohort_of, study_of

CANARY = "CANARY7f3a"


def test_the_baseline_table(write):
    age, _, sex = cohort_of(SURVIVAL, write(PATIENTS.write_csv())).baseline
    assert (age.mean, age.sd) == pytest.approx((AGE.mean(), AGE.std(ddof=1)))
    assert sex.levels == {"Féminin": N - MALE.sum(), "Masculin": MALE.sum()}


@pytest.mark.parametrize(("n", "levels"), [(20, 2), (20, 3), (45, 3), (32, 4)])
def test_no_small_count_follows_from_n_and_the_others(n, levels):
    """Among all the tables that give one release, a small count takes every small value."""
    tables = [(*some, n - sum(some)) for some in product(range(n + 1), repeat=levels - 1) if sum(some) <= n]
    possible = defaultdict(set)
    for table in tables:
        released = tuple(suppress(table, 5))
        for level, count in enumerate(table):
            assert released[level] in (None, count)
            if 0 < count < 5:
                possible[released, level].add(count)
    assert possible and all(values == {1, 2, 3, 4} for values in possible.values())


def test_suppression_keeps_what_it_safely_can():
    assert suppress([200, 2, 50, 0], 5) == [None, None, 50, 0]
    assert suppress([200, 5, 50, 0], 5) == [200, 5, 50, 0]


def test_a_small_loss_does_not_follow_from_the_flow():
    flows = {patient_flow(10 + lost + out, 10 + lost, 10, 5) for lost in range(1, 5) for out in range(1, 5)}
    assert [tuple(flow.model_dump().values()) for flow in flows] == [(None, None, None, False)]


@pytest.mark.parametrize("rare", [[1, 1], [0] * 20 + [1] * 20 + [2], [3.5, 9.1, 0.2]])
def test_moments_that_would_reveal_a_small_count_are_withheld(write, rare):
    (row,) = cohort_of(study_of("x"), write(x=rare + [0.0] * (60 - len(rare)), y=range(60))).baseline
    assert (row.mean, row.sd) == (None, None)


def test_no_other_count_reveals_a_small_one(write):
    stage = np.repeat(["I", "II", "III"], [70, 2, 28])
    covariate, early = {"column": "stage", "levels": ["I", "II", "III"]}, (stage == "I").astype(int)
    path = write(stage=stage, early=early, y=range(100))
    assert cohort_of(study_of(covariate), path).baseline[0].levels == {"I": None, "II": None, "III": 28}
    for study in (
        study_of(covariate, "early"),
        study_of(covariate, family="logistic", outcome={"column": "early"}),
    ):
        assert set(cohort_of(study, path).baseline[0].levels.values()) == {None}


def test_one_column_is_described_once(write):
    study = study_of({"column": "x", "cuts": [30]}, {"column": "x", "name": "finer", "cuts": [31]})
    assert [row.covariate for row in cohort_of(study, write(x=range(60), y=range(60))).baseline] == ["x"]


def test_a_wide_table_has_a_bounded_baseline(write):
    values = np.random.default_rng(1).normal(size=(1000, 30))
    columns = {f"gene{at}": column for at, column in enumerate(values)}
    study = study_of(*columns, study={"analysis": "highdim", "targets": ["gene0"]})
    cohort = cohort_of(study, write(**columns, y=range(30)))
    np.testing.assert_array_equal(cohort.sample.x, values.T)
    assert len(cohort.baseline) == limits.TERMS


def test_a_canary_reaches_the_screen_but_no_release(write):
    clean = PATIENTS.write_csv()
    study = write(SURVIVAL.to_bytes(), "study.json")
    files = [
        write(clean.replace(str(AGE[0]), CANARY), f"{CANARY} cell.csv"),
        write(clean.replace("Masculin", CANARY, 1), f"{CANARY} level.csv"),
        write(clean.replace("1001", CANARY), f"{CANARY} fitted.csv"),
    ]
    done = subprocess.run(["rifl-agent", "fit", study, *files, "--json"], capture_output=True, text=True)
    assert f"line 2, column age: '{CANARY}' is not a number" in done.stderr
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert [answer.get("reason") for answer in answers] == ["bad_data", "bad_data", None]
    for answer in answers:
        assert CANARY in answer.pop("file")
        assert CANARY.lower() not in json.dumps(answer).lower()
