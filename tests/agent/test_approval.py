"""The site decides what runs."""

import json

import polars as pl
import pytest

from rifl.wire.outbound import Answer
from rifl_agent.release import approval, deciding, gate
from rifl_agent.sync import history, serving
from tests.harness import MODEL, STANDING_RULE, command, patients


def first_of_three(hospitals, settings, **options):
    site = hospitals.add(settings, **options)
    hospitals.add(""), hospitals.add("")
    return site


def ask(hospitals, site, **fields):
    """Create a study and let the site act; return what it sent, if anything."""
    created = hospitals.create(**fields)
    serving.run_once(site)
    sent = site.ledger.find("answer", created.hash)
    return created, sent[0].envelope.unverified(Answer).replies[0] if sent else None


def state(site, created):
    return next(study for study in history.studies(site) if study.id == created.id)


def test_nothing_runs_until_a_person_approves_that_very_study(hospitals):
    site = first_of_three(hospitals, "")
    first, sent = ask(hospitals, site)
    twin, _ = ask(hospitals, site, name=first.name, alpha=0.1)
    assert sent is None
    assert state(site, first).state == "awaiting approval"

    screen = command("rifl-agent", "approve", first.hash[:8], "--dir", site.folder, input="y\n").stdout
    serving.run_once(site)
    (entry,) = site.ledger.find("answer")
    assert entry.study == first.hash
    assert repr(entry.envelope.unverified(Answer).replies[0].summary.coef[0])[:12] in screen
    assert "Kept" in screen
    assert state(site, twin).state == "awaiting approval"


def test_a_person_can_decline_what_a_standing_rule_would_approve(hospitals):
    site = first_of_three(hospitals, "")
    created, _ = ask(hospitals, site)
    deciding.decline(site, approval.find_request(site, created.id), "Ada")
    with (site.folder / "site.toml").open("a") as settings:
        settings.write(STANDING_RULE)
    serving.run_once(site)
    assert hospitals.progress(created, site).reason == "not_approved"


@pytest.mark.parametrize(
    ("rule", "fields"),
    [
        ('columns = ["drug", "died"]', {}),
        ('datasets = ["registry"]', {}),
        ("", {"share_estimates": True}),
        ("", {"analysis": "highdim"}),
    ],
)
def test_a_standing_rule_covers_only_its_scope(hospitals, rule, fields):
    site = first_of_three(hospitals, f"[[policy.approve]]\n{rule}\n")
    assert ask(hospitals, site, **fields)[1] is None


@pytest.mark.parametrize(
    ("policy", "fields", "refusal"),
    [
        ('[policy]\ncolumns = ["DRUG", "died"]\n', {}, "not_permitted"),
        ('[policy]\ncolumns = ["DRUG", "died", "age"]\n', {}, None),
        (
            '[policy]\ncolumns = ["drug", "died", "age"]\n',
            {"include": [{"column": "id", "min": 0}]},
            "not_permitted",
        ),
        ('[policy]\ndatasets = ["registry"]\n', {}, "not_permitted"),
        ("", {"analysis": "highdim"}, "not_permitted"),
        ("", {"dataset": "../patients.csv"}, "unknown_dataset"),
        ("[policy.minimums]\npatients = 401\n", {}, "too_few_patients"),
    ],
)
def test_policy_outranks_approval_and_a_refusal_is_only_a_code(hospitals, policy, fields, refusal):
    site = first_of_three(hospitals, f'{policy}[[policy.approve]]\nanalyses = ["regression", "highdim"]\n')
    _, sent = ask(hospitals, site, **fields)
    assert sent.refusal == refusal
    if refusal:
        assert set(sent.model_dump(exclude_defaults=True)) == {"refusal"}


def without_first(count):
    return {"include": [{"column": "id", "min": 70_000_000 + count}]}


LIMIT_OF_TWO = "[policy]\nsimilar_releases = 2\n" + STANDING_RULE


def test_too_many_similar_releases_are_held_until_a_person_sees_why(hospitals):
    site = first_of_three(hospitals, LIMIT_OF_TWO)
    first = ask(hospitals, site)[1]
    assert ask(hospitals, site, **without_first(1))[1].summary
    assert ask(hospitals, site, alpha=0.1)[1] == first  # the same question does not count again

    created, sent = ask(hospitals, site, **without_first(2))
    assert sent is None
    listed = json.loads(command("rifl-agent", "studies", "--dir", site.folder, "--json").stdout)[-1]
    assert listed["state"] == "held"
    assert "3 different answers about one outcome" in listed["detail"]

    approve = ("rifl-agent", "approve", created.id[:8], "--yes", "--dir", site.folder)
    assert "--despite-hold" in command(*approve, ok=False).stderr
    assert "nearly the same patients: 2." in command(*approve, "--despite-hold").stdout
    serving.run_once(site)
    assert hospitals.progress(created, site).rounds == ("answered",)
    assert [bool(ask(hospitals, site, **without_first(count))[1]) for count in (3, 4, 5)] == [
        True,
        True,
        False,
    ]


def test_other_patients_and_other_outcomes_are_counted_apart(hospitals):
    table = patients(3).with_columns(relapsed=patients(4)["died"])
    site = first_of_three(hospitals, LIMIT_OF_TWO, table=table)
    for first in (0, 100, 200, 300):
        quarter = [{"column": "id", "min": 70_000_000 + first, "max": 70_000_099 + first}]
        assert ask(hospitals, site, include=quarter)[1].summary
    assert ask(hospitals, site, model=MODEL | {"outcome": {"column": "relapsed"}})[1].summary
    assert ask(hospitals, site)[1] is None


