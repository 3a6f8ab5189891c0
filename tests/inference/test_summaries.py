import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rifl
from rifl.summaries import combine_table
from rifl.tables.settings import Settings
from tests.inference.consortia import consortium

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


@pytest.mark.parametrize(
    "text",
    [
        "site,estimate,se,note\nAyr,0.1,0.1,x\nBath,0.2,0.2,\nCork,0.3,0.1,\nDerry,2,0.1,\n",
        "\ufeffSite;Estimate;Variance\r\nAyr;0,1;0,01\r\nBath;0,2;0,04\r\nCork;0,3;0,01\r\nDerry;2;0,01\r\n",
        "site,estimate,se,variance,n\nAyr,0.1,0.1,,50\nBath,0.2,,0.04,\nCork,0.3,0.1,0.01,9\nDerry,2,0.1,,70\n",
    ],
)
def test_a_table_gives_what_arrays_give(tmp_path, text):
    (tmp_path / "sites.csv").write_text(text, "utf-8")
    result = combine_table(tmp_path / "sites.csv", alpha=0.1)
    assert result.targets == rifl.combine(VALUES, std_errors=ERRORS, sites=SITES, alpha=0.1).targets


def test_a_table_is_read_with_its_settings(tmp_path):
    (tmp_path / "sites.csv").write_text("trial,estimate,se\nAyr,1,1\nBath,2,1\nCork,3,1\n")
    result = combine_table(tmp_path / "sites.csv", Settings(columns={"site": "trial"}))
    assert [site.name for site in result.sites] == SITES[:3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("site,estimate\nAyr,1\n", "no column 'se' or 'variance'"),
        ("site,se\nAyr,1\n", "no column 'estimate'"),
        ("site,estimate,se\n", "0 sites"),
        ("site,estimate,se\nAyr,1,1\n,2,1\n", "line 3, column site is empty"),
        ("site,estimate,se\nAyr,1,1\nAyr,2,1\n", "'Ayr' appears 2 times"),
        ("site,estimate,se\nAyr,1,1\nBath,NA,1\n", "'Bath' has no estimate"),
        ("site,estimate,se\nAyr,1,1\nBath,1,\n", "'Bath' has no se"),
        ("site,estimate,variance\nAyr,1,1\nBath,1,0\n", "'Bath'.*not positive"),
        ("site,estimate,se,variance\nAyr,1,1,1\nBath,1,0.2,0.2\n", "'Bath'.*not the root"),
    ],
)
def test_a_bad_table_names_the_site_or_column(tmp_path, text, message):
    (tmp_path / "sites.csv").write_text(text)
    with pytest.raises(rifl.InputError, match=message):
        combine_table(tmp_path / "sites.csv")
