"""What the flow and baseline table give away."""

import json
import subprocess

import numpy as np
import pytest

from rifl import limits
from tests.data.helpers import AGE, MALE, PATIENTS, SURVIVAL, N, cohort_of, study_of

CANARY = "CANARY7f3a"


def test_the_baseline_table(write):
    age, _, sex = cohort_of(SURVIVAL, write(PATIENTS.write_csv())).baseline
    assert (age.mean, age.sd) == pytest.approx((AGE.mean(), AGE.std(ddof=1)))
    assert sex.levels == {"Féminin": N - MALE.sum(), "Masculin": MALE.sum()}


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
