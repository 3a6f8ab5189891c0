"""A study of several analyses: one approval, one read, one answer from each site, and one result."""

import csv
import json

import polars as pl
import pytest

import rifl
from rifl.errors import RefusedError
from rifl.verification import verify
from rifl_agent.release import drafting
from rifl_agent.sync import history, serving
from tests.harness import DRUG_EFFECT, MODEL, command, patients

STAY = {"family": "gaussian", "outcome": {"column": "stay"}, "covariates": MODEL["covariates"]}
PROTOCOL = {
    "targets": ["drug=yes"],
    "alpha": 0.01,
    "include": [{"column": "age", "min": 40}],
    "analyses": [
        {"name": "Death"},
        {"name": "Death, 65 and over", "include": [{"column": "age", "min": 65}], "alpha": 0.05},
        {"name": "Stay", "model": STAY, "targets": ["age"]},
    ],
}


def with_stay(seed):
    return patients(seed, n=900).with_columns(
        stay=0.2 * pl.col("age") + patients(seed + 50, n=900)["age"] / 10
    )


@pytest.fixture
def published(hospitals, monkeypatch):
    """The last site does not record the length of stay, and waits for a person."""
    for seed in range(3):
        hospitals.add(table=with_stay(seed))
    last = hospitals.add("", table=patients(3, n=900))
    created, reads = hospitals.create(**PROTOCOL), []
    read = drafting.read
    monkeypatch.setattr(drafting, "read", lambda *arguments: reads.append(arguments) or read(*arguments))
    hospitals.run()
    assert len(reads) == 3
    screen = command("rifl-agent", "approve", created.id, "--yes", "--dir", last.folder).stdout
    assert "Death, 65 and over" in screen and "has no column 'stay'" in screen
    serving.run_once(last)
    return hospitals.client.wait(created.id, timeout=120)


def test_each_analysis_has_its_own_patients_sites_and_level(hospitals, published):
    death, older, stay = published.analyses
    assert [(one.name, one.alpha, one.measure) for one in published.analyses] == [
        ("Death", 0.01, "odds ratio"),
        ("Death, 65 and over", 0.05, "odds ratio"),
        ("Stay", 0.01, "difference"),
    ]
    assert DRUG_EFFECT in death.targets[0].interval and 0.2 in stay.targets[0].interval
    assert all(
        800 < whole.n < 910 and 400 < part.n < 500
        for whole, part in zip(death.sites, older.sites, strict=True)
    )
    last = hospitals.sites[-1]
    assert {site.name: site.reason for site in stay.sites if site.status != "ok"} == {
        last.folder.name: "bad_data"
    }

    hospitals.run()
    assert [len(site.ledger.find("answer")) for site in hospitals.sites] == [1] * 4
    assert history.studies(last)[0].detail == "declined 1 of 3 analyses: bad_data"
    copy = history.result(last, None).findings
    assert [[site.name for site in one.sites] for one in copy.analyses] == [[last.folder.name]] * 3


def test_every_form_of_the_result_holds_every_analysis(hospitals, published):
    client, id, names = hospitals.client, published.run.id, [one["name"] for one in PROTOCOL["analyses"]]
    fields = json.loads(published.model_dump_json())
    assert [one["name"] for one in fields["analyses"]] == names
    assert fields["targets"] == fields["analyses"][0]["targets"]
    assert rifl.Result.model_validate_json(json.dumps(fields)) == published
    assert [row["analysis"] for row in csv.DictReader(published.to_csv().splitlines())] == names
    for text in (published.summary(), published.to_html(), published._repr_html_()):
        assert all(name in text for name in names)
    assert "age" in published["Stay"].plot_forest().title

    bundle = client.bundle(id)
    assert bundle.result.digest == published.digest and published.digest in published.to_html()
    assert verify(bundle, key=client.profile.coordinator_key) == published

    client.reanalyse(id, "all agree", majority={"share": 1.0})
    again = client.wait(id, label="all agree", timeout=120)
    assert [(one.majority.share, one.alpha) for one in again.analyses] == [(1, 0.01), (1, 0.05), (1, 0.01)]
    assert verify(client.bundle(id, label="all agree"), key=client.profile.coordinator_key) == again

    client.reanalyse(id, "whole model", agree_on="model")
    with pytest.raises(RefusedError, match="released only what the study needed, and not age"):
        client.wait(id, label="whole model", timeout=120)
