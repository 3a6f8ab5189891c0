from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rifl.models.families import FAMILIES
from rifl.models.imputation import ChainedEquations, nelson_aalen
from rifl.models.matching import match
from rifl.models.rubin import pool
from rifl.models.sample import Sample
from tests.disclosure.analyst import SURVIVAL, flag, model
from tests.observational.hospitals import QUICK, STAGE, hospital, imputed, reply
from tests.paper.offline import drafts, study_of


def test_rubins_rules_by_hand():
    pooled = pool([np.array([1.0]), np.array([2.0]), np.array([6.0])], [np.eye(1) * v for v in (1, 2, 3)])
    assert (pooled.values.item(), pooled.cov.item()) == pytest.approx((3, 2 + 7 * 4 / 3))
    assert pooled.missing_information.item() == pytest.approx(28 / 34)


def test_a_wald_statistic_keeps_its_mean_with_few_imputations():
    rng, k, m = np.random.default_rng(0), 12, 10
    plain, raised = [], []
    for _ in range(500):
        pooled = pool([*rng.normal(0, 0.6, (m, k))], [np.eye(k)])
        plain.append(np.trace(np.linalg.inv(pooled.cov)) * (1 + 0.36 * (1 + 1 / m)) / k)
        raised.append(plain[-1] / (1 + pooled.wald_excess(m)))
    assert np.mean(plain) > 1.08
    assert np.mean(raised) == pytest.approx(1, abs=0.025)


def test_the_hazard_is_of_each_rows_own_stratum_and_time_at_risk():
    time, entry = np.array([1, 2, 2, 3, 2, 4.0]), np.array([0, 0, 0, 1.5, 0, 0])
    sample = Sample(
        np.zeros((6, 0)), np.array([1, 1, 0, 1, 1, 0.0]), time, entry, strata=np.repeat([0, 1], [4, 2])
    )
    assert_allclose(nelson_aalen(sample, sample.y), [1 / 3, 2 / 3, 2 / 3, 4 / 3, 1 / 2, 1 / 2])


@pytest.mark.parametrize("dimensions", [1, 3])
def test_a_donor_is_any_of_the_five_nearest(dimensions):
    rng = np.random.default_rng(0)
    donors, places = rng.standard_normal((150, dimensions)), 2 * rng.standard_normal((20, dimensions))
    chosen = match(donors, places.repeat(100, axis=0), rng).reshape(20, 100)
    nearest = np.argsort(np.linalg.norm(places[:, None] - donors, axis=2))[:, :5]
    assert [set(row) for row in chosen] == [set(row) for row in nearest]


def test_tied_donors_all_serve_and_add_the_uncertainty_of_their_mean():
    rng = np.random.default_rng(1)
    values, cells = rng.standard_normal(200), np.repeat([[0.0], [9.0]], 100, axis=0)
    chosen = np.array([match(cells, np.full((400, 1), 0.3), rng) for _ in range(400)])
    assert set(chosen.ravel()) == set(range(100))
    assert values[chosen].mean(axis=1).var() == pytest.approx(
        values[:100].var() * (1 / 100 + 1 / 400), rel=0.25
    )


def test_a_level_that_is_predicted_perfectly_is_imputed_so():
    rng = np.random.default_rng(2)
    male = 1.0 * (rng.random(600) < 0.5)
    pregnant = (1 - male) * (rng.random(600) < 0.5)
    lacking = np.arange(600) < 200
    equations = ChainedEquations(
        [np.where(lacking, np.nan, pregnant)[:, None], male[:, None]], rng.random((600, 1))
    )
    drawn = np.array([pregnant[equations.donors(1, rng)[0][-1]] for _ in range(20)])
    assert drawn[:, male[:200] == 1].mean() < 0.03
    assert drawn[:, male[:200] == 0].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("shape", ["spline", "square", "interaction"])
def test_a_curve_or_an_interaction_survives_imputation(shape):
    """Imputing x from a line in y would lose two fifths of each."""
    rng, n = np.random.default_rng(3), 4000
    x, z = rng.standard_normal(n), 1.0 * (rng.random(n) < 0.5)
    y = (x * (2 * z - 1) if shape == "interaction" else x**2) / 2 + rng.standard_normal(n)
    covariates = {
        "spline": [{"column": "x", "knots": [-2, -0.7, 0.7, 2], "at": [2]}, flag("z")],
        "square": ["x", flag("z"), {"column": "x", "transform": "square"}],
        "interaction": ["x", flag("z")],
    }[shape]
    fields = {"interactions": [["x", "z"]]} if shape == "interaction" else {}
    asked = imputed(*covariates, family="gaussian", outcome={"column": "y"}, **fields)
    whole, lacking = (
        reply(asked, {"x": values, "z": z, "y": y}, exact=True).summary.coef
        for values in (x, np.where(rng.random(n) < 0.4, np.nan, x))
    )
    assert_allclose(lacking, whole, atol=0.12 * np.abs(whole).max())


def test_values_missing_given_the_outcome_bias_complete_cases_and_not_imputation():
    table = hospital(4, 6000, missing=0)
    whole = reply(imputed(), table, exact=True).summary
    table["lab"][np.random.default_rng(4).random(6000) < 0.1 + 0.5 * table["died"] * table["drug"]] = np.nan
    filled, dropped = (reply(imputed(missing=how), table, exact=True).summary for how in (QUICK, "drop"))
    assert abs(filled.coef[0] - whole.coef[0]) < 0.05
    assert dropped.coef[0] - whole.coef[0] < -0.6
    assert (filled.n, whole.n) == (6000, 6000)


