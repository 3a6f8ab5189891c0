"""The queue of analyses: its limit, its turns, and workers that die or hang."""

import sys
import time

import psutil
import pytest

from rifl.errors import InputError, RefusedError
from rifl_server.lanes import Lane
from rifl_server.service import cost, jobs
from rifl_server.store.tables import results
from rifl_server.worker import JobResult, StuckError, Worker, compute
from tests.server.support import Threaded, make_study, unique


def test_a_lapsed_claim_is_taken_over_and_the_result_published_once(hub):
    hub.analyse()
    study = hub.answered_study(hub.sites(3))
    slow = jobs.claim(hub.db, 60)
    assert jobs.claim(hub.db, 60) is None
    jobs.renew(hub.db, slow, 0)
    successor = jobs.claim(hub.db, 60)
    assert not jobs.renew(hub.db, slow, 0)
    jobs.finish(hub.db, slow, JobResult(error="no longer its to fail"))
    assert jobs.claim(hub.db, 60) is None
    jobs.finish(hub.db, successor, compute(successor.job))
    jobs.finish(hub.db, slow, JobResult(payload="too late"))
    actions = [entry.action for entry in hub.audit() if entry.subject == study.id]
    assert actions[-2:] == ["round.closed", "study.published"]
    assert hub.client.result(study.id).targets[0].status == "ok"


def test_attempts_back_off_then_fail_and_a_retry_publishes(hub):
    hub.analyse()
    study, pauses = hub.answered_study(hub.sites(3)), []
    own = results.c.study == study.id
    while claim := jobs.claim(hub.db, 60):
        jobs.release(hub.db, claim)
        with hub.db.write() as tx:
            pauses.append(tx.execute(results.select().where(own)).one().claimed_until - time.time())
            tx.execute(results.update().where(own).values(claimed_until=0))
    assert pauses[0] <= 0 and sum(pauses[:-1]) > 8 * 60
    with pytest.raises(RefusedError, match="memory, then retry"):
        hub.client.wait(study.id)
    assert "Retry the analysis" in hub.page(f"/studies/{study.id}")
    assert hub.client.retry(study.id).state == hub.client.retry(study.id).state == "analysing"
    hub.analyse()
    assert hub.client.wait(study.id).targets[0].status == "ok"


def test_a_claim_made_by_a_clock_that_has_gone_back_lapses(on_sqlite):
    on_sqlite.analyse()
    study = on_sqlite.answered_study(on_sqlite.sites(3))
    assert jobs.claim(on_sqlite.db, 86400).study_id == jobs.claim(on_sqlite.db, 0).study_id == study.id


def test_an_analysis_or_one_reanalysis_can_be_cancelled_and_retried(hub):
    hub.analyse()
    client, study = hub.client, hub.answered_study(hub.sites(3))
    running = jobs.claim(hub.db, 60)
    assert client.cancel(study.id).state == client.cancel(study.id).state == "cancelled"
    assert not jobs.renew(hub.db, running, 60)
    jobs.finish(hub.db, running, compute(running.job))
    with pytest.raises(RefusedError, match="operator cancelled"):
        client.result(study.id)
    client.retry(study.id)
    hub.analyse()

    client.reanalyse(study.id, "a & b", alpha=0.1)
    assert "cancel?label=a+%26+b" in hub.page(f"/studies/{study.id}")
    status = client.cancel(study.id, label="a & b")
    assert (status.state, status.reanalyses[0].state) == ("published", "cancelled")
    client.retry(study.id, label="a & b")
    hub.analyse()
    assert client.result(study.id, label="a & b").alpha == 0.1
    with pytest.raises(RefusedError, match="already ended"):
        client.cancel(study.id)


def test_analysts_take_turns_and_small_studies_have_a_lane_of_their_own(hub, monkeypatch):
    hub.analyse()
    sites, operator = hub.sites(3), hub.client
    busy, other = (hub.client_for(operator.create_token(unique("Analyst")).profile) for _ in range(2))
    monkeypatch.setattr(hub, "client", busy)
    first, second = (hub.answered_study(sites).id for _ in range(2))
    monkeypatch.setattr(hub, "client", other)
    with monkeypatch.context() as smaller:
        smaller.setattr(cost, "LANES", (cost.Cost(0, 0),) * 3)
        large = hub.answered_study(sites).id
    last = hub.answered_study(sites).id
    assert [jobs.claim(hub.db, 60, 0).study_id for _ in range(3)] == [first, last, second]
    assert (jobs.claim(hub.db, 60, 0), jobs.claim(hub.db, 60, 2).study_id) == (None, large)
    for study_id in (first, second, large, last):
        operator.cancel(study_id)


@pytest.mark.parametrize(
    ("sites", "fields", "remedy"),
    [
        (1000, {"terms": 30, "resamples": 10_000}, "Reduce `resamples` .10,000., `targets` .30 in all"),
        (450, {"terms": 200, "targets": ["x0"], "agree_on": "model"}, "MB.*`agree_on` .*need .200."),
    ],
)
def test_a_study_past_the_limit_is_told_what_to_reduce(sites, fields, remedy):
    with pytest.raises(InputError, match=remedy):
        cost.require_affordable(make_study(None, **fields), sites)


def test_the_cost_counts_every_analysis_and_is_judged_at_creation(on_sqlite, monkeypatch):
    one, ten = (make_study(None, analyses=[{"name": str(at)} for at in range(count)]) for count in (1, 10))
    assert cost.estimate(ten, 16).seconds == pytest.approx(10 * cost.estimate(one, 16).seconds)
    assert cost.lane(make_study(None, terms=15), 16) == 0
    cost.require_affordable(make_study(None, terms=15), 1000)
    monkeypatch.setattr(cost, "LIMIT", cost.Cost(0, 600))
    with pytest.raises(RefusedError, match="Reduce"):
        on_sqlite.open_study(on_sqlite.sites(3))


def test_a_worker_that_hangs_or_spins_is_ended_and_another_publishes(tmp_path, monkeypatch, caplog):
    with Threaded(tmp_path) as hub:
        study = hub.answered_study(hub.sites(3))
        claim = jobs.claim(hub.db, 0)
        spinning = Worker()
        with pytest.raises(StuckError, match="past its estimate"):
            spinning.run(claim.job, lambda: True, patience=60, budget=0.05)
        cancelled = Worker()
        assert cancelled.run(claim.job, lambda: False, patience=60, budget=60) is None
        assert not (spinning.alive or cancelled.alive)

        others = set(psutil.Process().children())
        lane = Lane(hub.db, 0, claim_seconds=0.5)
        (worker,) = set(psutil.Process().children()) - others
        assert worker.cmdline()[0] == sys.executable
        worker.suspend()
        lane.drain()
        assert "done nothing" in caplog.text and not worker.is_running()
        lane.close()
        monkeypatch.setattr(jobs, "LONGEST_HOLD_SECONDS", 0)  # to skip the pause
        hub.analyse()
        assert hub.client.status(study.id).state == "published"
