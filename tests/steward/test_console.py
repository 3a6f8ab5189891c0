"""Who can use the hospital's console, and what their actions leave in the ledger."""

import html
import re

import polars as pl
import pytest

from rifl.console import rate_limit
from rifl.errors import InputError
from rifl_agent.commands import briefing
from rifl_agent.console.app import create
from rifl_agent.release import approval
from rifl_agent.storage.config import Config
from rifl_agent.sync import serving
from tests.harness import command, patients
from tests.steward.conftest import add_steward, agent


@pytest.fixture
def site(hospitals):
    """It waits for a person. Two others do not."""
    own = hospitals.add("")
    hospitals.add(), hospitals.add()
    return own


def asked(hospitals, **fields):
    created = hospitals.create(**fields)
    hospitals.run()
    return created.hash


def test_only_a_steward_gets_in_and_only_from_the_console_s_own_pages(hospitals, site, visit, monkeypatch):
    study, steward, stranger = asked(hospitals), add_steward(site), visit(site)
    routes = [
        (method, path) for path, own in create(site.folder).openapi()["paths"].items() for method in own
    ]
    assert len(routes) > 12
    for method, path in routes:
        reply = stranger.request(method, path.format(study=study, name="report.html", number=1))
        assert path == "/sign-in" or reply.headers["location"].startswith("/sign-in"), path
        assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert stranger.get("/sign-in", headers={"Host": "rebound.example"}).status_code == 400

    browser = visit(site, steward)
    form = browser.fields(f"/studies/{study}") | {"verdict": "approve", "reason": "x"}
    for fields, headers in (
        (form | {"form_token": "0"}, {}),
        (form, {"Sec-Fetch-Site": "same-site"}),
        (form, {"Origin": "http://other.example"}),
    ):
        assert browser.post(f"/studies/{study}/decision", data=fields, headers=headers).status_code == 403
    assert not approval.decisions(site, study)
    for then in ("//other.example", "https://other.example", "/\\other.example"):
        assert stranger.post("/sign-in", data=steward | {"then": then}).headers["location"] == "/"

    monkeypatch.setattr(rate_limit, "minute", lambda: 0)
    guesses = [stranger.post("/sign-in", data=steward | {"password": "guess"}).status_code for _ in range(6)]
    assert guesses == [401] * 5 + [429]


def test_a_session_ends_with_signing_out_a_new_password_or_removal(site, visit):
    steward = add_steward(site)
    first, second, third = (visit(site, steward) for _ in range(3))
    cookies = dict(third.cookies)
    third.submit("/sign-out")
    third.cookies.update(cookies)
    assert (third.get("/").status_code, second.get("/").status_code) == (303, 200)
    new = {"new": "correct horse battery", "again": "correct horse battery"}
    assert first.submit("/password", old="wrong", **new).status_code == 422
    first.submit("/password", old=steward["password"], **new)
    assert (first.get("/").status_code, second.get("/").status_code) == (200, 303)
    assert b"correct horse" not in (site.folder / "site.sqlite").read_bytes()
    agent(site, "steward", "remove", steward["name"])
    assert first.get("/").status_code == 303


def test_a_decision_has_a_name_and_a_reason_and_counts_once(hospitals, site, visit):
    study = asked(hospitals)
    ada, ben = visit(site, add_steward(site)), visit(site, add_steward(site, "Ben", "ben@hospital.example"))
    path = f"/studies/{study}"
    ours, his = ada.fields(path) | {"verdict": "approve"}, ben.fields(path) | {"verdict": "decline"}
    assert "Give a reason" in ada.post(f"{path}/decision", data=ours).text
    for _ in range(2):
        assert ada.post(f"{path}/decision", data=ours | {"reason": "Committee 12"}).status_code == 303
    late = ben.post(f"{path}/decision", data=his | {"reason": "Not <b>ours</b>"})
    assert "Someone has decided" in late.text and "Not &lt;b&gt;ours" in late.text
    serving.run_once(site)
    assert ada.post(f"{path}/decision", data=ours | {"reason": "Committee 12"}).status_code == 303
    assert [(d.by, d.reason, d.approved) for d in approval.decisions(site, study)] == [
        ("Dr Ada Obi", "Committee 12", True)
    ]
    (answer,) = site.ledger.find("answer")
    assert b"Committee" not in answer.envelope.payload and "message that was sent" in ada.get(path).text


