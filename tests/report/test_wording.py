"""What the summary and the tables say."""

import csv
import math
import re
import subprocess
import sys

import numpy as np
import pytest

import rifl
from rifl.disclosure.summaries import Baseline, Flow
from rifl.report import patients, tables
from rifl.report.result import Result
from rifl.report.scale import Scale
from rifl.report.wording import finding
from rifl.results.findings import Findings
from rifl.results.sites import SiteReport
from rifl.results.targets import Interval
from tests.report.samples import changed, consortium


def prose(result, **options):
    return " ".join(result.summary(**options).split())


def test_the_summary_opens_with_the_ratio_the_assumption_and_the_tipping_point():
    result = consortium()
    target = result.targets[0]
    ratio, lower, upper = (f"{math.exp(x):.2f}" for x in (target.estimate, *dict(target.interval).values()))
    text = prose(result)
    assert f"term 1: hazard ratio, {ratio} (95% guaranteed interval {lower} to {upper})" in text
    assert "The whole interval is below 1" in text
    assert "at least 9 of the 16 eligible sites agree on the whole model" in text
    assert "leaves out 1 if up to 7 of the 16 sites may differ, the most that a majority allows" in text
    assert "The majority stands clear" in text and "Most sites agree (9 of 16) [assumed]" in text
    assert "Hospital 15, Hospital 16 term 1 fits no majority" in text
    assert max(map(len, str(result).splitlines())) <= 104


def test_the_tipping_point_never_passes_for_the_finding():
    marginal = {"estimates": np.full(11, 0.7), "std_errors": np.ones(11), "scale": "difference"}
    bare, strong = rifl.combine(**marginal), rifl.combine(**marginal, majority=11)
    most = bare.targets[0].tipping_point
    assert 0 < most < 5
    assert "there may be no effect" in prose(bare)
    tips = f"if up to {most} of the 11 sites may differ, but not {most + 1}."
    assert f"{tips} The study did not assume this." in prose(bare)
    assert tips in prose(strong) and "did not assume" not in prose(strong)


def test_a_finding_that_needs_every_site_says_so():
    result = rifl.combine([0.7] * 9, std_errors=[1] * 9, n=[100] * 9, scale="difference", majority=9)
    assert "only if all 9 sites agree. In patients: it does so if sites with under 10%" in prose(result)


def test_small_sites_are_blamed_for_a_long_interval():
    sizes = np.array([50] * 5 + [2500] * 4)
    result = rifl.combine([0.2] * 9, std_errors=2 / np.sqrt(sizes), n=sizes, scale="difference")
    assert "The 5 smallest sites, with 2% of the patients, could be the majority." in prose(result)


def test_no_majority_leads_with_the_middle_interval_and_shows_the_groups():
    text = prose(consortium(12, off=9))
    for words in ("95% middle interval", "fails on this effect itself", "Sites disagree on term 1."):
        assert words in text
    assert "Hospital 1, Hospital 2 and Hospital 3" in text and "apart" not in text


def test_a_failure_on_other_terms_is_not_blamed_on_the_target():
    estimates = [[0.5, -1], [0.5, 0], [0.5, 1], [1.5, 2]]
    options = {"terms": ["drug", "age"], "agree_on": "model", "scale": "difference"}
    text = prose(rifl.combine(estimates, [np.eye(2) / 100] * 4, **options))
    assert "may agree on this effect alone (0.3" in text and "Sites disagree on age." in text
    assert re.search("site 4 (drug and age|age and drug) differs", text) and 'agree_on = "target"' in text


def test_two_sites_give_their_estimates_and_a_pool_that_claims_nothing():
    result = rifl.combine([1, 1.2, 0], std_errors=[0.1] * 3, available=[1, 1, 0], scale="difference")
    for text in (prose(result), result.to_html(), result._repr_html_()):
        assert "Not robust: their pool is 1.10 (95% interval 0.96 to 1.24)." in text
        assert "1.20 (1.00 to 1.40)" in text and "shows an effect" not in text


def test_nothing_is_claimed_on_a_scale_that_was_not_stated():
    result = rifl.combine([1.01, 0.98, 1.03, 0.95, 1.0], std_errors=[0.1] * 5, n=[100] * 5)
    for text in (prose(result), result.to_html()):
        assert "No scale was stated" in text
        assert not re.search("shows an effect|no effect|[Tt]ipping", text)
    (record,) = result.records()
    assert (record["scale"], record["shows_effect"], record["pooled_p"]) == ("not stated", None, None)


def test_a_failed_fit_is_named():
    result = rifl.combine([0.5, 0.4, 0.6, 0.5, 19], std_errors=[0.2] * 4 + [7500], scale="log odds ratio")
    assert "Missing: its fit failed, as its standard error shows 1 site 5" in prose(result)


def test_each_interval_has_the_digits_that_its_own_length_needs():
    result = rifl.combine([-0.44, -0.45, 2, 2.1, 5, 5.1], std_errors=[0.02, 0.02, 0.5, 0.5, 0.3, 0.3])
    assert Scale.of(result, result.targets[0]).decimals == 1
    assert "-0.445 (-0.473 to -0.417)" in prose(result)


def test_standing_explanations_are_given_once():
    one = consortium()
    study = one.model_copy(update={"analyses": one.analyses * 3})
    for text in (prose(study), study.to_html(), study._repr_html_()):
        assert text.count("Resampled: the interval of Guo") == 1