@pytest.mark.parametrize(("family", "n"), [("cox", 60_000), ("poisson", 20_000)])
def test_a_ratio_is_not_weakened_where_other_covariates_are_strong(family, n):
    """With a line in the count, or in the event and the Nelson-Aalen hazard, it would be."""
    rng = np.random.default_rng(12)
    x, z = rng.standard_normal((2, n))
    drawn = FAMILIES[family].draw(rng, x[:, None], 0.5 * x + 0.8 * z - 1, 0)
    table = {"x": x, "z": z, "died": drawn.y} | ({} if drawn.time is None else {"days": drawn.time})
    asked = imputed("x", "z", family=family, outcome=SURVIVAL if family == "cox" else {"column": "died"})
    whole = reply(asked, table, exact=True).summary.coef
    table["x"] = np.where(rng.random(n) < 0.25 + 0.3 * (drawn.y > 0), np.nan, x)
    assert_allclose(reply(asked, table, exact=True).summary.coef, whole, rtol=0.04)


def test_with_no_gaps_the_answer_is_that_of_no_imputation():
    table = hospital(5, missing=0)
    filled, plain = (reply(imputed(missing=how), table, exact=True) for how in ("impute", "drop"))
    assert_allclose(filled.summary.cov, plain.summary.cov, rtol=1e-6)
    assert set(filled.steps.missing_information.values()) == set(filled.steps.missing.values()) == {0}


def test_an_auxiliary_column_recovers_information_and_is_skipped_where_it_is_empty():
    table, many = hospital(6, 1500, missing=0.45), {"imputations": 30, "sweeps": 2}
    helped = many | {"auxiliary": [{"column": "earlier"}]}
    alone, beside = (reply(imputed(missing=how), table, exact=True).steps for how in (many, helped))
    assert beside.missing_information["lab"] < 0.8 * alone.missing_information["lab"]
    assert reply(imputed(missing=helped), table | {"earlier": np.full(1500, np.nan)}).summary


def test_an_outcome_or_a_criterion_is_never_imputed():
    table = hospital(7)
    table["died"][:10] = table["days"][10:15] = table["age"][15:22] = np.nan
    found = reply(
        imputed(family="cox", outcome=SURVIVAL), table, {"include": [{"column": "age", "min": 0}]}, exact=True
    )
    assert (found.summary.n, found.flow.missing, found.steps.missing["age"]) == (378, 22, 0)
    assert found.steps.missing["lab"] == np.isnan(table["lab"][22:]).sum()


def test_an_implausible_value_is_imputed_and_never_donated():
    table = hospital(8)
    odd = table | {"lab": np.append([3.9, 4.0], table["lab"][2:])}
    asked = imputed(flag("drug"), {"column": "lab", "range": [0, 3.5]})
    found = reply(asked, odd, exact=True)
    assert found.steps.missing["lab"] == 2 + np.isnan(table["lab"][2:]).sum()
    assert found.baseline[1].mean == pytest.approx(np.nanmean(table["lab"][2:]))


@pytest.mark.parametrize("lacking", [1.0, 0.7, "among the dead"])
def test_a_column_that_is_hardly_measured_stops_only_the_analyses_that_use_it(lacking):
    table = hospital(9, missing=0)
    table["lab"][table["died"] == 1 if lacking == "among the dead" else slice(int(400 * lacking))] = np.nan
    analyses = [
        {"name": "with", "model": imputed()},
        {"name": "without", "model": imputed(flag("drug"), STAGE)},
    ]
    assert [draft.reply.refusal for draft in drafts(study_of(analyses=analyses), table)] == [
        "missing_data",
        None,
    ]


def test_a_patients_several_rows_do_not_pass_for_several_observations():
    table = hospital(10, 300, missing=0.4) | {"id": np.arange(300.0)}
    visits = {name: values.repeat(4) for name, values in table.items()}
    asked = imputed("lab", "age", missing={"imputations": 40, "sweeps": 1}, variance="robust")
    once = reply(asked, table, exact=True).summary
    repeated = reply(asked | {"patient": "id"}, visits, exact=True, accept={"repeated_rows": True}).summary
    assert repeated.n == 300
    assert 0.85 < (repeated.cov[0][0] / once.cov[0][0]) ** 0.5 < 1.4


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_takes_both_steps(family):
    kind, rng, table = FAMILIES[family], np.random.default_rng(11), hospital(11, 1500, missing=0)
    drawn = kind.draw(rng, np.zeros((1500, 1)), 1.2 * np.log(table["lab"]) - 2, 0)
    outcome = {"column": "y"} | ({} if drawn.time is None else {"time": "days"})
    if drawn.competing is not None:
        outcome, drawn = outcome | {"competing_value": "2"}, replace(drawn, y=drawn.y + 2 * drawn.competing)
    table |= {"y": drawn.y} | ({} if drawn.time is None else {"days": drawn.time})
    asked = model(flag("drug"), family=family, outcome=outcome, missing=QUICK)
    asked["propensity"] = {"treatment": "drug", "covariates": [{"column": "lab", "transform": "log"}]}
    whole = reply(asked, table, exact=True).summary
    table["lab"][rng.random(1500) < 0.25] = np.nan
    found = reply(asked, table).summary
    assert abs(found.coef[0] - whole.coef[0]) < whole.cov[0][0] ** 0.5 < 1.1 * found.cov[0][0] ** 0.5
