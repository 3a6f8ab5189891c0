import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rifl
from tests.inference.consortia import consortium, ends

SITES = ["Ayr", "Bath", "Cork", "Derry"]
VALUES, ERRORS = [0.1, 0.2, 0.3, 2.0], [0.1, 0.2, 0.1, 0.1]


def arguments(**changes):
    evidence = consortium(0, 4, 2)
    return {"estimates": evidence.estimates, "covariances": evidence.covariances, "sites": SITES, **changes}


def test_every_way_of_giving_one_term_agrees():
    expected = rifl.combine(VALUES, std_errors=ERRORS).targets
    variances = np.square(ERRORS)
    assert rifl.combine(np.array(VALUES)[:, None], variances[:, None, None]).targets == expected
    assert rifl.combine(pd.Series(VALUES, index=SITES), variances).targets == expected
    assert (
        rifl.combine(pd.DataFrame({"b": VALUES}), std_errors=pd.DataFrame({"s": ERRORS})).targets == expected
    )


def test_labels_in_another_order_are_not_matched_by_position():
    table = pd.DataFrame({"b": VALUES, "s": ERRORS}, index=SITES)
    with pytest.raises(rifl.InputError, match=r"std_errors .* another order, from site 'Ayr'"):
        rifl.combine(table.b, std_errors=table.s[::-1], sites=SITES)
    with pytest.raises(rifl.InputError, match="another order, from column 'b'"):
        rifl.combine(table, std_errors=table[["s", "b"]])


@pytest.mark.parametrize(
    ("estimates", "cause"),
    [
        (np.ma.masked_greater(VALUES, 1), "'Derry' has an estimate that is not finite"),
        (np.ma.masked_greater(np.c_[VALUES], 1), "'Derry' has an estimate that is not finite"),
        ([0.1, np.complex128(1j), 0.3, 0.4], "'Bath' has something other"),
        ("1234", "must be a list"),
    ],
)
def test_what_would_be_cast_to_other_numbers_is_refused(estimates, cause):
    with pytest.raises(rifl.InputError, match=cause):
        rifl.combine(estimates, std_errors=ERRORS, sites=SITES)


def test_targets_and_majorities_as_users_write_them():
    targets = [np.int64(1), "age", {"name": "sum", "weights": {"age": 1, "sex": 1}}, {"squared_norm": True}]
    result = rifl.combine(
        **arguments(terms=["age", "sex"], targets=targets, simultaneous=True, seed=np.int64(3))
    )
    assert [target.name for target in result.targets] == ["sex", "age", "sum", "squared norm"]
    assert result.targets[0].alpha == 0.0125
    assert rifl.Result.parse(result.to_bytes(), "The result") == result
    for majority, assumed in [(None, 3), (4, 4), (np.int64(4), 4), (0.8, 4), ({"patients": 0.5}, None)]:
        assert rifl.combine(**arguments(majority=majority, n=[9] * 4)).targets[0].counts.assumed == assumed


