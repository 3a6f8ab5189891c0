import json
import tomllib

import polars as pl
import pytest
from typer.testing import CliRunner

from rifl_agent.cli import app
from tests.data.helpers import PATIENTS, study_of

STUDY = study_of(
    "AGE",
    {"column": "SEX", "levels": ["F", "M"]},
    {"column": "STAGE", "levels": ["I", "II"]},
    {"column": "SMOKER", "levels": ["no", "yes"]},
    "CRP",
    family="logistic",
    outcome={"column": "DIED"},
)
LOCAL = PATIENTS.select(
    "id",
    Alter=pl.when(pl.col("id") == 1001).then(pl.lit("unbekannt")).otherwise(pl.col("age").cast(str)),
    Geschlecht=pl.col("sex").replace({"Féminin": "weiblich", "Masculin": "männlich"}),
    Stadium=pl.when(pl.col("id") % 2 == 0).then(pl.lit("I")).otherwise(pl.lit("II")),
    is_smoker=pl.col("id") % 3 % 2 + 1,
    verstorben=pl.col("died").replace_strict({0: "nein", 1: "ja"}),
    Kosten="cost",
)


@pytest.fixture
def run(tmp_path):
    (tmp_path / "ward.csv").write_text("Export of the ward\n" + LOCAL.write_csv(), "utf-8")
    settings = '# Ours\n[datasets.default]\npath = "ward.csv"\ncodes = { sex = { x = "" } }\n'
    settings += "[policy]\nexact = true\n"
    (tmp_path / "site.toml").write_text(settings)
    (tmp_path / "study.json").write_bytes(STUDY.to_bytes())
    return lambda *more, **options: CliRunner().invoke(
        app,
        ["map", str(tmp_path / "study.json"), "--dir", str(tmp_path), *more],
        catch_exceptions=False,
        **options,
    )


def test_names_and_values_suggest_columns_and_codes(run):
    found = {one["column"]: one for one in json.loads(run("--json").stdout)}
    assert {column: one["local"] for column, one in found.items()} == {
        "AGE": "Alter",
        "SEX": "Geschlecht",
        "STAGE": "Stadium",
        "SMOKER": "is_smoker",
        "CRP": None,
        "DIED": "verstorben",
    }
    assert found["SEX"]["codes"] == {"weiblich": "F", "männlich": "M"}
    assert found["AGE"]["codes"] == {"unbekannt": ""}
    assert (found["SMOKER"]["codes"], sorted(found["SMOKER"]["undecided"])) == ({}, ["1", "2"])
    assert "Kosten" in found["CRP"]["undecided"]


def test_only_what_the_steward_accepts_is_written(run, tmp_path):
    before = (path := tmp_path / "site.toml").read_text()
    assert "Alter" in run().stdout and path.read_text() == before
    run("--write", input="y\ny\nn\nn\ny\n")
    written = tomllib.loads(path.read_text("utf-8"))
    assert path.read_text("utf-8").startswith("# Ours") and written["policy"] == {"exact": True}
    assert written["datasets"]["default"]["columns"] == {
        "AGE": "Alter",
        "SEX": "Geschlecht",
        "DIED": "verstorben",
    }
    assert written["datasets"]["default"]["codes"]["sex"] == {"x": "", "weiblich": "F", "männlich": "M"}
    assert [one["column"] for one in json.loads(run("--json").stdout) if one["codes"]] == []
