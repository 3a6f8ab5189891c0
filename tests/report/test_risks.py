from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.validate_survival import RiskDesign
from rifl.report import risks
from rifl.study.study import Study
from tests.paper.offline import run

STUDY = """
name = "Relapse"
arm = { column = "arm", levels = ["0", "1"] }
labels = { status = "relapse", arm = { levels = { 0 = "Placebo", 1 = "<Drug>" } } }
model = { family = "fine_gray", outcome = { column = "status", time = "days", competing_value = "2" } }

[[analyses]]
name = "Incidence"
analysis = { kind = "risk", times = [30, 90, 180, 365], horizon = 180 }
"""


@pytest.fixture(scope="module")
def findings():
    tables, rng = {}, np.random.default_rng(0)
    for site, end in enumerate([180, 180, 180, 100]):
        s = RiskDesign("", competing=0.4).hospital(rng, 2000, 0.3, -0.1, end=end)
        tables[str(site)] = {"arm": s.x[:, 0], "status": s.y + 2 * s.competing, "days": s.time}
    return run(Study.from_text(STUDY), tables)


def test_the_table_has_each_arms_risks_and_the_differences(findings):
    _, table = risks.exhibits(findings)
    assert table.content.headers == ["Measure", "Placebo", "<Drug>", "Difference", "Sites"]
    rows = {name: cells for name, *cells in table.content.rows}
    assert [float(cell.split()[0]) for cell in rows["Risk by 180, %"]] == pytest.approx(
        [30, 20, -10, 3], abs=3
    )
    assert rows["Risk by 365, %"] == ["-", "-", "", "-"]
    assert float(rows["Restricted mean time lost up to 180"][2].split()[0]) == pytest.approx(-12, abs=4)
    assert "Aalen-Johansen" in table.note and "risk of relapse by 180" in risks.opening(findings)


def test_the_figure_gives_the_numbers_at_risk(findings):
    figure, _ = risks.exhibits(findings)
    texts = [element.text for element in ElementTree.fromstring(figure.content.to_svg()).iter()]
    assert {"<Drug>", "Number at risk", f"{findings.analyses[0].curves[1].points[1].at_risk:,}"} <= {*texts}


def test_a_sites_copy_has_no_point_from_so_few_sites_that_it_would_show_another(findings):
    for curve in findings.for_site("0").analyses[0].curves:
        assert [point.time for point in curve.points] == [30, 90] and curve.restricted_mean is None
    assert all(risks.exhibits(findings.for_site("0")))
