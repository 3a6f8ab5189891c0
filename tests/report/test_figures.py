"""Figures and records, and names that try to be something else."""

import csv
import math
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rifl
from rifl.errors import InputError
from rifl.report.figures.layout import Axis
from rifl.report.marks import BLUE, VERMILION, Dot, Lines, Text
from rifl.report.scale import Scale
from tests.report.samples import HOSTILE, changed, consortium


@pytest.fixture(scope="module")
def hostile():
    return consortium(7, 5, names=HOSTILE, term_names=HOSTILE, name=HOSTILE[0])


def marks(drawing, kind):
    return [mark for mark in drawing.marks if isinstance(mark, kind)]


def test_the_forest_plot_puts_values_where_its_axis_says():
    result = consortium()
    target, drawing = result.targets[0], result.plot_forest("term 1")
    ticks = {text.text: text.x for text in marks(drawing, Text) if text.anchor == "middle"}

    def value_at(x):
        return (x - ticks["1"]) / (ticks["2"] - ticks["1"]) * math.log(2)

    *dots, _legend = marks(drawing, Dot)
    rows = {text.y: text.text for text in marks(drawing, Text) if text.anchor == "start"}
    assert {rows[dot.y]: value_at(dot.x) for dot in dots} == pytest.approx(
        {s.name: s.estimate for s in target.sites}
    )
    assert {rows[dot.y] for dot in dots if dot.hollow and dot.color == VERMILION} == {
        "Hospital 15",
        "Hospital 16",
    }
    (guaranteed,) = (line.paths[0] for line in marks(drawing, Lines) if line.color == BLUE)
    assert [value_at(x) for x, _ in guaranteed] == pytest.approx(
        [target.interval.lower, target.interval.upper]
    )


def test_the_ladder_puts_each_assumption_where_its_axis_says():
    result = consortium(majority=12)
    drawing, rungs = result.plot_ladder(), result.targets[0].ladder
    ticks = sorted(
        (t.x, math.log(float(t.text))) for t in marks(drawing, Text) if t.size == 11 and t.anchor == "middle"
    )
    value_at = np.poly1d(np.polyfit(*zip(*ticks, strict=True), 1))
    rows = {text.y: text.text for text in marks(drawing, Text) if text.anchor == "start"}
    bars = {rows[line.paths[0][0][1]]: line for line in marks(drawing, Lines) if line.width in (1.3, 5)}
    by_name = {rung.name: rung for rung in rungs}
    expected = {
        "No agreement: the median site": by_name["no_agreement"].interval,
        "12 of 16 sites agree [assumed]": result.targets[0].interval,
        "Random effects: the mean": by_name["random_effects"].interval,
    }
    for name, interval in expected.items():
        assert [value_at(x) for x, _ in bars[name].paths[0]] == pytest.approx(
            [interval.lower, interval.upper]
        )
    assert [name for name, bar in bars.items() if bar.color == BLUE] == ["12 of 16 sites agree [assumed]"]
    assert "Random effects: a new site (prediction)" in bars and "All sites agree" in set(
        rows.values()
    ) - set(bars)


@given(st.floats(-9, 9) | st.floats(-600, 600), st.floats(-6, 3), st.booleans())
def test_an_axis_has_distinct_ticks_that_do_not_crowd(low, magnitude, is_ratio):
    ticks = Axis.around([low, low + 10**magnitude], 0, 400, Scale("", is_ratio)).ticks(gap=42)
    assert len({label for _, label in ticks}) == len(ticks)
    assert all(np.diff([x for x, _ in ticks]) > 30)


@pytest.mark.parametrize("measure", ["odds ratio", "difference"])
@pytest.mark.parametrize("unit", [1e-20, 1e-9, 1, 300, 1e20])
def test_a_report_survives_any_units(unit, measure):
    result = rifl.combine(unit * np.array([1, 1.1, 0.9, 5]), std_errors=[unit / 5] * 4, seed=1)
    page = changed(result, measure=measure).to_html()
    assert "Forest plot for" in page and "nan" not in page and ">inf" not in page


def test_names_stay_text_in_figures(hostile):
    for drawing in (hostile.plot_targets(), hostile.plot_forest(1), hostile.plot_scores()):
        svg = ElementTree.fromstring(drawing.to_svg())
        assert {node.tag.partition("}")[2] for node in svg.iter()} <= {
            "svg",
            "path",
            "circle",
            "text",
            "title",
        }
        assert set(HOSTILE) <= set(svg.itertext())


@pytest.mark.parametrize(("suffix", "start"), [("svg", b"<svg"), ("pdf", b"%PDF"), ("PNG", b"\x89PNG")])
def test_figures_save_in_three_formats_with_dollar_signs_as_text(hostile, tmp_path, suffix, start):
    hostile.plot_forest().save(tmp_path / f"forest.{suffix}", dpi=50)
    assert (tmp_path / f"forest.{suffix}").read_bytes().startswith(start)


def test_names_stay_text_in_pages_terminals_and_spreadsheets(hostile):
    for page in (hostile.to_html(), hostile._repr_html_()):
        assert "<script" not in page and "<img" not in page and "{{ 7 * 7 }}" in page
    assert "[bold" in hostile.summary() and ":smile:" in hostile.summary()
    renamed = hostile.targets[0].model_copy(update={"name": "\x1b[2J\u202e"})
    noisy = hostile.model_copy(update={"targets": (renamed,)})
    assert not {"\x1b", "\u202e"} & set(noisy.summary() + noisy.to_html())
    for sites in (False, True):
        cells = {cell for row in csv.reader(hostile.to_csv(sites=sites).splitlines()) for cell in row}
        assert f"'{HOSTILE[3]}" in cells and HOSTILE[3] not in cells and HOSTILE[0] in cells


def test_records_hold_plain_numbers_at_full_precision(hostile):
    target, record = hostile.targets[0], hostile.records()[0]
    assert (record["target"], record["lower"]) == (HOSTILE[0], target.interval.lower)
    assert record["ratio_upper"] == math.exp(target.interval.upper)
    assert float(next(csv.DictReader(hostile.to_csv().splitlines()))["lower"]) == target.interval.lower < 0
    assert len(hostile.site_records()) == 7 * 5


def test_what_a_result_lacks_is_an_error_with_a_remedy(tmp_path):
    result = consortium(3, 1, off=0)
    for attempt, remedy in [
        (lambda: result.plot_forest("age"), "Choose one of: term 1"),
        (lambda: result.for_site("Hospital 1").plot_votes(), "no votes"),
        (result.plot_sites, "no overlap or maximin weights"),
        (lambda: result.predict([[1]]), "maximin"),
        (lambda: result.plot_forest().save(tmp_path / "forest.gif"), ".svg, .pdf or .png"),
    ]:
        with pytest.raises(InputError, match=remedy):
            attempt()
    assert not list(tmp_path.iterdir())