def test_the_csv_keeps_its_first_columns_and_says_what_its_numbers_are():
    result = consortium(12, off=9)
    target, record = result.targets[0], next(csv.DictReader(result.to_csv().splitlines()))
    assert ",".join(record).startswith(
        "target,status,measure,estimate,lower,upper,ratio,ratio_lower,ratio_upper,resampled_lower,"
        "resampled_upper,pooled,pooled_lower,pooled_upper,sites,assumed_to_agree,tipping_point,"
    )
    assert (record["lower"], record["headline_interval"], record["scale"]) == (
        "",
        "middle",
        "log hazard ratio",
    )
    assert float(record["headline_ratio_upper"]) == math.exp(target.middle.upper)
    assert float(record["i2"]) == target.heterogeneity.i2
    assert float(record["prediction_lower"]) < float(record["random_effects_lower"])
    for site in result.site_records():
        assert site["scale"] == "log hazard ratio"
        assert (site["p"] < 0.05) == (site["lower"] * site["upper"] > 0)


def test_totals_add_up_where_noise_takes_a_count_below_zero():
    site = SiteReport(
        name="North",
        status="ok",
        n=100,
        flow=Flow(excluded=-1, eligible=98, missing=-2, heavy_loss=False),
        baseline=(Baseline(covariate="state", levels={"alert": 82, "drowsy": 20, "unconscious": -2}),),
    )
    result = changed(consortium(), sites=[site])
    assert list(patients.flow(result).values()) == ["100", "0", "100", "0", "100"]
    assert tables.sites(result).rows == [["North", "0", "100", "0", "100"]]
    assert [row[1] for row in patients.baseline(result).rows] == ["80 (80.0%)", "20 (20.0%)", "0 (0.0%)"]


def test_callers_add_columns_on_the_coefficient_scale():
    lines = consortium().summary({"Truth": {"term 1": math.log(0.55)}}).splitlines()
    assert [line.split()[2] for line in lines if re.match(r"term \d ", line)] == ["0.55", "-", "-"]


def test_every_site_that_gave_nothing_is_named_with_its_reason():
    declined = [SiteReport(name=f"Clinic {n}", status="declined", reason="too_few_events") for n in range(60)]
    result = consortium()
    result = changed(result, sites=(*result.sites, *declined, SiteReport(name="Far", status="absent")))
    for text in (prose(result), result.to_html(), result._repr_html_()):
        assert "too few events" in text and "it has no estimate" in text and "Far" in text
        assert all(f"{n}," in text for n in range(59))


def test_a_sites_copy_names_no_other_site():
    copy = consortium().for_site("Hospital 16")
    for text in (copy.summary(), copy.to_html(), copy._repr_html_(), copy.to_csv(sites=True)):
        assert "Hospital 16" in text and "Hospital" not in text.replace("Hospital 16", "")
    assert "fits no majority" in copy.summary()


def test_an_interval_needs_no_estimate():
    result = consortium()
    target = result.targets[0].model_copy(update={"estimate": None, "headline": None})
    assert "hazard ratio, 95% guaranteed interval 0." in finding.statement(result, target)


@pytest.mark.parametrize(
    ("measure", "ends", "shown"),
    [
        ("odds ratio", (0.654, 0.871), "0.65 to 0.87"),
        ("odds ratio", (1.00012, 1.00031), "1.00012 to 1.00031"),
        ("odds ratio", (0.7, 0.9996), "0.70 to 0.9996"),
        ("odds ratio", (1.2e-5, 3.4e7), "1.2e-05 to 3.4e+07"),
        ("difference", (-1234.5, 2345.6), "-1234 to 2346"),
        ("difference", (-0.0004, 0.5), "-0.0004 to 0.50"),
        ("difference", (1.00001e7, 1.00003e7), "10000100 to 10000300"),
    ],
)
def test_rounding_keeps_an_intervals_width_and_side(measure, ends, shown):
    lower, upper = np.log(ends) if measure.endswith("ratio") else ends
    result = consortium(3, 1, off=0, measure=measure)
    target = result.targets[0].model_copy(
        update={"interval": Interval(lower=lower, upper=upper), "headline": None}
    )
    assert Scale.of(result, target).span(target.interval) == shown


def test_flow_and_baseline_are_those_of_all_patients_and_admit_what_is_suppressed():
    ages = [np.linspace(40, 60, 50), np.linspace(55, 95, 150)]
    flows = [(10, 60, 10), (20, None, None)]
    sexes = [{"F": None, "M": None}, {"F": 60, "M": 90}]
    sites = [
        SiteReport(
            name=f"Site {len(age)}",
            status="ok",
            n=len(age),
            flow=Flow(excluded=excluded, eligible=eligible, missing=missing, heavy_loss=len(age) == 50),
            baseline=(
                Baseline(covariate="age", mean=age.mean(), sd=age.std(ddof=1)),
                Baseline(covariate="sex", levels=sex),
            ),
        )
        for age, (excluded, eligible, missing), sex in zip(ages, flows, sexes, strict=True)
    ]
    result = changed(consortium(), sites=sites)
    assert list(patients.flow(result).values()) == ["≥ 240", "30", "≥ 210", "≥ 10", "200"]
    everyone = np.concatenate(ages)
    assert patients.baseline(result).rows == [
        ["age, mean (SD)", f"{everyone.mean():.1f} ({everyone.std(ddof=1):.1f})", "50.0 to 75.0", "2"],
        ["sex: F", "≥ 60 (30.0%)", "40% to 40%", "1"],
        ["sex: M", "≥ 90 (45.0%)", "60% to 60%", "1"],
        ["sex: level withheld", "50 (25.0%)", "-", "1"],
    ]
    assert "lost to missing values at Site 50." in prose(result)


def test_a_result_keeps_the_bytes_of_its_findings():
    payload = consortium().to_bytes()
    assert Result.of(Findings.parse(payload, "The result")).to_bytes() == payload


def test_a_result_loads_no_report_code_until_it_is_shown():
    check = "import sys, rifl.report.result; assert not {'jinja2', 'matplotlib', 'rich'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
