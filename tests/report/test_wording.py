"""What the summary and the tables say."""

import math
import subprocess
import sys

import numpy as np
import pytest

import rifl
from rifl.disclosure.summaries import Baseline, Flow
from rifl.report import patients, wording
from rifl.report.result import Result
from rifl.report.scale import Scale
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
    assert (
        f"the hazard ratio that most sites share is {ratio} (95% guaranteed interval {lower} to {upper})"
        in text
    )
    assert "The whole interval is below 1" in text
    assert "at least 9 of the 16 eligible sites agree on the whole model" in text
    assert "The finding stands with 7 of the 16 sites wrong" in text
    assert "Hospital 15, Hospital 16 term 1 fits no majority" in text
    assert max(map(len, str(result).splitlines())) <= 104


def test_the_tipping_point_never_passes_for_the_finding():
    marginal = {"estimates": np.full(11, 0.7), "std_errors": np.ones(11), "seed": 1}
    bare, strong = rifl.combine(**marginal), rifl.combine(**marginal, majority=11)
    most = bare.targets[0].tipping_point
    assert 0 < most < 5
    assert "there may be no effect" in prose(bare)
    assert f"only if at most {most} of the 11 sites could be wrong, which this study did not assume" in prose(
        bare
    )
    assert f"Up to {most} of the 11 sites may be wrong; with {most + 1}, the finding is lost" in prose(strong)


def test_no_majority_shows_the_groups_the_terms_at_fault_and_the_ways_forward():
    text = prose(consortium(12, off=9))
    for words in ("No majority of sites agrees", "Sites disagree on term 1.", "agree_on", '"maximin"'):
        assert words in text
    assert "Hospital 1, Hospital 2 and Hospital 3" in text
    assert "apart" not in text and "shows an effect" not in text


def test_callers_add_columns_on_the_coefficient_scale():
    lines = consortium().summary({"Truth": {"term 1": math.log(0.55)}}).splitlines()
    assert [line.split()[2] for line in lines if line.startswith("term ")] == ["0.55", "-", "-"]


def test_every_site_that_gave_nothing_is_named_with_its_reason():
    declined = [SiteReport(name=f"Clinic {n}", status="declined", reason="too_few_events") for n in range(60)]
    result = consortium()
    result = changed(result, sites=(*result.sites, *declined, SiteReport(name="Far", status="absent")))
    for text in (prose(result), result.to_html(), result._repr_html_()):
        assert "too few events" in text and "Absent" in text and "Far" in text
        assert all(f"{n}," in text for n in range(59))


def test_a_sites_copy_names_no_other_site():
    copy = consortium().for_site("Hospital 16")
    for text in (copy.summary(), copy.to_html(), copy._repr_html_(), copy.to_csv(sites=True)):
        assert "Hospital 16" in text and "Hospital" not in text.replace("Hospital 16", "")
    assert "fits no majority" in copy.summary()


def test_an_interval_needs_no_estimate():
    result = consortium()
    target = result.targets[0].model_copy(update={"estimate": None})
    assert "has the 95% guaranteed interval" in wording.finding(result, target)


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
    target = result.targets[0].model_copy(update={"interval": Interval(lower=lower, upper=upper)})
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
    assert patients.baseline(result).rows[:2] == [
        ["age, mean (SD)", f"{everyone.mean():.1f} ({everyone.std(ddof=1):.1f})", "50.0 to 75.0", "2"],
        ["sex: F", "60 (40.0%)", "40% to 40%", "1"],
    ]
    assert "lost to missing values at Site 50." in prose(result)


def test_a_result_keeps_the_bytes_of_its_findings():
    payload = consortium().to_bytes()
    assert Result.of(Findings.parse(payload, "The result")).to_bytes() == payload


def test_a_result_loads_no_report_code_until_it_is_shown():
    check = "import sys, rifl.report.result; assert not {'jinja2', 'matplotlib', 'rich'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
