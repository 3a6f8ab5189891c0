import numpy as np
import pytest

import rifl
from rifl.summary_table import combine_table
from rifl.tables.settings import Settings
from tests.inference.consortia import ends
from tests.inference.test_summaries import ERRORS, SITES, VALUES

RATIOS = "site,{},lower,upper\nAyr,1.01,0.85,1.2\nBath,0.9,0.61,1.33\nCork,1.1,0.8,1.51\n"


@pytest.fixture
def combined(tmp_path):
    def run(text, **options):
        (tmp_path / "sites.csv").write_text(text)
        return combine_table(tmp_path / "sites.csv", **options)

    return run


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
        ("study,estimate,se\nAyr,1,1\n", "no column 'site'.*Rename the column that names"),
        ('site,estimate,se\nAyr,1,1\n"Ba\nth",1,1\n', "line break"),
        ("site,estimate,se\nA,1,1\nB,1,1\na,1,1\n", "line 4.*'a' differs from 'A' only in case"),
        ("site,term,estimate,se\nA,age,1,1\nA,sex,1,1\nB,Age,1,1\n", "'Age' differs from 'age'"),
        ("site,term,estimate,se\nA,age,1,1\nA,age,2,1\n", "line 3.*second row for 'age'"),
        (
            "site,term,estimate,se\nAyr,age,1,1\nBath,age,1,1\nBath,sex,1,1\nAyr.,sex,1,1\n",
            "'Ayr.' differs from",
        ),
        ("site,hr,se\nAyr,1,1\n", "not both 'lower' and 'upper'"),
        ("site,hr,or,lower,upper\nAyr,1,1,0.5,2\n", "one kind at a time"),
        ("site,hr,lower,upper\nAyr,1,0.5,\n", "'Ayr' lacks a limit"),
        ("site,hr,lower,upper\nAyr,1,2,0.5\n", "line 2.*lower limit is not under"),
        ("site,hr,lower,upper\nAyr,3,0.5,2\n", "outside its limits"),
        ("site,hr,lower,upper\nAyr,0.1,-0.2,0.4\n", "cannot be negative"),
        (RATIOS.format("estimate"), "these estimates are ratios"),
        ("site,estimate,se,lower,upper\nA,1.01,0.09,0.85,1.2\nB,0.9,0.2,0.61,1.33\n", "are ratios"),
        ("site,estimate,variance\nAyr,1,1\nBath,1,0\n", "'Bath'.*not positive"),
        ("site,estimate,se,variance\nAyr,1,1,1\nBath,1,0.2,0.2\n", "'Bath'.*not the root"),
    ],
)
def test_a_bad_table_names_the_site_or_column(tmp_path, text, message):
    (tmp_path / "sites.csv").write_text(text)
    with pytest.raises(rifl.InputError, match=message):
        combine_table(tmp_path / "sites.csv")


@pytest.mark.parametrize(
    ("column", "scale", "measure"),
    [
        ("HR", None, "hazard ratio"),
        ("or", None, "odds ratio"),
        ("rr", None, "risk ratio"),
        ("rr", "rate ratio", "rate ratio"),
        ("ratio", None, "ratio"),
        ("estimate", "hazard-ratio", "hazard ratio"),
    ],
)
def test_ratios_are_read_as_logs_and_keep_their_measure(combined, column, scale, measure):
    result = combined(RATIOS.format(column), scale=scale)
    ayr = result.targets[0].sites[0]
    assert result.measure == measure
    assert (ayr.estimate, ayr.se) == pytest.approx((np.log(1.01), np.log(1.2 / 0.85) / 3.919928))


def test_a_stated_scale_must_suit_the_columns(combined):
    assert combined(RATIOS.format("estimate"), scale="difference").targets[0].sites[0].estimate == 1.01
    with pytest.raises(rifl.InputError, match="column 'hr' holds ratios"):
        combined(RATIOS.format("hr"), scale="log hazard ratio")
    with pytest.raises(rifl.InputError, match="which a ratio needs"):
        combined("site,estimate,se\nAyr,1.2,0.1\n", scale="odds ratio")


def test_positive_differences_with_rounded_limits_are_not_taken_for_ratios(combined):
    result = combined("site,estimate,lower,upper\nAyr,5.2,4.1,6.4\nBath,3.0,0.9,5.1\nCork,4.4,3.0,5.9\n")
    assert (result.measure, result.targets[0].sites[1].se) == ("estimate", pytest.approx(2.1 / 1.959964))


@pytest.mark.parametrize("upper", ["9999", ""])
def test_a_ratio_whose_limits_reach_zero_is_a_failed_fit(combined, upper):
    result = combined(RATIOS.format("or") + f"Derry,0.00,0.00,{upper}\n")
    assert (result.sites[3].reason, result.targets[0].counts.missing) == ("separation", 1)


def test_a_long_table_gives_each_term_what_its_own_rows_give(combined):
    rows = [
        f"{site},death,{value},{error},90" for site, value, error in zip(SITES, VALUES, ERRORS, strict=True)
    ]
    rows += ["Cork,stroke,0.5,0.2,80", "Ayr,stroke,0.4,0.2,", "Bath,stroke,0.6,0.3,85"]
    text = "site,outcome,estimate,se,n\n" + "\n".join(rows) + "\n"
    result = combined(text)
    death, stroke = result.targets
    assert (death.name, stroke.name, [site.n for site in result.sites]) == ("death", "stroke", [90] * 4)
    assert ends(death.headline) == ends(rifl.combine(VALUES, std_errors=ERRORS).targets[0].headline)
    assert [site.estimate for site in stroke.sites] == [0.4, 0.6, 0.5, None]
    assert stroke.counts.missing == 1
    assert combined(text + "Derry,stroke,,,\n").targets == result.targets


def test_columns_that_are_not_needed_may_hold_anything(combined):
    text = (
        "site,outcome,hr,estimate,se\nAyr,death,1.1 (0.9-1.3),0.1,0.1\nBath,died,n/a,0.2,0.1\nCork,,,0,0.1\n"
    )
    assert [(target.name, target.counts.contributing) for target in combined(text).targets] == [("effect", 3)]


@pytest.mark.parametrize(
    "name", ["Pooled", "TOTAL", "Total (95% CI)", "Overall, DL", "Random effects model", "All sites"]
)
def test_a_pooled_row_is_queried(combined, name):
    with pytest.raises(rifl.InputError, match=r"line 5.*looks like a pool"):
        combined(RATIOS.format("hr") + f'"{name}",1,0.9,1.11\n')


@pytest.mark.parametrize("name", ["All Saints", "Total Care Hospital", "Allen 2004"])
def test_a_site_whose_name_only_begins_like_one_is_not(combined, name):
    assert combined(RATIOS.format("hr") + f"{name},1,0.9,1.11\n").sites[3].name == name
