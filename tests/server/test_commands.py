"""The operator's and the analyst's commands, against a running coordinator."""

import json
import re

import pytest

from rifl.cli.main import app as rifl
from rifl.errors import RefusedError
from rifl.wire.messages import Inbox, Parcel, Receipt
from rifl_server.cli import app as rifl_server
from tests.server.support import Site, Threaded, make_study, unique


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line; returns what it printed, or with `fails`, its one message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "*")

    def run(app, *arguments, fails=False):
        with pytest.raises(SystemExit) as stop:
            app([*map(str, arguments)])
        out, err = capsys.readouterr()
        assert bool(stop.value.code) == fails, (stop.value.code, err)
        return f"{err}{stop.value.code}" if fails else out

    return run


def test_an_analyst_runs_reanalyses_exports_and_verifies(run, on_sqlite, tmp_path, monkeypatch):
    hub, sites = on_sqlite, on_sqlite.sites(4)
    assert "RIFL_PROFILE" in run(rifl, "study", "list", fails=True)
    run(rifl, "token", "create", "Ada", "--out", "ada.json", "--profile", hub.profile_path)
    monkeypatch.setenv("RIFL_PROFILE", "ada.json")
    (tmp_path / "study.json").write_bytes(make_study(sites).to_bytes())
    study = hub.client.status(json.loads(run(rifl, "study", "create", "study.json", "--json"))["id"])
    assert re.search(f"(?s){study.id}.*{study.hash}", run(rifl, "study", "create", "study.json"))
    assert study.id in run(rifl, "study", "list", "--state", "open", "--limit", "1")
    assert "no result" in run(rifl, "study", "result", study.id, fails=True)
    assert "not an id" in run(rifl, "study", "status", "../tokens", fails=True)
    run(rifl, "study", "extend", study.id, "30d")
    for seed, site in enumerate(sites[:3]):
        (tmp_path / "receipt").write_bytes(site.receipt_for(site.answer(study, seed)).to_bytes())
    assert re.search(f"{sites[3].name} +absent", run(rifl, "study", "close", study.id))
    hub.analyse()

    result = json.loads(run(rifl, "study", "wait", study.id, "--json", "--csv", "result.csv"))
    assert result == hub.call("GET", f"/v1/studies/{study.id}/result").json()
    assert "x1" in (tmp_path / "result.csv").read_text()
    hub.client.reanalyse(study.id, "strict", majority={"sites": 4}, agree_on="target")
    hub.analyse()
    again = run(
        rifl,
        "study",
        "reanalyse",
        study.id,
        "strict",
        "--majority-sites",
        4,
        "--agree-on",
        "target",
        "--json",
    )
    assert json.loads(again)["run"]["label"] == "strict"
    run(rifl, "study", "bundle", study.id, "bundle.json")
    assert json.loads(run(rifl, "verify", "bundle.json", "--receipt", "receipt", "--json"))["receipts"] == 1
    assert "pinned" in run(rifl, "verify", "bundle.json", "--key", "0" * 64, fails=True)
    assert "operator role" in run(rifl, "site", "invite", "Mine", fails=True)
    monkeypatch.delenv("RIFL_PROFILE")
    assert "--key" in run(rifl, "verify", "bundle.json", fails=True)


def test_a_reanalysis_takes_the_size_of_a_silent_site(run, on_sqlite, monkeypatch):
    hub = on_sqlite
    monkeypatch.setenv("RIFL_PROFILE", str(hub.profile_path))
    present, silent = hub.sites(4), Site(hub, unique("a=b")).enrol()
    study = hub.open_study([*present, silent], majority={"patients": 0.6})
    for seed, site in enumerate(present):
        site.receipt_for(site.answer(study, seed))
    hub.client.close_round(study.id)
    hub.analyse()
    assert hub.client.result(study.id).targets[0].interval is None

    hub.client.reanalyse(study.id, "sized", majority={"patients": 0.6, "sizes": {silent.name: 100}})
    hub.analyse()
    command = ("study", "reanalyse", study.id, "sized", "--json", "--size")
    assert json.loads(run(rifl, *command, f"{silent.name}=100"))["targets"][0]["interval"]
    assert "NAME=N" in run(rifl, *command, silent.name, fails=True)


