"""Whole studies, through the installed commands."""

import json
import os
import re

import psutil
import pytest

from rifl.demo import TRUTH, demonstration
from rifl.study.study import Study
from tests.harness import DRUG_EFFECT, command, patients, study


def test_a_rehearsal_names_who_declined_and_leaves_nothing_behind(tmp_path):
    folder, scratch = tmp_path / "sites", tmp_path / "scratch"
    folder.mkdir(), scratch.mkdir()
    for seed, name in enumerate(["Zürich", "<b>北京", "=1+1", "St Mary's"]):
        patients(seed, n=3000).write_csv(folder / f"{name}.csv")
    patients(5, n=3000, effect=1.5).write_parquet(folder / "different.parquet")
    patients(6, n=12).write_csv(folder / "tiny.csv")
    patients(7).drop("age").write_csv(folder / "no age.csv")
    (folder / "notes.txt").write_text("not a site")
    (tmp_path / "study.json").write_bytes(study(seed=1).to_bytes())

    environment = os.environ | {"TMPDIR": str(scratch), "HTTPS_PROXY": "http://127.0.0.1:1"}
    arguments = (tmp_path / "study.json", folder, "--json", "--report", tmp_path / "report.html")
    done = command("rifl", "rehearse", *arguments, env=environment)

    result = json.loads(done.stdout)
    declined = {site["name"]: site["reason"] for site in result["sites"] if site["status"] != "ok"}
    assert declined == {"tiny": "too_few_patients", "no age": "bad_data"}
    assert re.search(r"no age: .* has no column 'age'", done.stderr.replace("\n", " "))
    interval = result["targets"][0]["interval"]
    assert interval["lower"] < DRUG_EFFECT < interval["upper"] < 0
    assert "&lt;b&gt;北京" in (tmp_path / "report.html").read_text()
    assert not list(scratch.iterdir())
    assert not [
        p for p in psutil.process_iter(["cmdline"]) if str(scratch) in " ".join(p.info["cmdline"] or [])
    ]


def test_the_demo_has_the_papers_setting_and_finds_what_pooling_misses():
    result = json.loads(command("rifl", "demo", "--json").stdout)
    assert [site["protected"] for site in result["sites"]] == [True] * 16
    assert sum(site["n"] for site in result["sites"]) == pytest.approx(42_655, abs=3 * 2 * 16**0.5)
    targets = {target["name"]: target for target in result["targets"]}
    assert list(targets) == list(TRUTH)
    assert len(TRUTH) == 15
    crp = targets["CRP"]
    assert crp["interval"]["lower"] < TRUTH["CRP"] < crp["interval"]["upper"]
    assert next(c for c in crp["comparators"] if c["method"] == "fixed")["upper"] < TRUTH["CRP"]
    assert {site["name"] for site in crp["sites"] if not site["plausible"]} == {
        f"Hospital 0{n}" for n in (1, 4, 7)
    }


@pytest.mark.parametrize("analysis", ["highdim", "tate", "maximin"])
def test_studies_of_several_rounds_run_over_the_network(analysis):
    result = json.loads(command("rifl", "demo", "--analysis", analysis, "--json").stdout)
    truth = demonstration(analysis, seed=1).truth
    assert {site["status"] for site in result["sites"]} == {"ok"}
    for target in result["targets"]:
        assert target["interval"]["lower"] < truth[target["name"]] < target["interval"]["upper"]


@pytest.mark.parametrize("analysis", ["regression", "highdim", "tate", "maximin"])
def test_a_saved_demonstration_is_the_same_study(analysis, tmp_path):
    simulated = demonstration(analysis, seed=1)
    simulated.write(tmp_path)
    assert Study.from_file(tmp_path / "study.json") == simulated.study


def test_a_folder_without_data_gets_one_message(tmp_path):
    (tmp_path / "study.json").write_bytes(study().to_bytes())
    assert (
        "holds no data file"
        in command("rifl", "rehearse", tmp_path / "study.json", tmp_path, ok=False).stderr
    )


def test_a_report_never_replaces_another_kind_of_file(tmp_path):
    (table := tmp_path / "sites.csv").write_text(content := "site,estimate,se\na,1,1\nb,1,1\nc,1,1\n")
    assert ".html" in command("rifl", "combine", table, "--report", table, ok=False).stderr
    assert table.read_text() == content
