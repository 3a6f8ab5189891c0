import numpy as np
import pytest
from scipy.special import expit

from rifl.simulation.in_memory import answer_in_memory
from rifl.simulation.planning import PlannedConsortium
from tests.disclosure.analyst import flag, model
from tests.observational.hospitals import QUICK, hospital, propensity, reply, weighted


def site_answers(count, limits=None, **options):
    plan = PlannedConsortium(sites=count, agreeing=count, event_rate=0.3, **options)
    design, rng = plan.design(0), np.random.default_rng(0)
    fields = design.study.model_dump(exclude_unset=True)
    fields["model"]["propensity"]["limits"] = limits or {}
    design.__dict__["study"] = study = type(design.study).parse(fields, "The study")
    (replies,) = answer_in_memory(study, design.as_recorded(design.draw(rng)[0], rng), 0)
    return design.truth, [*replies.values()]


@pytest.mark.parametrize(("weights", "confounding"), [("overlap", 2), ("att", 0.8), ("ate", 2)])
def test_small_sites_cover_the_marginal_effect(weights, confounding):
    truth, replies = site_answers(200, patients="150", weights=weights, confounding=confounding)
    z = np.array([(r.summary.coef[0] - truth) / r.summary.cov[0][0] ** 0.5 for r in replies if r.summary])
    assert len(z) > 160
    assert abs(z.mean()) < 0.2
    assert 0.6 < z.std() < 1.05


def test_small_sites_do_not_fail_a_limit_on_balance_by_chance():
    _, replies = site_answers(60, {"standardised_difference": 0.1}, patients="100", weights="ate", terms=9)
    given = [one.steps for one in replies if one.steps]
    assert np.mean([max(abs(after) for _, after in steps.balance.values()) > 0.1 for steps in given]) > 0.9
    assert np.mean([bool(steps.failed) for steps in given]) < 0.05


def test_a_site_whose_weights_leave_a_true_imbalance_gives_its_diagnostics_and_no_effect():
    table = hospital(1, 6000, missing=0)
    table["drug"] = 1.0 * (np.random.default_rng(1).random(6000) < expit(3 * (table["age"] > 72) - 2))
    limits = {"standardised_difference": 0.1}
    line = reply(weighted("age", weights="ate", limits=limits), table)
    assert (line.refusal, line.summary, line.steps.failed) == ("failed_diagnostics", None, (*limits,))
    assert reply(weighted({"column": "age", "cuts": [72.05]}, weights="ate", limits=limits), table).summary


def test_poor_overlap_fails_a_limit_on_equipoise():
    fair, poor = (
        reply(weighted(limits={"equipoise": 0.4}), hospital(2, 1500, confounding=c)) for c in (0.8, 3)
    )
    assert (fair.refusal, poor.steps.failed) == (None, ("equipoise",))
    assert fair.steps.equipoise > 0.55 > 0.3 > poor.steps.equipoise


def test_patients_whose_treatment_is_certain_weigh_nothing():
    table = hospital(3, 800, missing=0)
    table["allergic"] = 1.0 * ((table["drug"] == 0) & (np.arange(800) < 150))
    rest = {name: values[table["allergic"] == 0] for name, values in table.items()}
    plain = {"estimator": "ml", "variance": "sandwich"}
    whole = reply(weighted("age", flag("allergic")) | plain, table, exact=True).summary
    without = reply(weighted("age") | plain, rest, exact=True).summary
    assert (whole.coef[0], whole.cov[0][0]) == pytest.approx((without.coef[0], without.cov[0][0]), rel=1e-5)


def test_the_lasso_finds_a_few_confounders_among_hundreds():
    rng, n = np.random.default_rng(4), 700
    x = rng.standard_normal((250, n)).round(3)
    drug = 1.0 * (rng.random(n) < expit(0.8 * x[0] + 0.15 * x[1:5].sum(axis=0)))
    y = 0.3 * x[0] + x[1:5].sum(axis=0) + 0.5 * rng.standard_normal(n)  # of no effect
    table = {f"x{j}": values for j, values in enumerate(x)} | {"drug": drug, "y": y}
    asked = weighted(*[*table][:250]) | {"family": "gaussian", "outcome": {"column": "y"}}
    found = reply(asked, table, exact=True)
    assert abs(found.summary.coef[0]) < 2 * found.summary.cov[0][0] ** 0.5 < 0.15
    kept = {term for term, (_, after) in found.steps.balance.items() if abs(after) < 1e-6}
    assert {f"x{j}" for j in range(5)} <= kept and len(kept) < 40


def test_by_default_the_propensity_model_has_the_models_other_covariates():
    table, covariates = hospital(5), (flag("drug"), "age", "lab")
    stated, default = (
        reply(model(*covariates, propensity=given), table)
        for given in (propensity("age", "lab"), {"treatment": "drug"})
    )
    assert stated == default


def test_risks_are_weighted_and_imputed_by_the_covariates_of_the_model():
    table = hospital(6, 4000, missing=0)
    study = {"analysis": "risk", "arm": "drug"}
    asked = model(flag("drug"), "age", "lab", missing=QUICK, propensity={"treatment": "drug"})
    crude = reply(model(flag("drug")), table, study).summary.estimates["drug=1: risk"]
    whole = reply(asked, table, study, exact=True).summary.estimates["drug=1: risk"]
    table["lab"][np.random.default_rng(6).random(4000) < 0.1 + 0.4 * table["died"] * table["drug"]] = np.nan
    found = reply(asked, table, study)
    assert whole.value < -0.07 and crude.value > 0
    assert found.summary.estimates["drug=1: risk"].value == pytest.approx(whole.value, abs=whole.se)
    assert [*found.steps.missing_information] == ["drug=1: risk"]
