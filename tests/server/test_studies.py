"""The life of a study, on both databases."""

import csv
import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rifl.errors import RefusedError, RiflError
from rifl.results.findings import SiteCopy
from rifl.verification import verify
from rifl.wire import keys
from rifl.wire.messages import Inbox, Plan, Receipt, Task
from rifl_server.service import lifecycle
from rifl_server.store.tables import studies
from tests.server.support import Site, make_study, make_summary, unique, until


def pass_deadline(hub, study):
    with hub.db.write() as tx:
        tx.execute(studies.update().where(studies.c.id == study.id).values(deadline=1))
        lifecycle.advance(tx, [study.id], overdue=True)
    return hub.client.status(study.id)


def test_a_study_runs_from_task_to_acknowledged_copies(hub):
    *answering, declining = sites = hub.sites(5)
    study, key = hub.open_study(sites), hub.profile.coordinator_key
    task = keys.verify(declining.inbox().tasks[0], Task, key)
    assert task.plan.digest == study.hash
    assert keys.verify(task.plan, Plan, key).roster == {site.name: site.key.public for site in sites}

    for seed, site in enumerate(answering):
        answer = site.answer(study, seed)
        assert keys.verify(site.receipt_for(answer), Receipt, key).answer == answer.digest
        assert site.inbox().tasks == ()
    assert hub.client.status(study.id).waiting_for == [declining.name]
    declining.receipt_for(declining.answer(study, refusal="too_few_patients"))
    hub.analyse()

    assert 0.5 in hub.client.wait(study.id).targets[0].interval
    for site in sites:
        (delivery,) = site.inbox().deliveries
        copy = keys.verify(delivery.site_copy, SiteCopy, key)
        assert (copy.site, copy.result) == (site.name, hub.client.bundle(study.id).result.digest)
        assert site.upload(site.acknowledgement(study)).status_code == 200
        assert site.upload(site.acknowledgement(study)).status_code == 200
        assert site.inbox().deliveries == ()
    progress = {site.name: site for site in hub.client.status(study.id).sites}
    assert all(site.acknowledged for site in progress.values())
    assert (progress[declining.name].rounds, progress[declining.name].reason) == (
        ("declined",),
        "too_few_patients",
    )


@pytest.mark.parametrize("shared", [False, True])
def test_a_site_sees_other_estimates_only_where_the_study_shares_them(on_sqlite, shared):
    sites = on_sqlite.sites(3)
    study = on_sqlite.published_study(sites, share_estimates=shared)
    inbox, delivery = sites[0].inbox(), sites[0].delivery(study)
    assert (inbox.deliveries, inbox.large_deliveries) == (
        ((), (study.hash,)) if shared else ((delivery,), ())
    )
    assert (repr(make_summary(1).coef[0]).encode() in delivery.site_copy.payload) == shared
    assert (delivery.bundle is not None) == shared
    if shared:
        verify(delivery.bundle, key=on_sqlite.profile.coordinator_key)


def test_the_same_answer_counts_once_and_another_is_refused(hub):
    site, *others = sites = hub.sites(3)
    study = hub.open_study(sites)
    answer = site.answer(study)
    with ThreadPoolExecutor(8) as pool:
        (receipt,) = set(pool.map(site.receipt_for, [answer] * 8))
    assert site.upload(site.answer(study, seed=9)).status_code == 409
    for other in others:
        other.receipt_for(other.answer(study, 1))
    hub.analyse()
    assert site.receipt_for(answer) == receipt
    assert [entry.actor for entry in hub.audit() if entry.subject == study.id].count(site.name) == 1


