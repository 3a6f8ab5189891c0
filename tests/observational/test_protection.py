"""What an analyst can and cannot learn from imputed and weighted answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rifl.models.imputation import ChainedEquations
from tests.disclosure.analyst import flag, model
from tests.observational.hospitals import QUICK, STAGE, hospital, imputed, propensity, reply, weighted

BOTH = imputed(flag("drug"), "age", propensity=propensity(weights="ate"))
ONE_TARGET = {"targets": ["drug=1"]}


def numbers(found):
    summary, steps = found.summary, found.steps
    balance = sorted(steps.balance.values())
    parts = [summary.coef, summary.cov, balance, steps.effective_sizes, steps.preferences, steps.patients]
    parts += [
        sorted(steps.missing.values()),
        [*steps.missing_information.values()],
        [*summary.information.values()],
    ]
    return np.concatenate([np.ravel(part) for part in parts])


@pytest.mark.parametrize("exact", [False, True])
def test_the_order_of_rows_and_the_studys_own_words_change_nothing(exact):
    table, log = hospital(1), {"column": "lab", "transform": "log2"}
    first = imputed(flag("drug"), "age", log, propensity=propensity("age", log, STAGE, weights="ate"))
    log = {"column": "lab", "transform": "log10", "name": "A", "scale": 7.0, "center": 1e9}
    age = {"column": "age", "scale": 10.0, "name": "Z"}
    second = imputed(log, age, flag("drug"), propensity=propensity(STAGE, log, age, weights="ate"))
    order = np.random.default_rng(0).permutation(400)
    shuffled = {name: values[order] for name, values in table.items()}
    expected = numbers(reply(first, table, ONE_TARGET, exact=exact))
    assert_allclose(numbers(reply(first, shuffled, ONE_TARGET, exact=exact)), expected, rtol=1e-9)
    assert_allclose(numbers(reply(second, shuffled, ONE_TARGET, exact=exact)), expected, rtol=1e-5, atol=1e-9)


def test_draws_follow_the_sites_secret_unless_answers_are_exact():
    table = hospital(2)
    for exact in (True, False):
        first, second = (reply(BOTH, table, exact=exact, secret=secret) for secret in (b"a", b"b"))
        assert (first == second) is exact


def test_every_field_of_a_step_is_part_of_the_question():
    """With no gaps, each of these has the same exact answer or nearly, so equal noise would cancel."""
    table, base = hospital(3, missing=0), {"missing": QUICK, "propensity": propensity()}
    changes = [
        {},
        {"missing": "drop"},
        *({"missing": QUICK | one} for one in ({"sweeps": 3}, {"imputations": 6}, {"most_missing": 0.5})),
        {"missing": QUICK | {"auxiliary": [{"column": "age", "cuts": [60]}]}},
        {"missing": QUICK | {"auxiliary": [{"column": "age", "cuts": [60.01]}]}},
        {"propensity": propensity(weights="att")},
        {"propensity": propensity(fit="lasso")},
        {"propensity": propensity(interactions=[["age", "lab"]])},
        {"propensity": propensity({"column": "age", "range": [0, 200]}, "lab", STAGE)},
    ]
    found = [reply(model(flag("drug"), **base | change), table).steps.preferences[0][0] for change in changes]
    assert np.diff(np.sort(found)).min() > 1e-4


def test_the_assumption_that_raises_a_variance_is_part_of_the_question():
    """Two answers with the same noise at two scales could be solved for the exact estimate."""
    asked, table = imputed("lab"), hospital(3)
    first, second = (reply(asked, table, {"agree_on": on}).summary for on in ("target", "model"))
    assert first.information != second.information


def test_other_limits_get_the_same_numbers():
    table = hospital(4)
    met, failed = (reply(weighted(limits={"effective_size": size}), table) for size in (10, 1000))
    assert (failed.refusal, failed.summary, failed.flow, failed.baseline) == (
        "failed_diagnostics",
        None,
        None,
        (),
    )
    assert failed.steps == met.steps.model_copy(update={"failed": ("effective_size",)})


def test_table_1_and_the_count_of_gaps_do_not_give_the_exact_count():
    table = hospital(5)
    found = [reply(imputed(), table, secret=bytes([k])) for k in range(12)]
    by_difference = [one.summary.n - sum(one.baseline[3].levels.values()) for one in found]
    assert by_difference == [one.steps.missing["stage"] for one in found]
    assert np.std(by_difference) > 1


def test_no_gap_looks_like_one_gap():
    found = [reply(imputed(), hospital(6, missing=0), secret=bytes([k])).steps for k in range(8)]
    assert any(steps.missing["lab"] > 0 for steps in found)
    assert any(steps.missing_information["lab"] > 0.01 for steps in found)


@pytest.mark.parametrize("exact", [False, True])
def test_copies_of_a_few_patients_do_not_make_a_term_well_supported(exact):
    """Three patients have the trait, and many like them lack the value."""
    table = hospital(7, missing=0)
    table["trait"] = np.zeros(400)
    oldest = np.argsort(-table["age"])[:60]
    table["trait"][oldest[:3]], table["trait"][oldest[3:]] = 1, np.nan
    for trait in (flag("trait"), "trait"):
        found = reply(imputed(flag("drug"), "age", trait), table, exact=exact)
        assert found.refusal == "constant_covariate" or found.summary.terms == ("drug=1", "age")
    steps = reply(weighted("age", flag("trait")) | {"missing": QUICK}, table, exact=exact).steps
    assert [*steps.balance] == ["age"]


def oldest_lack_a_value(count):
    table = hospital(8, 900, missing=0)
    table["lab"] = (table["age"] / 10 + np.random.default_rng(8).normal(0, 0.3, 900)).round(2)
    table["lab"][np.argsort(-table["age"])[:count]] = np.nan
    return table


def test_a_few_donors_may_not_serve_a_large_part_of_the_patients():
    assert reply(imputed("lab", "age"), oldest_lack_a_value(300)).refusal == "missing_data"


def test_a_busy_donors_value_is_hidden():
    """Each of the oldest donors serves a dozen patients. Would a change of five SDs in one show?"""
    table = oldest_lack_a_value(60)
    donor = np.argmax(table["age"] * (table["lab"] > 0))
    other = table | {"lab": table["lab"] + 1.5 * (np.arange(900) == donor)}
    first, second = (
        np.array(
            [
                reply(imputed("lab", "age"), one, {"targets": ["lab"]}, secret=bytes([k])).summary.coef[0]
                for k in range(20)
            ]
        )
        for one in (table, other)
    )
    assert 0.15 < (first[:, None] > second).mean() < 0.85


def test_a_column_that_nothing_predicts_is_drawn_from_many_donors():
    rng = np.random.default_rng(9)
    values, outcome = rng.standard_normal((2, 5000, 1))
    values -= outcome * (values[1500:] * outcome[1500:]).mean()
    values[:1500] = np.nan
    equations = ChainedEquations([values], outcome)
    assert np.bincount(np.concatenate([equations.donors(1, rng)[0][-1] for _ in range(20)])).max() < 20 * 25


def test_weights_that_leave_a_few_patients_give_no_answer():
    table = hospital(9, missing=0)
    table["copy"] = table["drug"].copy()
    assert reply(weighted(flag("copy")), table).refusal == "arms_apart"
    table["copy"][np.flatnonzero(table["drug"])[:1]] = 0
    assert reply(weighted(flag("copy")), table).refusal == "arms_apart"


def test_a_patients_whole_row_does_not_show_across_many_differences():
    rng, n = np.random.default_rng(10), 600
    table = hospital(10, n) | {f"x{j}": rng.standard_normal(n).round(3) for j in range(60)}
    asked = weighted(*(f"x{j}" for j in range(60)))
    exact, noisy = (
        np.array([*reply(asked, table, exact=e).steps.balance.values()])[:, 0] for e in (True, False)
    )
    assert np.std(noisy - exact) > 60**0.5 / (n / 2)