@pytest.mark.parametrize("outcome", ["ＤＩＥＤ", "death"])
def test_no_way_of_writing_an_outcome_escapes_the_count(hospitals, outcome):
    site = first_of_three(hospitals, 'columns = {death = "died"}\n' + LIMIT_OF_TWO)
    ask(hospitals, site), ask(hospitals, site, **without_first(1))
    created, _ = ask(hospitals, site, model=MODEL | {"outcome": {"column": outcome}}, **without_first(2))
    assert state(site, created).state == "held"


def test_an_approval_binds_the_data_that_were_shown(hospitals):
    table = patients(3, n=420)
    site = first_of_three(hospitals, "", table=table)
    created, _ = ask(hospitals, site)
    approve = ("rifl-agent", "approve", created.id, "--yes", "--dir", site.folder)
    command(*approve)
    table.head(60).write_csv(site.folder / "patients.csv")
    serving.run_once(site)
    assert not site.ledger.find("answer")
    assert "changed since a person approved" in state(site, created).detail

    command(*approve)
    table.head(60).reverse().write_csv(site.folder / "patients.csv")  # the same data
    serving.run_once(site)
    assert hospitals.progress(created, site).rounds == ("answered",)


def test_the_log_names_a_fault_without_its_cell(hospitals):
    site = first_of_three(hospitals, STANDING_RULE, table=patients(3).with_columns(drug=pl.lit("CANARY")))
    created = hospitals.create()
    log = command("rifl-agent", "run", "--once", "--dir", site.folder).stderr
    assert "bad_data" in log and "CANARY" not in log
    assert "CANARY" in command("rifl-agent", "show", created.id, "--dir", site.folder).stdout


def test_the_sites_identifier_is_not_for_studies_to_use_or_overrule(hospitals):
    table = patients(3).with_columns(person=pl.col("id") % 3)
    settings = 'identifier = "person"\naccept.few_patients = true\n'
    site = first_of_three(hospitals, settings + STANDING_RULE, table=table)
    assert ask(hospitals, site, include=[{"column": "Person", "max": 5}])[1].refusal == "not_permitted"
    for role in ({"weights": "person"}, {"offset": {"column": "PERSON"}}):
        assert ask(hospitals, site, model=MODEL | role)[1].refusal == "not_permitted"
    assert ask(hospitals, site, model=MODEL | {"patient": "id"})[1].refusal == "too_few_patients"


def test_a_file_that_goes_missing_after_approval_does_not_use_up_the_round(hospitals):
    site = first_of_three(hospitals, "")
    created, _ = ask(hospitals, site)
    request = approval.find_request(site, created.id)
    deciding.approve(site, request, gate.preview(site, request), "Ada")
    moved = (site.folder / "patients.csv").rename(site.folder / "moved.csv")
    serving.run_once(site)
    assert state(site, created).state == "needs attention"
    moved.rename(site.folder / "patients.csv")
    serving.run_once(site)
    assert hospitals.progress(created, site).rounds == ("answered",)


def test_an_approval_binds_the_minimums_under_which_terms_were_withheld(hospitals):
    site = first_of_three(hospitals, "[policy.minimums]\nterm_support = 30\n")
    bands = MODEL | {"covariates": [*MODEL["covariates"][:1], {"column": "age", "cuts": [82]}]}
    created, _ = ask(hospitals, site, model=bands)
    request = approval.find_request(site, created.id)
    deciding.approve(site, request, seen := gate.preview(site, request), "Ada")
    assert seen.answer.replies[0].summary.omitted
    settings = site.folder / "site.toml"
    settings.write_text(settings.read_text().replace("term_support = 30", "term_support = 5"))
    serving.run_once(site)
    assert "changed since a person approved" in state(site, created).detail


def test_faults_count_too_since_they_could_search_a_column_for_its_values(hospitals):
    site = first_of_three(hospitals, LIMIT_OF_TWO)

    def is_anyone_aged(low):
        """Any age at all is none of these levels."""
        unlisted = MODEL | {"covariates": [{"column": "age", "levels": ["0", "1"]}]}
        return ask(hospitals, site, model=unlisted, include=[{"column": "age", "min": low, "max": low + 1}])

    asked = [is_anyone_aged(low)[0] for low in (60, 62, 60)]
    assert [hospitals.progress(created, site).columns for created in asked] == [("age",)] * 3
    created, sent = is_anyone_aged(64)
    assert sent is None and "faults in the data" in state(site, created).detail
    assert hospitals.progress(created, site).columns == ()
    assert ask(hospitals, site)[1].summary


def test_other_rows_of_the_same_patients_are_counted_together(hospitals):
    table = pl.concat(patients(3).with_columns(visit=visit) for visit in range(3))
    site = first_of_three(
        hospitals, 'identifier = "id"\naccept.few_patients = true\n' + LIMIT_OF_TWO, table=table
    )
    sent = [ask(hospitals, site, include=[{"column": "visit", "one_of": [visit]}])[1] for visit in "012"]
    assert list(map(bool, sent)) == [True, True, False]
