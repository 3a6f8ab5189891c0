"""The site decides what runs."""

import json

import polars as pl
import pytest

from rifl.errors import InputError
from rifl.wire.outbound import Answer
from rifl_agent.release import approval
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
    return created, sent[0].envelope.unverified(Answer) if sent else None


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
    assert repr(entry.envelope.unverified(Answer).summary.coef[0])[:12] in screen
    assert "Kept" in screen
    assert state(site, twin).state == "awaiting approval"


def test_a_person_can_decline_what_a_standing_rule_would_approve(hospitals):
    site = first_of_three(hospitals, "")
    created, _ = ask(hospitals, site)
    approval.decide(site, approval.find_request(site, created.id), approved=False)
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
        assert set(sent.model_dump(exclude_defaults=True)) == {"study", "round", "site", "refusal"}


def without_first(count):
    return {"include": [{"column": "id", "min": 70_000_000 + count}]}


def test_a_cohort_that_differs_by_a_few_patients_is_held_until_a_person_sees_why(hospitals):
    site = first_of_three(hospitals, STANDING_RULE)
    assert ask(hospitals, site)[1].baseline
    assert ask(hospitals, site, model=MODEL | {"estimator": "ml"})[1].summary.n == 400  # the same patients
    assert ask(hospitals, site, **without_first(50))[1].summary.n == 350

    created, sent = ask(hospitals, site, **without_first(2))
    assert sent is None
    listed = json.loads(command("rifl-agent", "studies", "--dir", site.folder, "--json").stdout)[-1]
    assert listed["state"] == "held"
    assert "only 2 patient" in listed["detail"]

    approval.decide(site, approval.find_request(site, created.id), approved=True)
    serving.run_once(site)
    assert state(site, created).state == "held"  # approving the study is not approving the hold
    approve = ("rifl-agent", "approve", created.id[:8], "--yes", "--dir", site.folder)
    assert "--despite-hold" in command(*approve, ok=False).stderr
    command(*approve, "--despite-hold")
    serving.run_once(site)
    assert hospitals.progress(created, site).rounds == ("answered",)


@pytest.mark.parametrize("identifier", ["", 'identifier = "id"\n'])
def test_a_new_export_with_one_more_patient_is_held(hospitals, identifier):
    table = patients(3, n=401)
    site = first_of_three(hospitals, identifier + STANDING_RULE, table=table.head(400))
    ask(hospitals, site)
    table.reverse().write_csv(site.folder / "patients.csv")
    created, sent = ask(hospitals, site)
    assert sent is None
    assert state(site, created).state == "held"


def test_another_outcome_on_nearly_the_same_patients_goes_without_a_baseline_table(hospitals):
    table = patients(3).with_columns(relapsed=patients(4)["died"].shift())
    site = first_of_three(hospitals, STANDING_RULE, table=table)
    ask(hospitals, site)
    _, sent = ask(hospitals, site, model=MODEL | {"outcome": {"column": "relapsed"}})
    assert (sent.summary.n, sent.flow, sent.baseline) == (399, None, ())


LINEAR = {"family": "gaussian", "covariates": MODEL["covariates"][:1]}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (MODEL, MODEL | {"outcome": {"column": "ＤＩＥＤ"}}),
        (MODEL, MODEL | {"outcome": {"column": "death"}}),
        (MODEL | {"patient": "doctor"}, MODEL | {"patient": "doctor"}),
        (LINEAR | {"outcome": {"column": "age"}}, LINEAR | {"outcome": {"column": "stay"}}),
    ],
)
def test_no_way_of_writing_a_study_escapes_the_hold(hospitals, first, second):
    table = patients(3).with_columns(doctor=pl.col("id") % 100, stay=patients(4)["age"])
    table = table.with_columns(weight=patients(5)["age"].shift(-1))  # missing for one patient
    site = first_of_three(hospitals, 'columns = {death = "died"}\n' + STANDING_RULE, table=table)
    assert ask(hospitals, site, model=first)[1].summary
    created, _ = ask(hospitals, site, model=second | {"covariates": [{"column": "weight"}]})
    assert state(site, created).state == "held"


def test_criteria_that_differ_by_one_patient_are_held_whatever_the_outcome(hospitals):
    site = first_of_three(hospitals, STANDING_RULE)
    ask(hospitals, site)
    created, _ = ask(hospitals, site, model=LINEAR | {"outcome": {"column": "age"}}, **without_first(1))
    assert state(site, created).state == "held"


def test_a_hold_can_be_lifted_after_its_reason_has_grown(hospitals):
    site = first_of_three(hospitals, STANDING_RULE)
    ask(hospitals, site)
    for created in [ask(hospitals, site, **without_first(count))[0] for count in (1, 2)]:
        command("rifl-agent", "approve", created.id, "--dir", site.folder, input="y\n")
        serving.run_once(site)
        assert state(site, created).state == "answered"


def test_a_reason_code_does_not_tell_of_one_patients_value(hospitals):
    site = first_of_three(hospitals, STANDING_RULE)
    for highest in (1, 200):
        model = MODEL | {"covariates": [{"column": "age", "range": [0, highest]}]}
        assert ask(hospitals, site, model=model, **without_first(399))[1].refusal == "too_few_patients"


def test_the_sites_identifier_is_not_for_studies_to_use_or_overrule(hospitals):
    table = patients(3).with_columns(person=pl.col("id") % 3)
    site = first_of_three(hospitals, 'identifier = "person"\n' + STANDING_RULE, table=table)
    assert ask(hospitals, site, include=[{"column": "Person", "max": 5}])[1].refusal == "not_permitted"
    assert ask(hospitals, site, model=MODEL | {"patient": "id"})[1].refusal == "too_few_patients"


def test_a_file_that_goes_missing_after_approval_does_not_use_up_the_round(hospitals):
    site = first_of_three(hospitals, "")
    created, _ = ask(hospitals, site)
    approval.decide(site, approval.find_request(site, created.id), approved=True)
    moved = (site.folder / "patients.csv").rename(site.folder / "moved.csv")
    with pytest.raises(InputError, match="Mend that"):
        serving.run_once(site)
    moved.rename(site.folder / "patients.csv")
    serving.run_once(site)
    assert hospitals.progress(created, site).rounds == ("answered",)


def test_a_linear_models_own_covariance_goes_without_the_baseline_of_a_rare_level(hospitals):
    table = patients(3).with_columns(ward=(pl.col("id") == 70_000_000).cast(int), stay=patients(4)["age"])
    site = first_of_three(hospitals, STANDING_RULE, table=table)
    covariates = [{"column": "age"}, {"column": "ward", "levels": ["0", "1"]}]
    model = {
        "family": "gaussian",
        "outcome": {"column": "stay"},
        "covariates": covariates,
        "variance": "model",
    }
    _, sent = ask(hospitals, site, model=model)
    assert sent.summary.terms == ("age",)
    assert not sent.baseline