@pytest.mark.parametrize(
    ("field", "entry", "cause"),
    [
        ("estimates", [np.nan, 0], "not finite"),
        ("estimates", [1e200, 0], "beyond"),
        ("estimates", [1, 2, 3], "shape"),
        ("estimates", ["high", 0], "numbers"),
        ("covariances", [[np.inf, 0], [0, 1]], "not finite"),
        ("covariances", [[0, 0], [0, 1]], "zero or negative"),
        ("covariances", [[1e-200, 0], [0, 1]], "beyond"),
        ("covariances", [[1, 0.5], [0.1, 1]], "not symmetric"),
        ("covariances", [[1, 1], [1, 1]], "singular"),
        ("covariances", [[1, 1e300], [1e300, 1]], "positive definite"),
        ("covariances", np.eye(3), "shape"),
        ("n", 0, "positive"),
        ("n", np.inf, "finite"),
        ("n", 10.5, "whole number"),
        ("weights", -1, "positive"),
        ("weights", 1e-200, "from 1e-30"),
        ("weights", np.nan, "finite"),
    ],
)
def test_a_bad_summary_names_its_site(field, entry, cause):
    given = arguments(n=[50] * 4, weights=[1] * 4)
    given[field] = [*given[field][:2], entry, given[field][3]]
    with pytest.raises(rifl.InputError, match=f"'Cork'.*{cause}"):
        rifl.combine(**given)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sites": ["Ayr", "Bath", "Cork", "Bath"]}, "'Bath' appears 2 times"),
        ({"sites": ["Ayr", "Bath", "Cork", "Bath "]}, "'Bath' appears 2 times"),
        ({"sites": ["Ayr", "Bath", "Cork", "Der\nry"]}, "line break"),
        ({"sites": 4}, "sites is 4. Give a list of names"),
        ({"sites": "ABCD"}, "Give a list of names"),
        ({"sites": set(SITES)}, "set, which has no order"),
        ({"terms": {"age", "sex"}}, "set, which has no order"),
        ({"scale": "percent"}, "The scale is 'percent'"),
        ({"scale": "odds ratio"}, "needs its 95% limits"),
        ({"covariances": None, "lower": np.zeros((4, 2))}, "upper must be a list"),
        ({"n": [5, 5, 5]}, "'Derry' has none"),
        ({"covariances": None}, "either covariances or std_errors"),
        ({"covariances": None, "std_errors": [[1, 1], [1, -1], [1, 1], [1, 1]]}, "'Bath'.*positive"),
        (
            {"covariances": None, "std_errors": np.ones((4, 2)), "targets": [{"squared_norm": True}]},
            "covariances",
        ),
        ({"estimates": 1.0}, "one entry for each site"),
        ({"estimates": np.zeros((1001, 2)), "sites": None}, "1001 sites"),
        ({"terms": ["age"]}, "1 term names for 2"),
        ({"targets": [2]}, "no term 2"),
        ({"targets": 0}, "must be a list"),
        ({"targets": []}, "0 targets"),
        ({"targets": ["age"]}, "unknown term 'age'"),
        ({"targets": [{"name": "nothing", "weights": {"x0": 0}}]}, "weight"),
        ({"agree_on": ["age"]}, "unknown term 'age'"),
        ({"majority": 5}, "there are 4"),
        ({"majority": 0.3}, "majority.share"),
        ({"majority": {"patients": 0.5}}, "needs the size of site"),
        ({"alpha": 0.95}, "alpha"),
        ({"resamples": 10**9}, "resamples"),
    ],
)
def test_a_bad_call_names_its_cause(changes, message):
    with pytest.raises(rifl.InputError, match=message):
        rifl.combine(**arguments(**changes))


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([1, 3, 6, 24]), st.sampled_from([None, 0.9, {"patients": 0.5}]))
def test_wild_scales_give_a_finite_result(seed, sites, majority):
    random = np.random.default_rng(seed)

    def wild(*shape):
        return 10.0 ** (random.uniform(-28, 28, shape) * (random.random(shape) < random.random()))

    result = rifl.combine(
        random.normal(size=(sites, 2)) * wild(sites, 2),
        wild(sites, 2, 1) ** 2 * np.eye(2),
        n=np.ceil(wild(sites) ** 0.3),
        weights=wild(sites) if seed % 2 else None,
        targets=[0, {"squared_norm": True}],
        majority=majority,
        agree_on="model" if seed % 3 else "target",
        resamples=100,
    )
    for target in result.targets:
        assert (target.status == "ok") == (target.interval is not None and target.estimate in target.interval)


def test_ratios_with_limits_are_their_logs_with_errors():
    values, reach = np.array(VALUES), 1.959963984540054 * np.array(ERRORS)
    logs = rifl.combine(values, std_errors=ERRORS, scale="log hazard ratio")
    ratios = rifl.combine(
        np.exp(values), lower=np.exp(values - reach), upper=np.exp(values + reach), scale="HR"
    )
    plain = rifl.combine(values, lower=values - reach, upper=values + reach)
    assert (logs.measure, ratios.measure, plain.measure) == ("hazard ratio", "hazard ratio", "estimate")
    for result in (ratios, plain):
        assert ends(result.targets[0].headline) == pytest.approx(ends(logs.targets[0].headline))


@pytest.mark.parametrize("failures", [1, 4, 12])
def test_failed_fits_count_as_missing_and_are_named(failures):
    errors = np.append(np.geomspace(0.03, 1.5, 20 - failures), np.linspace(7000, 20000, failures))
    result = rifl.combine(np.zeros(20), std_errors=errors)
    assert (result.targets[0].counts.missing, result.targets[0].counts.assumed) == (failures, 11)
    assert [site.reason for site in result.sites] == [None] * (20 - failures) + ["separation"] * failures


def test_a_fit_that_failed_on_one_term_still_gives_the_others():
    given = arguments()
    given["covariances"][3] = np.diag([1, 1e8])
    result = rifl.combine(**given)
    assert [target.counts.missing for target in result.targets] == [0, 1]
    assert (result.sites[3].status, result.sites[3].omitted) == ("ok", {"x1": "separation"})