def test_one_of_two_racing_answers_wins_and_is_the_one_used(hub):
    site, *others = sites = hub.sites(3)
    study = hub.open_study(sites)
    answers = [site.answer(study, seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        codes = [response.status_code for response in pool.map(site.upload, answers)]
    assert sorted(codes) == [200, 409, 409, 409, 409, 409]
    for other in others:
        other.receipt_for(other.answer(study))
    hub.analyse()
    assert answers[codes.index(200)] in hub.client.bundle(study.id).answers


@pytest.mark.parametrize(
    "change",
    [
        {"cov": ((0.0, 0.0), (0.0, 1.0))},
        {"cov": ((1.0, 2.0), (2.0, 1.0))},
        {"terms": ("x0", "other")},
        {"coef": (1.0,)},
    ],
    ids=["zero variance", "not positive definite", "unknown term", "short"],
)
def test_an_unusable_summary_is_refused_and_changes_nothing(on_sqlite, change):
    site, *_ = sites = on_sqlite.sites(3)
    study, before = on_sqlite.open_study(sites), on_sqlite.audit()
    assert (
        site.upload(site.answer(study, summary=make_summary(0).model_copy(update=change))).status_code == 422
    )
    assert on_sqlite.audit() == before
    site.receipt_for(site.answer(study))


def test_the_deadline_closes_a_round_that_has_its_quorum(hub):
    *present, silent = sites = hub.sites(5)
    study = hub.open_study(sites)
    for seed, site in enumerate(present):
        site.receipt_for(site.answer(study, seed))
    assert pass_deadline(hub, study).state == "analysing"
    assert silent.upload(silent.answer(study)).status_code == 409
    hub.analyse()
    result = hub.client.result(study.id)
    assert [site.name for site in result.sites if site.status == "absent"] == [silent.name]
    assert result.targets[0].counts.missing == 1
    assert (len(silent.inbox().tasks), len(silent.inbox().deliveries)) == (0, 1)


def test_a_round_without_quorum_stalls_until_extended_or_answered(hub):
    sites = hub.sites(3)
    study = hub.open_study(sites)
    sites[0].receipt_for(sites[0].answer(study))
    assert pass_deadline(hub, study).state == "stalled"
    with pytest.raises(RiflError, match="quorum"):
        hub.client.wait(study.id)

    extended = hub.client.extend(study.id, "2d")
    assert extended.state == "open"
    assert sites[1].inbox().tasks[0].unverified(Task).deadline == extended.deadline
    with pytest.raises(RefusedError, match="already later"):
        hub.client.extend(study.id, "1h")

    pass_deadline(hub, study)
    for site in sites[1:]:
        site.receipt_for(site.answer(study))
    assert hub.client.status(study.id).state == "analysing"


@pytest.mark.parametrize(("deadline", "grace"), [("7d", 120), ("90s", 90)])
def test_a_stalled_round_that_gains_its_quorum_waits_a_little_for_the_rest(hub, deadline, grace):
    *returning, late, _ = sites = hub.sites(5)
    study = hub.open_study(sites, deadline=deadline)
    status = pass_deadline(hub, study)
    for site in returning:
        assert status.state == "stalled"
        before = time.time()
        site.receipt_for(site.answer(study))
        status = hub.client.status(study.id)
    assert status.state == "open"
    assert before <= status.deadline.timestamp() - grace <= time.time()
    late.receipt_for(late.answer(study))
    assert hub.client.status(study.id).deadline == status.deadline
    assert pass_deadline(hub, study).state == "analysing"


def test_closing_early_needs_the_quorum(hub):
    sites = hub.sites(4)
    study = hub.open_study(sites)
    for site in sites[:3]:
        with pytest.raises(RefusedError, match="quorum"):
            hub.client.close_round(study.id)
        site.receipt_for(site.answer(study))
    with pytest.raises(RiflError, match=sites[3].name):
        hub.client.wait(study.id, timeout=0)
    assert hub.client.close_round(study.id).state == "analysing"


def test_cancelling_withdraws_the_task(hub):
    site, *_ = sites = hub.sites(3)
    study = hub.open_study(sites)
    assert hub.client.cancel(study.id).state == hub.client.cancel(study.id).state == "cancelled"
    assert site.inbox().tasks == ()
    assert site.upload(site.answer(study)).status_code == 409
    with pytest.raises(RefusedError, match="cancelled"):
        hub.client.wait(study.id)


def test_creation_is_idempotent(hub):
    study, key = make_study(hub.sites(3)), unique("key")
    with ThreadPoolExecutor(4) as pool:
        (first,) = {created.id for created in pool.map(hub.client.create_study, [study] * 4)}
    hub.client.cancel(first)
    second = hub.client.create_study(study, key=key).id
    hub.client.cancel(second)
    assert first != second == hub.client.create_study(study, key=key).id
    with pytest.raises(RefusedError, match="another study"):
        hub.client.create_study(study.model_copy(update={"alpha": 0.1}), key=key)


def test_a_key_from_the_first_release_still_finds_its_study(on_sqlite, monkeypatch):
    """That release froze `agree_on = "model"` where a file said nothing."""
    client, study, key = on_sqlite.client, make_study(on_sqlite.sites(3)), unique("key")
    first = client.create_study(study.model_copy(update={"agree_on": "model"}), key=key)
    with pytest.raises(RefusedError, match="another study"):
        client.create_study(study, key=key)
    as_format_1 = client.plan(first.id).model_copy(update={"asked_by": None})
    monkeypatch.setattr(lifecycle, "plan_of", lambda *_: as_format_1)
    assert client.create_study(study, key=key).id == first.id


def test_a_study_whose_answers_could_not_be_uploaded_is_refused(on_sqlite):
    study = make_study(on_sqlite.sites(3)).model_dump() | {"targets": ["x0"], "agree_on": "model"}
    study["model"]["covariates"] = [{"column": f"x{at}"} for at in range(200)]
    analyses = [{"name": str(at)} for at in range(11)]
    with pytest.raises(RefusedError, match="440,000 covariances"):
        on_sqlite.client.create_study(study | {"analyses": analyses})
    on_sqlite.client.cancel(on_sqlite.client.create_study(study | {"analyses": analyses[:10]}).id)


def test_a_roster_that_cannot_work_is_refused_with_its_cause(on_sqlite):
    names = [site.name for site in on_sqlite.sites(4)]
    on_sqlite.client.revoke_site(names[3])
    linear = make_study(None).model.model_dump() | {"family": "gaussian"}
    cases = {
        "'Nowhere' not enrolled": {"sites": [*names[:3], "Nowhere"]},
        f"'{names[3]}' not enrolled": {"sites": names},
        "at least 3 sites": {"sites": names[:2]},
        "quorum: 999": {"sites": None, "quorum": 999},
        "majority.sites: 999": {"sites": None, "majority": {"sites": 999}},
        "target site Nowhere": {
            "sites": None,
            "model": linear,
            "analysis": {"kind": "maximin", "target_site": "Nowhere"},
        },
    }
    for cause, fields in cases.items():
        with pytest.raises(RefusedError, match=cause):
            on_sqlite.open_study(**fields)


def test_studies_are_paged_newest_first(hub):
    sites = hub.sites(3)
    ids = [hub.open_study(sites).id for _ in range(5)][::-1]
    first = hub.call("GET", "/v1/studies?limit=2").json()
    second = hub.call("GET", f"/v1/studies?limit=3&before={first['next']}").json()
    assert [study["id"] for study in first["studies"] + second["studies"]] == ids
    hub.client.cancel(ids[3])
    assert next(hub.client.studies(state="cancelled")).id == ids[3]


def test_a_reanalysis_is_a_new_result_and_leaves_the_published_one(hub):
    site, *_ = sites = hub.sites(5)
    study = hub.published_study(sites)
    published, inbox = hub.client.bundle(study.id), site.inbox()
    for _ in range(2):
        hub.client.reanalyse(study.id, "all / agree", majority={"sites": 5}, alpha=0.1)
    hub.analyse()
    other = hub.client.wait(study.id, label="all / agree")
    assert (other.run.label, other.alpha, other.targets[0].counts.assumed) == ("all / agree", 0.1, 5)
    assert (hub.client.bundle(study.id), site.inbox()) == (published, inbox)
    assert verify(hub.client.bundle(study.id, label="all / agree"), key=hub.profile.coordinator_key) == other
    for cause, label, fields in [
        ("has this label", "all / agree", {"alpha": 0.2}),
        ("majority.sites", "many", {"majority": {"sites": 6}}),
        ("'Nowhere' is not in", "sized", {"majority": {"patients": 0.5, "sizes": {"Nowhere": 9}}}),
        ("agree_on", "term", {"agree_on": ("nothing",)}),
    ]:
        with pytest.raises(RefusedError, match=cause):
            hub.client.reanalyse(study.id, label, **fields)


def test_a_waiting_poll_returns_when_its_own_inbox_changes(hub):
    site, *others = hub.sites(4)
    cursor = site.inbox().cursor
    assert site.poll(cursor).status_code == 204
    with ThreadPoolExecutor(1) as pool:
        polled = pool.submit(site.poll, cursor, wait=25)
        until(lambda: hub.replica.app.state.long_polls.topics)
        hub.open_study(others)
        study = hub.open_study([site, *others])
        (task,) = Inbox.model_validate_json(polled.result().content).tasks
    assert task.unverified(Task).plan.digest == study.hash


def test_any_text_names_a_site_and_stays_text_in_exports(hub):
    sites = [
        Site(hub, unique(name)).enrol() for name in ("<script>a</script>", "=1+1/../%00", "東京大学病院 🏥")
    ]
    study = hub.published_study(sites)
    assert {site.name for site in hub.client.result(study.id).sites} == {site.name for site in sites}
    table = hub.call("GET", f"/v1/studies/{study.id}/result.csv?sites=true").raise_for_status().text
    cells = [cell for row in csv.reader(io.StringIO(table)) for cell in row]
    assert sites[2].name in cells
    assert not any(cell.startswith("=") for cell in cells)
    hub.client.revoke_site(sites[1].name)
    assert sites[1].poll().status_code == 401


def test_the_analyst_sees_why_a_site_has_not_answered(hub):
    def shown(site):
        return next(found for found in hub.client.status(study.id).sites if found.name == site.name)

    faulty, slow, *others = sites = hub.sites(5)
    study = hub.open_study(sites)
    assert faulty.upload(faulty.notice(study, 1, "needs_attention", columns=["local"])).status_code == 422
    for notice in (faulty.notice(study, 2, "needs_attention", columns=["x1", "x0"]), faulty.notice(study)):
        faulty.upload(notice).raise_for_status()
    slow.upload(slow.notice(study)).raise_for_status()
    assert shown(faulty).rounds_in_words == ["needs attention: x1, x0"]
    with pytest.raises(RiflError, match="awaiting approval"):
        hub.client.wait(study.id, timeout=0)
    assert "Needs attention: x1, x0." in hub.page(f"/studies/{study.id}")
    for site in (slow, *others):
        site.receipt_for(site.answer(study))
    hub.client.close_round(study.id)
    assert (shown(faulty).rounds, shown(faulty).columns, shown(slow).delay) == (
        ("absent",),
        ("x1", "x0"),
        None,
    )


def test_a_results_files_are_listed_and_served(on_sqlite):
    study = on_sqlite.published_study(on_sqlite.sites(3))
    result, files = on_sqlite.client.result(study.id), f"/v1/studies/{study.id}/files"
    assert on_sqlite.call("GET", files).json() == result.files()
    figure = on_sqlite.call("GET", f"{files}/figure-1.svg")
    assert (figure.content, figure.headers["content-type"]) == (result.file("figure-1.svg"), "image/svg+xml")
    assert on_sqlite.call("GET", f"{files}/table-99.csv").status_code == 404
