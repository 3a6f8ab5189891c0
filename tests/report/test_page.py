"""The report, for every kind of study and size of consortium."""

import re

import numpy as np
import polars as pl
import pytest

from rifl.files import write_private
from rifl.report import methods
from rifl.report.result import Result
from rifl.report.wording import finding
from rifl.results.findings import Findings
from rifl.wire.messages import Bundle
from tests import harness
from tests.report.browser import layout_faults, open_page
from tests.report.samples import HOSTILE, LONG, consortium
from tests.wire.test_formats import BUNDLES

SETTINGS = """
[policy]
analyses = ["highdim", "tate", "maximin"]

[[policy.approve]]
analyses = ["highdim", "tate", "maximin"]
"""
LINEAR = harness.MODEL | {"family": "gaussian", "outcome": {"column": "pressure"}}


def test_nothing_overlaps_is_cut_off_or_is_loaded(chromium, tmp_path):
    results = {
        "3 sites": consortium(3, 1, off=0),
        "names": consortium(16, 8, names=HOSTILE + LONG, term_names=LONG, name=LONG[-1]),
        "no majority": consortium(12, off=9),
        "111 sites": consortium(111, 1, off=20, resamples=100),
    }
    with open_page(chromium) as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        for name, result in results.items():
            result.save_report(tmp_path / "report.html")
            page.goto((tmp_path / "report.html").as_uri())
            assert page.locator("figure svg:visible").count() >= 2
            assert not layout_faults(page), name
        assert set(requested) == {page.url}


def test_a_tall_figure_is_split_into_sheets_that_hold_every_site_once():
    page = consortium(111, 1, off=20, resamples=100).to_html()
    sheets = [part.partition("</svg>")[0] for part in page.split('aria-label="Forest plot')[1:]]
    assert len(sheets) > 1 and [">Guaranteed<" in sheet for sheet in sheets].index(True) == len(sheets) - 1
    assert {"".join(sheets).count(f">Hospital {number}<") for number in range(1, 112)} == {1}
    numbers = page.partition("The sites&#39; estimates")[2].partition("</table>")[0]
    assert numbers.count('<th scope="row">Hospital') == 111
    assert "Votes between sites" not in page and "of the 6,105 pairs" in page


def test_a_study_that_every_site_declined_says_so_and_why(hospitals, tmp_path):
    for seed in range(3):
        hospitals.add(table=harness.patients(seed, n=12))
    created = hospitals.create()
    hospitals.run()
    result = hospitals.client.wait(created.id, timeout=120)
    profile = tmp_path / "profile.json"
    write_private(profile, hospitals.client.profile.to_bytes())
    why = "No site contributed, so there is no result: 3 declined (too few patients)."
    status = harness.command("rifl", "study", "status", created.id, "--profile", profile).stdout
    for text in (result.summary(), result.to_html(), methods.paragraph(result), status):
        assert why in text and "fitted" not in text
    copy = result.for_site(result.sites[0].name)
    for text in (copy.summary(), copy.to_html()):
        assert "No site contributed" in text and "Declined: too few patients" in text


@pytest.mark.parametrize("name", ["regression", "reanalysis", "highdim", "tate", "maximin"])
def test_a_result_of_the_first_release_claims_no_more_than_it_holds(name):
    bundle = Bundle.parse((BUNDLES / f"{name}.json").read_bytes(), name)
    result = Result.of(bundle.result.unverified(Findings))
    for text in (" ".join(result.summary().split()), result.to_html()):
        assert result.planned.model.outcome.column in finding.opening(result)[0]
        assert ("maximin interval" if name == "maximin" else "guaranteed interval") in text
        assert not re.search("stands clear|middle interval|Study created|Hartung", text)
    assert result.records()[0]["headline_lower"] == result.targets[0].interval.lower
    assert result.records()[0]["reanalysis"] == result.run.label


@pytest.mark.parametrize(
    ("kind", "sections"),
    [
        ("highdim", ["debiased each target", "Sensitivity curve"]),
        (
            "tate",
            [
                "Overlap with the target population",
                "Effective sample size",
                "Target population",
                "drug=yes, against no: average treatment effect on pressure in the target population",
            ],
        ),
        ("maximin", ["Site weights", "Weight in the maximin model", "95% maximin interval"]),
    ],
)
def test_each_analysis_has_its_own_sections(hospitals, kind, sections):
    for seed in range(4):
        noise = pl.Series(np.random.default_rng(seed).normal(size=400))
        table = harness.patients(seed).with_columns(
            pressure=pl.col("age") / 10 + (pl.col("drug") == "yes") + noise
        )
        last = hospitals.add(SETTINGS, table=table).folder.name
    options = {"target_site": last, "treatment": "drug"} if kind == "tate" else {}
    created = hospitals.create(model=LINEAR, analysis={"kind": kind, **options})
    while hospitals.client.status(created.id).state == "open":
        hospitals.run()
    result = hospitals.client.wait(created.id, timeout=120)

    page = result.to_html()
    assert [section for section in sections if section not in page] == []
    assert hospitals.client.bundle(created.id).result.digest in page
    assert ("guaranteed" in page) == (kind != "maximin")
    copy = result.for_site(last)
    assert "shows an effect" in " ".join(copy.summary().split())
    assert result.sites[result.sites[0].name == last].name not in copy.to_html()
    if kind == "maximin":
        assert np.diff(result.predict({"drug=yes": [0, 1], "age": [60, 60]})) == pytest.approx(1, abs=0.3)
