"""Exact answers beside those of R's glm, survey, survival and mice. reference/make.R made them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.disclosure.analyst import flag, model

REFERENCE = Path(__file__).parent / "reference"
R = json.loads((REFERENCE / "answers.json").read_text())
STAGE = {"column": "stage", "levels": ["I", "II", "III"]}
OUTCOMES = {
    "logistic": {"column": "died"},
    "risk_ratio": {"column": "died"},
    "gaussian": {"column": "score"},
    "poisson": {"column": "visits"},
    "cox": {"column": "event", "time": "time"},
    "fine_gray": {"column": "status", "time": "time", "competing_value": "2"},
}
WEIGHTS = ("overlap", "ate", "att")


@pytest.fixture
def ask(analyst):
    analyst.configure('[policy]\nexact = true\nanalyses = ["regression", "risk"]')
    return lambda model, **fields: analyst.ask_files([REFERENCE / "patients.csv"], model, **fields)[0]


def weighted(family, weights, **fields):
    confounders = [{"column": "age"}, {"column": "lab"}, STAGE]
    propensity = {"treatment": "drug", "weights": weights, "covariates": confounders}
    fields = {"estimator": "ml", "variance": "sandwich", "propensity": propensity} | fields
    return model(flag("drug"), family=family, outcome=OUTCOMES[family], **fields)


def estimate(answer):
    return {"coef": answer["coef"][0], "se": answer["cov"][0][0] ** 0.5}


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("family", [family for family in OUTCOMES if family != "fine_gray"])
def test_weighted_estimates_and_their_errors_are_rs(ask, family, weights):
    assert estimate(ask(weighted(family, weights))) == pytest.approx(R["weighted"][weights][family], rel=1e-5)


def test_the_studys_own_weights_and_clusters_carry_through(ask):
    answer = ask(weighted("logistic", "ate") | {"weights": "w", "cluster": "ward"})
    assert estimate(answer) == pytest.approx(R["sampled"], rel=1e-5)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_weighted_fine_gray_is_near_rs(ask, weights):
    """R's censoring curve ignores the weights, and ours does not."""
    found = estimate(ask(weighted("fine_gray", weights)))
    assert found["coef"] == pytest.approx(R["fine_gray"][weights], abs=0.02 * found["se"])


@pytest.mark.parametrize("weights", WEIGHTS)
def test_a_weighted_risk_difference_is_rs(ask, weights):
    answer = ask(weighted("cox", weights), analysis={"kind": "risk", "times": [1.5]}, arm="drug")
    found, expected = answer["estimates"]["drug=1: risk"], R["weighted"][weights]["risk"]
    assert found["value"] == pytest.approx(expected["coef"], rel=1e-6)
    assert 1 < found["se"] / expected["se"] < 1.15  # risks always have the small-sample corrections


@pytest.mark.parametrize("weights", WEIGHTS)
def test_balance_and_effective_sizes_are_rs(ask, weights):
    steps = ask(weighted("logistic", weights))["steps"]
    assert steps["balance"].keys() == R["balance"][weights].keys()
    for term, expected in R["balance"][weights].items():
        assert_allclose(steps["balance"][term], expected, atol=1e-7)
    assert_allclose(steps["effective_sizes"], R["effective_sizes"][weights], rtol=1e-7)
    assert_allclose(np.sum(steps["preferences"], axis=1), steps["patients"])


@pytest.mark.parametrize("family", ["logistic", "cox"])
def test_imputed_estimates_are_those_of_mice_within_simulation_error(ask, family):
    covariates = flag("drug"), "age", "lab_seen", flag("smoker_seen"), STAGE | {"column": "stage_seen"}
    missing = {"imputations": 100, "sweeps": 3, "auxiliary": [{"column": "earlier"}]}
    answer = ask(model(*covariates, family=family, outcome=OUTCOMES[family], estimator="ml", missing=missing))
    coef, se, share = (np.array(R["imputed"][family][key]) for key in ("coef", "se", "missing_information"))
    assert answer["n"] == 600
    error = se * np.sqrt(share * (1 / 100 + 1 / 200))
    assert_allclose((answer["coef"] - coef) / error, 0, atol=3.5)
    assert_allclose(np.sqrt(np.diag(answer["cov"])), se, rtol=0.08)
    assert_allclose([answer["steps"]["missing_information"][t] for t in answer["terms"]], share, atol=0.12)