def test_an_approval_is_of_the_data_that_the_page_showed(hospitals, site, visit):
    study, browser = asked(hospitals), visit(site, add_steward(site))
    form = browser.fields(f"/studies/{study}") | {"verdict": "approve", "reason": "Fine"}
    patients(9, n=500).write_csv(site.folder / "patients.csv")
    assert "have changed since you read this" in browser.post(f"/studies/{study}/decision", data=form).text
    assert not approval.decisions(site, study)


def test_a_hold_is_lifted_only_by_its_box(hospitals, visit):
    site = hospitals.add("[policy]\nsimilar_releases = 1\n")
    hospitals.add(), hospitals.add()
    analyses = [{"name": str(age), "include": [{"column": "age", "min": age}]} for age in (40, 41)]
    study, browser = asked(hospitals, analyses=analyses), visit(site, add_steward(site))
    form = browser.fields(f"/studies/{study}") | {"verdict": "approve", "reason": "Planned"}
    assert "tick the box" in browser.post(f"/studies/{study}/decision", data=form).text
    browser.post(f"/studies/{study}/decision", data=form | {"despite": "on"})
    serving.run_once(site)
    assert approval.latest_decision(site, study).despite and site.ledger.find("answer")


def test_the_command_line_shows_the_same_words_and_records_a_name(hospitals, site, visit):
    fields = {"description": "To guide prescribing.", "ethics": "REC 7/1", "labels": {"died": "death"}}
    study = asked(hospitals, include=[{"column": "age", "min": 40}], **fields)
    browser = visit(site, add_steward(site))
    browser.fields(f"/studies/{study}")
    page, screen = html.unescape(browser.get(f"/studies/{study}").text), agent(site, "show", study)
    sections = briefing.of_request(site, approval.find_request(site, study))[1:]
    phrases = ["To guide prescribing.", "REC 7/1", "age is at least 40", "How death depends on drug and age"]
    for phrase in (*phrases, *(section.heading for section in sections), "nearly the same patients: 0."):
        assert phrase in page and phrase in screen
    agent(site, "decline", study, "--by", "Ada", "--reason", "No consent")
    decision = approval.latest_decision(site, study)
    assert re.fullmatch(r"Ada \(account .+\)", decision.by) and decision.reason == "No consent"


def test_a_steward_mends_the_codes_and_can_then_approve(hospitals, visit):
    local = patients(0).with_columns(pl.col("drug").replace({"yes": "J", "no": "K"})).rename({"age": "Alter"})
    site = hospitals.add("", table=local)
    hospitals.add(), hospitals.add()
    study, browser = asked(hospitals), visit(site, add_steward(site))
    assert "data" not in browser.fields(f"/studies/{study}")
    path = f"/studies/{study}/mapping"
    page = html.unescape(browser.get(path).text)
    named = dict(re.findall(r'"(\w)" means <select name="([\w-]+)"', page))
    form = browser.fields(path) | {named["J"]: "1", named["K"]: "0", re.search(r"column-\d", page)[0]: "on"}
    assert [browser.post(path, data=form).status_code for _ in range(2)] == [303, 303]
    source = site.config.datasets["default"]
    assert (source.columns, source.codes) == ({"age": "Alter"}, {"drug": {"J": "yes", "K": "no"}})
    assert len(site.ledger.find("mapping")) == 1 and "data" in browser.fields(f"/studies/{study}")


def test_no_page_shows_a_database_s_password(hospitals, site, visit):
    browser = visit(site, add_steward(site))
    path = site.folder / "site.toml"
    source = 'url = "postgresql://rifl:hunter2@127.0.0.1:1/x"\nquery = "SELECT * FROM patients"'
    path.write_text(path.read_text().replace('path = "patients.csv"', source))
    study = asked(hospitals)
    browser.fields(f"/studies/{study}")
    for page in ("/data", "/policy", "/health", "/ledger", f"/studies/{study}", f"/studies/{study}/mapping"):
        reply = browser.get(page)
        assert reply.status_code == 200 and "hunter2" not in reply.text


def test_the_console_leaves_this_machine_only_with_tls_and_needs_a_steward(site):
    with pytest.raises(InputError, match="needs a `certificate`"):
        Config.parse({"console": {"host": "0.0.0.0"}}, "site.toml")
    assert "steward add" in command("rifl-agent", "console", "--dir", site.folder, ok=False).stderr
