"""With exact answers, descriptions, splines, composites and subgroups equal R's, on simulated patients."""

import json
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

from tests.paper.offline import run, study_of

REFERENCE = Path(__file__).with_name("reference")
R = json.loads((REFERENCE / "paper.json").read_text())
SITES = {site: rows for (site,), rows in pl.read_csv(REFERENCE / "paper.csv").group_by("site")}
ARM = {"column": "arm", "levels": ["a", "b"]}
STAGE = {"column": "stage", "levels": ["I", "II", "III", "IV"]}
EITHER = {"any_of": [{"column": "died", "time": "days"}, {"column": "relapsed", "time": "relapse_day"}]}


def test_a_description_of_three_sites_is_that_of_their_patients_together():
    study = study_of(
        analysis={"kind": "description", "columns": [{"column": "age"}, STAGE]},
        arm=ARM,
        include=[{"column": "age", "min": 40}, {"column": "weight", "max": 100}],
        model={"family": "cox", "outcome": EITHER},
    )
    found, expected = run(study, SITES, exact=True).analyses[0].description, R["description"]
    age, stage = found.columns
    ours = {
        "excluded": found.excluded,
        "unassigned": found.unassigned,
        "n": found.n,
        "age_mean": [cell.mean for cell in (*age.arms, age.overall)],
        "age_sd": [cell.sd for cell in (*age.arms, age.overall)],
        "age_smd": age.standardised_differences,
        "stage": [cell.counts for cell in stage.arms],
        "stage_missing": [cell.missing for cell in stage.arms],
        "stage_smd": stage.standardised_differences,
        "events": [rate.events for rate in found.rates[:2]],
        "person_time": [rate.person_time for rate in found.rates[:2]],
    }
    for name, value in expected.items():
        assert_allclose(ours[name], value, rtol=1e-10, err_msg=name)


@pytest.mark.parametrize("family", ["cox", "logistic"])
def test_a_spline_gives_the_curve_of_ns(family):
    age = {"column": "age", "knots": [35, 50, 65, 80], "reference": 60, "at": [30, 45, 70, 80, 95]}
    outcome = {"column": "died"} | ({"time": "days"} if family == "cox" else {})
    study = study_of(
        model={"family": family, "outcome": outcome, "covariates": [ARM, age], "estimator": "ml"}
    )
    arm, *points = (target.sites[0] for target in run(study, {"A": SITES["A"]}, exact=True).targets)
    expected = R["splines"][family]
    assert arm.estimate == pytest.approx(expected["arm"], rel=1e-6)
    assert_allclose([point.estimate for point in points], expected["estimate"], rtol=1e-6)
    assert_allclose([point.se for point in points], expected["se"], rtol=1e-6)


def test_subgroups_give_each_level_s_fit_and_the_test_of_interaction():
    merged = {"early": "I", "middle": "II", "late": ["III", "IV"]}
    study = study_of(
        model={"family": "cox", "outcome": EITHER, "covariates": [ARM, {"column": "age"}], "estimator": "ml"},
        targets=["arm=b"],
        subgroups=[{"column": "stage", "levels": [*merged], "merge": merged}],
    )
    whole, *levels = run(study, SITES, exact=True).analyses
    cells = [site for level in levels for site in level.targets[0].sites]
    assert_allclose([cell.estimate for cell in cells], R["subgroups"]["estimate"], rtol=1e-6)
    assert_allclose([cell.se for cell in cells], R["subgroups"]["se"], rtol=1e-6)
    (test,) = whole.subgroups[0].interactions
    assert (test.p, test.df, test.sites) == (pytest.approx(R["subgroups"]["p"], rel=1e-6), 2, 3)
    assert [contrast.name for contrast in test.contrasts] == ["middle against early", "late against early"]
