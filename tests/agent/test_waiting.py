"""Faults that can be mended wait for a person, and the analyst sees why."""

import sqlite3
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import polars as pl
import pytest

from rifl.wire.outbound import Answer, Notice
from rifl_agent.release import waiting
from rifl_agent.sync import history, serving
from tests.harness import MODEL, STANDING_RULE, command, patients

MISCODED = patients(3).with_columns(pl.col("drug").replace("yes", "CANARY"))
TWO = {"analyses": [{"name": "Drug"}, {"name": "Age", "model": MODEL | {"covariates": [{"column": "age"}]}}]}


@pytest.fixture
def asked(hospitals):
    def asked(settings=STANDING_RULE, table=MISCODED, **fields):
        site = hospitals.add(settings, table=table)
        hospitals.add(""), hospitals.add("")
        return site, hospitals.create(**fields)

    return asked


@pytest.fixture
def later(monkeypatch):
    def later(seconds):
        monkeypatch.setattr(waiting, "time", SimpleNamespace(time=lambda: time.time() + seconds))

    return later


def seen(hospitals, site, created):
    serving.run_once(site)
    progress = hospitals.progress(created, site)
    return progress.rounds[0], progress.delay, progress.columns


def edit(site, old, new):
    path = site.folder / "site.toml"
    path.write_text(path.read_text().replace(old, new, 1))


def refusals(site):
    return [reply.refusal for reply in site.ledger.find("answer")[0].envelope.unverified(Answer).replies]


def test_under_a_standing_rule_an_unknown_code_waits_until_it_is_explained(hospitals, asked):
    site, created = asked()
    assert seen(hospitals, site, created) == ("waiting", "needs_attention", ("drug",))
    assert history.studies(site)[0].state == "needs attention"
    serving.run_once(site)
    (notice,) = site.ledger.find(Notice.KIND)
    assert b"CANARY" not in notice.envelope.payload
    edit(site, "path", 'codes.drug = { CANARY = "yes" }\npath')
    assert seen(hospitals, site, created) == ("answered", None, ())


def test_a_negative_time_waits_too_and_is_named_by_the_studys_column(hospitals, asked):
    table = patients(3).with_columns(Tage=pl.int_range(-1, 399))
    model = MODEL | {"family": "cox", "outcome": {"column": "died", "time": "days"}}
    site, created = asked('columns = { days = "Tage" }\n' + STANDING_RULE, table, model=model)
    assert seen(hospitals, site, created) == ("waiting", "needs_attention", ("days",))


def test_before_approval_the_notice_says_nothing_of_the_data(hospitals, asked):
    site, created = asked("")
    assert seen(hospitals, site, created) == ("waiting", "awaiting_approval", ())


def test_a_site_may_decline_faults_at_once(hospitals, asked):
    site, created = asked('[policy]\non_faults = "decline"\n' + STANDING_RULE)
    assert seen(hospitals, site, created) == ("declined", None, ())


@pytest.mark.parametrize("released_by", ["a person", "the deadline"])
def test_sound_analyses_can_go_without_a_faulty_one(hospitals, asked, later, released_by):
    site, created = asked(**TWO)
    assert seen(hospitals, site, created)[1] == "needs_attention"
    if released_by == "a person":
        command("rifl-agent", "approve", created.id, "--yes", "--dir", site.folder)
    else:
        later(6.5 * 86_400)
    assert seen(hospitals, site, created)[0] == "answered"
    assert refusals(site) == ["bad_data", None]


def test_a_locked_database_is_retried_and_then_put_to_a_person(hospitals, asked, later, monkeypatch):
    site, created = asked()
    edit(site, 'path = "patients.csv"', 'url = "sqlite:///ward.db"\nquery = "SELECT * FROM stays"')
    with closing(sqlite3.connect(site.folder / "ward.db")) as ward:
        patients(3).to_pandas().to_sql("stays", ward)
        ward.execute("BEGIN EXCLUSIVE")
        connect = sqlite3.connect
        monkeypatch.setattr(sqlite3, "connect", lambda *given, **more: connect(*given, timeout=0, **more))
        delays = []
        for seconds in 0, 0, 100, 200:
            later(seconds)
            delays.append(seen(hospitals, site, created)[1])
    assert delays == [None, None, None, "needs_attention"]
    later(1000)
    assert seen(hospitals, site, created)[0] == "answered"


def test_a_refused_login_is_not_repeated_until_something_changes(hospitals, asked, later, postgres_url):
    site, created = asked()
    url = postgres_url.replace("//rifl@", "//stranger@")
    edit(site, 'path = "patients.csv"', f'url = "{url}"\nquery = "SELECT 1"')
    assert seen(hospitals, site, created) == ("waiting", "needs_attention", ())
    later(86_400)
    serving.run_once(site)
    assert len(site.ledger.find("wait")) == 1
    edit(site, "stranger", "rifl")
    assert seen(hospitals, site, created)[2] == ("drug", "age", "died")


def test_half_an_export_is_never_answered(hospitals, asked):
    site, created = asked(table=(table := patients(3, n=2000)).head(300))
    edit(site, "settle_seconds = 0", "settle_seconds = 0.8")

    def export():
        for part in table[300:].iter_slices(340):
            with (site.folder / "patients.csv").open("ab") as file:
                part.write_csv(file, include_header=False)
            time.sleep(0.2)

    (writer := threading.Thread(target=export)).start()
    serving.run_once(site)
    writer.join()
    assert seen(hospitals, site, created)[0] == "answered"
    assert site.ledger.find("answer")[0].envelope.unverified(Answer).replies[0].summary.n > 1980