def test_a_study_is_repeated_with_todays_sites_and_its_versions_compared(run, tmp_path, monkeypatch):
    with Threaded(tmp_path / "coordinator") as hub:
        monkeypatch.setenv("RIFL_PROFILE", "coordinator/operator.json")
        sites = hub.sites(3)
        first = hub.published_study(sites)
        sites += hub.sites(1)
        second = hub.client.status(json.loads(run(rifl, "study", "repeat", first.id, "--json"))["id"])
        plans = [hub.client.plan(study.id) for study in (first, second)]
        assert (plans[1].study.repeats, len(plans[1].roster)) == (first.hash, 4) and plans[0].seed != plans[
            1
        ].seed
        for seed, site in enumerate(sites):
            site.receipt_for(site.answer(second, seed))
        hub.analyse()
        third = hub.client.repeat(second.id, sites=[site.name for site in sites[1:]])
        assert [version.id for version in third.versions] == [first.id, second.id, third.id]
        assert f"Version 3 ({third.id})" in run(rifl, "study", "status", first.id)

        compared = json.loads(run(rifl, "study", "compare", third.id, "--json"))
        assert compared == hub.call("GET", f"/v1/studies/{first.id}/comparison").json()
        assert [version["joined"] for version in compared["versions"]] == [[], [sites[3].name]]
        assert "Effects, by version" in run(rifl, "study", "compare", first.id)
        assert "Compare the versions" in hub.page(f"/studies/{first.id}")
        assert sites[3].name in hub.page(f"/studies/{first.id}/comparison")
        with pytest.raises(RefusedError, match="no study here"):
            hub.open_study(sites, repeats="0" * 64)


def test_an_operator_manages_sites_tokens_keys_and_backups(run, tmp_path, monkeypatch):
    assert "No coordinator" in run(rifl_server, "sites", fails=True)
    assert not list(tmp_path.iterdir())
    with Threaded(tmp_path / "coordinator") as hub:
        monkeypatch.setenv("RIFL_PROFILE", "coordinator/operator.json")
        site = Site(hub, "St Mary's")
        site.upload(site.enrolment_with(run(rifl_server, "invite", site.name))).raise_for_status()
        assert site.name in run(rifl_server, "sites") == run(rifl, "site", "list")
        run(rifl, "site", "invite", "Other", "--out", "invitation.txt")
        run(rifl, "site", "withdraw", json.loads(run(rifl, "site", "invitations", "--json"))[0]["id"])
        assert hub.client.invitations() == []
        run(rifl_server, "revoke", site.name)
        assert site.poll().status_code == 401

        run(rifl_server, "token", "Auditor", "--role", "reader", "--out", "auditor.json")
        assert "exists" in run(rifl_server, "token", "Twice", "--out", "auditor.json", fails=True)
        assert "write absent/ada.json:" in run(
            rifl_server, "token", "A", "--out", "absent/ada.json", fails=True
        )
        assert "is a folder" in run(rifl_server, "backup", "coordinator", fails=True)
        for state in (hub.settings.dir).iterdir():
            assert "another file" in run(rifl_server, "backup", state, fails=True), state
        assert "another file" in run(rifl, "site", "invite", "Other", "--out", "auditor.json", fails=True)
        run(rifl, "token", "revoke", json.loads(run(rifl, "token", "list", "--json"))[-1]["id"])
        assert "credentials" in run(rifl, "site", "list", "--profile", "auditor.json", fails=True)

        head = json.loads(run(rifl, "audit", "verify", "--json"))["head"]
        run(rifl_server, "rotate-key")
        run(rifl_server, "rotate-certificate")
        assert "key_rotated" in run(rifl, "audit", "list")
        run(rifl, "audit", "verify", "--head", head)
        run(rifl_server, "backup", "saved")
    run(rifl_server, "restore", "saved", "--dir", "elsewhere")
    assert site.name in run(rifl_server, "sites", "--dir", "elsewhere")


def test_a_refused_document_does_not_lose_the_rest_of_a_parcel(run, on_sqlite, tmp_path):
    site, *_ = sites = on_sqlite.sites(3)
    cancelled, study = on_sqlite.open_study(sites), on_sqlite.open_study(sites)
    on_sqlite.client.cancel(cancelled.id)
    home = ("--dir", on_sqlite.settings.dir)
    assert "Tasks: 1" in run(rifl_server, "carry-out", site.name, "inbox", *home)
    (tmp_path / "parcel").write_bytes(
        Parcel(site=site.name, documents=(site.answer(cancelled), site.answer(study))).to_bytes()
    )
    assert "Document 1 was refused" in run(
        rifl_server, "carry-in", "parcel", "--reply", "inbox", *home, fails=True
    )
    inbox = Inbox.model_validate_json((tmp_path / "inbox").read_bytes())
    assert ([receipt.unverified(Receipt).study for receipt in inbox.receipts], inbox.tasks) == (
        [study.hash],
        (),
    )
