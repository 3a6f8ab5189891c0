import numpy as np
import pytest
from scipy.special import expit

from rifl.demo import demonstration
from rifl.report import methods, observational
from rifl.report.wording import attendance
from rifl.simulation import antibiotics
from tests.observational.hospitals import QUICK, hospital, weighted
from tests.paper.offline import run, study_of


@pytest.fixture(scope="module")
def demo():
    simulated = demonstration("observational", seed=1)
    return run(simulated.study, simulated.tables)


def tables(findings):
    return {exhibit.title: exhibit.content for exhibit in observational.exhibits(findings)}


def test_the_demo_finds_the_truth_that_an_unadjusted_comparison_and_pooling_miss(demo):
    primary, unadjusted, *controls = (analysis.targets[0] for analysis in demo.analyses)
    assert antibiotics.EFFECT in primary.interval and primary.interval.upper < 0
    assert min(unadjusted.interval.lower, primary.comparator("fixed").lower) > antibiotics.EFFECT
    assert all(0 in control.interval for control in controls)


def test_the_report_shows_gaps_balance_and_the_site_that_failed(demo):
    found = tables(demo.each()[0])
    assert [row[0] for row in found["Values imputed"].rows] == ["log(Lactate)", "log(Creatinine)"]
    assert {row[2] for row in found["Standardised differences"].rows} == {"0.00"}
    failed = [(row[0], row[-1]) for row in found["Weights at each site"].rows if row[-1] != "-"]
    assert failed == [("Hospital 09", "Fails on equipoise")]
    assert "log(Lactate)" in found["Balance before and after weighting"].to_svg()
    assert "Broad spectrum" in found["Overlap of the arms"].to_svg()
    assert not tables(demo.each()[1])


def test_the_methods_give_the_steps_and_their_limits(demo):
    text = " ".join(methods.paragraphs(demo))
    for words in (
        "10 times by chained equations",
        "Rubin's rules",
        "overlap weights",
        "equipoise was under 30%",
    ):
        assert words in text


def test_a_sites_copy_holds_only_its_own_diagnostics(demo):
    own = tables(demo.for_site("Hospital 09").each()[0])
    assert [row[0] for row in own["Weights at each site"].rows] == ["Hospital 09"]
    assert own["Standardised differences"]


def test_an_imbalance_that_small_sites_share_is_a_caution_though_they_pass():
    sites = {f"Site {k}": hospital(k, 150, missing=0) for k in range(25)}
    for k, table in enumerate(sites.values()):
        table["drug"] = 1.0 * (np.random.default_rng(k).random(150) < expit(3 * (table["age"] > 72) - 2))
    limits = {"standardised_difference": 0.1}
    for age, cautions in (("age", 1), ({"column": "age", "cuts": [72.05]}, 0)):
        result = run(study_of(model=weighted(age, weights="ate", limits=limits)), sites)
        assert sum(site.status == "ok" for site in result.sites) >= 15
        assert sum("still differ" in caution for caution in attendance.cautions(result)) == cautions


def test_a_label_stays_text():
    labels = {"lab": "<script>x</script>", "drug": {"levels": {"1": "<b>"}}}
    result = run(
        study_of(model=weighted() | {"missing": QUICK}, labels=labels), {k: hospital(ord(k)) for k in "ABC"}
    )
    page = result.to_html()
    assert "Overlap of the arms" in page and "&lt;script&gt;x" in page
    assert "<script>x" not in page and ": <b>" not in page
