"""The manual's worked example runs as written, and its report says what ran."""

import csv
import io
import os
import re
import tomllib
from zipfile import ZipFile

import docx
import numpy as np
import pytest

import rifl
from rifl.report import methods
from rifl.report.versions import compare
from rifl.simulation import stroke_trial
from rifl.study.study import Study
from tests.harness import command
from tests.paper.offline import run, study_of
from tests.report.browser import layout_faults, open_page
from tests.report.samples import HOSTILE, LONG
from tests.system.test_docs import ROOT, blocks

PAGE = ROOT / "docs/example.md"
ARM = {"column": "arm", "levels": ["placebo", "aspirin"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("example")
    (made / "protocol.toml").write_text(blocks(PAGE, "toml")[0], "utf-8")
    command("bash", "-euo", "pipefail", "-c", blocks(PAGE, "sh")[0], cwd=made, env=os.environ)
    return made


@pytest.fixture(scope="module")
def result(folder):
    return rifl.Result.model_validate_json((folder / "result.json").read_text("utf-8"))


def test_the_manual_s_protocol_is_the_demonstration_s(folder, monkeypatch, capsys):
    stated = Study.parse(tomllib.loads(blocks(PAGE, "toml")[0]) | {"seed": 1}, "The manual")
    assert stated == stroke_trial.protocol(1)
    monkeypatch.chdir(folder)
    exec(blocks(PAGE, "python")[0], {})
    assert "Baseline characteristics" in capsys.readouterr().out
    assert (folder / "subgroups.pdf").read_bytes().startswith(b"%PDF")


def test_it_finds_what_was_simulated(result):
    tables = stroke_trial.hospitals(1).values()
    arm, mrs, hours, age = (
        np.concatenate([t[name] for t in tables]) for name in ("arm", "mrs", "hours", "age")
    )
    known = (hours <= 48) & (age >= 18) & (mrs != 9)
    outcome = result["Patients"].analyses[0].description.outcome
    for level, cell in zip(ARM["levels"], outcome.arms, strict=True):
        assert cell.shares[1] == pytest.approx((mrs[known & (arm == level)] >= 3).mean(), abs=0.005)
    target = result.targets[0]
    assert stroke_trial.EFFECT in target.headline and 0 not in target.headline
    risks = result["Risk difference"]
    assert f"{100 * risks.targets[0].headline.estimate:.1f}% (" in risks.summary()
    assert [site.name for site in target.sites if site.plausible is False] == ["Hospital 3"]


def test_the_report_is_ordered_as_a_paper_is(result, folder, chromium):
    page = result.to_html()
    assert re.findall("<h[23]>(.*)</h", page)[:8] == [
        *("Methods", "Results", "Patients", "Absolute risks", "Effects", "Subgroups", "Negative controls"),
        "Supplement",
    ]
    titles = {number: exhibit.title for number, exhibit in result.exhibits().items()}
    assert (titles["Figure 1"], titles["Table 1"]) == ("Patient flow", "Baseline characteristics")
    result.save_report(folder / "report.html")
    with open_page(chromium) as browser:
        browser.goto((folder / "report.html").as_uri())
        assert not layout_faults(browser)


def test_the_methods_give_each_analysis_its_own_definitions(result):
    said = {text.partition(". ")[0]: text for text in methods.paragraphs(result)}
    assert "mrs 3, 4, 5 or 6, against 0, 1 or 2; 9 was unknown" in said["Dead or dependent (primary)"]
    assert "6 or 9, against 0, 1 or 2." in said["Unknown counted as dependent (sensitivity)"]
    assert [name for name, text in said.items() if "test of interaction" in text] == [
        "Dead or dependent (primary)"
    ]
    assert [name for name, text in said.items() if "Kaplan-Meier" in text] == ["Event-free survival"]
    assert "left out" not in said["Patients"] and "spline" not in said["Patients"]


def test_the_page_word_and_csv_hold_the_same_tables(result, folder):
    archive = ZipFile(folder / "paper.zip")
    tables = {e.stem: e.content for e in result.exhibits().values() if e.number.startswith("Table")}
    word = docx.Document(io.BytesIO(archive.read("report.docx")))
    assert len(word.tables) == len(tables) > 20 and len(word.inline_shapes) >= 5
    for written, (stem, table) in zip(word.tables, tables.items(), strict=True):
        cells = [[*table.headers], *map(list, table.rows)]
        assert [[cell.text for cell in row.cells] for row in written.rows] == cells
        assert archive.read(f"{stem}.csv") == result.file(f"{stem}.csv")
    first = list(csv.reader(archive.read("table-1.csv").decode("utf-8-sig").splitlines()))
    assert first[1] == list(tables["table-1"].rows[0])
    assert {*archive.namelist()} - {"contents.csv"} <= result.files().keys()
    starts = [archive.read(f"figure-2.{format}")[:4] for format in ("svg", "pdf", "png")]
    assert starts == [b"<svg", b"%PDF", b"\x89PNG"]
    with pytest.raises(rifl.InputError, match="has no file"):
        result.file("../table-1.csv")


def test_a_site_s_copy_names_no_other_site(result):
    copy = result.for_site("Hospital 2")
    for text in (copy.model_dump_json(), copy.to_html(), copy.summary()):
        assert set(re.findall(r"Hospital \d", text)) == {"Hospital 2"}


def small_trial(names):
    tables = stroke_trial.hospitals(2).values()
    return {
        name: {c: values[:700] for c, values in t.items()} for name, t in zip(names, tables, strict=False)
    }


def test_users_text_stays_text_and_fits(chromium, tmp_path):
    script, markup, _, formula, _ = HOSTILE
    model = {"family": "logistic", "outcome": {"column": "died"}, "covariates": [ARM, {"column": "age"}]}
    analyses = [
        {"name": script, "subgroups": [{"column": "sex", "levels": ["F", "M"]}]},
        {"name": LONG[0], "analysis": "description", "include": [{"column": "age", "min": 40}]},
        {"name": markup, "role": "negative_control"},
    ]
    labels = {"age": formula, "sex": LONG[2], "arm": {"levels": {"placebo": markup, "aspirin": LONG[-1]}}}
    study = study_of(model=model, arm="arm", targets=["arm=aspirin"], analyses=analyses, labels=labels)
    result = run(study, small_trial([formula, *LONG[:3]]))
    result.save_report(tmp_path / "report.html")
    with open_page(chromium) as browser:
        browser.goto((tmp_path / "report.html").as_uri())
        assert not layout_faults(browser)
    assert f"\"'{formula[:10]}" in result.file("table-1.csv").decode()
    assert any(
        script in part.text for part in docx.Document(io.BytesIO(result.file("report.docx"))).paragraphs
    )


def test_a_description_alone_needs_no_model():
    study = study_of(analysis={"kind": "description", "columns": [{"column": "pressure"}]}, arm=ARM)
    result = run(study, small_trial("AB"), exact=True)
    text = " ".join(result.summary().split())
    assert "describes 1,400 patients at 2 sites" in text and "pressure: missing" in text
    assert "interval" not in result.to_html().partition("<body>")[2]


def test_the_report_names_the_site_where_a_negative_control_fails():
    tables = small_trial("ABCDE")
    tables["D"]["fracture"] |= (tables["D"]["arm"] == "aspirin") & (tables["D"]["hours"] > 20)
    model = {"family": "logistic", "outcome": {"column": "died"}, "covariates": [{"column": "age"}, ARM]}
    tables["A"]["fracture"] |= tables["A"]["age"] > 80  # which is no fault of the comparison
    control = {"name": "Fracture", "role": "negative_control", "model": {"outcome": {"column": "fracture"}}}
    text = " ".join(
        run(study_of(model=model, arm="arm", analyses=[control, {"name": "Death"}]), tables).summary().split()
    )
    assert "Of 1 negative control, none shows an effect." in text
    assert "A control fails beyond chance at D." in text
    assert text.index("odds ratio for died") < text.index("odds ratio for fracture")


def test_versions_are_compared():
    model = {"family": "logistic", "outcome": {"column": "died"}, "covariates": [ARM]}
    first = run(study_of(model=model), small_trial("ABC"))
    again = study_of(name="Again", model=model, alpha=0.1, repeats=first.run.hash)
    second = run(again, small_trial("ABDE"), id="1" * 16)
    comparison = compare([first, second])
    later, (target,) = comparison.versions[1], comparison.targets
    assert (later.joined, later.left, later.changed) == (("D", "E"), ("C",), ("alpha",))
    assert [one.interval.lower for one in target.versions] == [
        r.targets[0].headline.lower for r in (first, second)
    ]
    assert "Version 2" in str(comparison) and first.run.hash in second.to_html()


def test_a_reversed_effect_is_a_changed_finding():
    def version(levels):
        model = {"family": "logistic", "outcome": {"column": "y"}, "covariates": [ARM]}
        tables = small_trial("ABC")
        for table in tables.values():
            table["y"] = 1 * (table["hours"] > np.where(table["arm"] == levels, 10, 25))
        return run(study_of(model=model), tables)

    assert "or its direction, has changed" in str(compare([version("aspirin"), version("placebo")]))


def test_subgroups_have_no_row_for_all_patients_where_the_model_gives_none():
    sex = {"column": "sex", "levels": ["F", "M"]}
    model = {"family": "logistic", "outcome": {"column": "died"}, "covariates": [sex, ARM]}
    study = study_of(model=model | {"interactions": [["arm", "sex"]]}, arm="arm", subgroups=["sex"])
    result = run(study, small_trial("ABC"))
    assert "sex: M" in result.summary() and "All patients" not in result.summary()
    assert "Each of 3 sites added random noise" in " ".join(methods.paragraphs(result.for_readers()))
