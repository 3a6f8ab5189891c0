"""Restores, outages and clock jumps, with real agents."""

import shutil
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from rifl.errors import RefusedError, TrustError
from rifl.results.findings import SiteCopy
from rifl.wire import keys
from rifl.wire.messages import Closure, Inbox, Invitation
from rifl_agent.release import gate
from rifl_agent.sync import history, serving
from rifl_agent.sync.enrolling import enrol
from rifl_server import setup
from rifl_server.service import deadlines, identity, inbox, uploads
from rifl_server.settings import ServerSettings
from rifl_server.store.backup import back_up
from rifl_server.store.tables import studies
from tests.harness import Hospitals
from tests.server.support import Threaded, until

KINDS = 'analyses = ["regression", "highdim"]'
POLICY = f"[policy]\n{KINDS}\n[[policy.approve]]\n{KINDS}\n"


class World(ExitStack):
    """A coordinator that can be put back to an earlier state, and its hospitals."""

    def __init__(self, folder, new_database):
        super().__init__()
        self.folder, self.new_database, self.port = folder, new_database, 0
        self.hospitals = Hospitals(SimpleNamespace(client=None), folder)
        self.home = folder / "coordinator"
        self.start(new_database())

    def start(self, database):
        self.hub = self.enter_context(Threaded(self.home, database=database, port=self.port))
        self.port, self.client = self.hub.port, self.hub.client
        self.hospitals.client = self.client

    def add(self, count):
        return [self.hospitals.add(POLICY) for _ in range(count)]

    def back_up(self):
        back_up(self.hub.db, self.folder / "backup")

    def restore(self):
        self.close()
        for file in self.home.glob("rifl.db*"):
            file.unlink()
        database = self.new_database()
        setup.restore(ServerSettings.load(dir=self.home, database=database), self.folder / "backup")
        self.start(database)

    def run(self, sites):
        for site in sites:
            serving.run_once(site)
        self.hub.analyse()

    def state(self, study):
        return self.client.status(study.id).state

    def set_deadline(self, study, deadline):
        with self.hub.db.write() as tx:
            tx.execute(studies.update().where(studies.c.id == study.id).values(deadline=deadline))


@pytest.fixture
def world(tmp_path, request):
    on_postgresql = getattr(request, "param", None) == "postgresql"
    with World(
        tmp_path, request.getfixturevalue("postgres").new_database if on_postgresql else lambda: None
    ) as made:
        yield made
    for site in made.hospitals.sites:
        site.store.close()


def states(sites):
    return {found.state for site in sites for found in history.studies(site)}


@pytest.mark.parametrize("world", ["postgresql"], indirect=True)
def test_a_restore_gives_the_same_result_though_a_late_site_answers_first(world):
    *present, late = sites = world.add(5)
    study = world.hospitals.create()
    world.run(present[:3])
    world.back_up()
    world.run(present)
    world.client.close_round(study.id)
    world.run([])
    world.run(present)
    first = world.client.result(study.id)
    for _ in range(2):
        gate.change_key(present[3])
        world.run(present[3:])

    world.restore()
    world.set_deadline(study, 1)
    world.run([late, present[0]])
    status = world.client.status(study.id)
    assert status.state == "recovering" and present[3].folder.name in status.recovery_notice
    assert "Resume the study" in world.hub.page(f"/studies/{study.id}")
    assert not late.ledger.find("receipt")
    world.run(present[3:])
    assert world.client.result(study.id).digest == first.digest
    world.run(sites)
    assert states(sites) == {"result stored"}
    assert all(site.acknowledged for site in world.client.status(study.id).sites)
    assert not any(site.store.outbox() for site in sites)


def test_a_study_and_a_site_that_the_backup_lacks_come_back_round_by_round(world):
    sites = world.add(3)
    world.back_up()
    sites += world.add(2)
    study = world.hospitals.create(analysis="highdim", agree_on="model")
    world.run(sites[:4])
    world.client.close_round(study.id)
    world.run(sites[:4])
    world.run(sites[:4])
    first = world.client.result(study.id)

    world.restore()
    with pytest.raises(RefusedError, match="restored from a back-up"):
        world.run(sites[3:4])
    for _ in range(3):
        world.run([sites[0], *reversed(sites)])
    assert world.client.result(study.id).digest == first.digest
    assert states(sites) == {"result stored"}


def test_an_open_round_reopens_with_every_receipted_answer_once_all_are_heard(world):
    *answering, silent = world.add(4)
    (silent.folder / "site.toml").write_text('[datasets.default]\npath = "patients.csv"\n')
    study = world.hospitals.create(deadline="90s")
    world.back_up()
    world.run([*answering[1:], silent])
    world.restore()
    world.set_deadline(study, 1)
    world.run(answering)
    world.back_up()
    world.restore()
    assert all(site.records_wanted for site in world.client.status(study.id).sites)
    world.run(answering)
    assert world.state(study) == "recovering"
    for site in answering:
        serving.act_on(site, inbox.carry_out(world.hub.db, site.folder.name))
        assert site.store.outbox() == []  # nothing goes twice
    with pytest.raises(RefusedError, match="Resume it"):
        world.client.close_round(study.id)
    world.run([silent])
    status = world.client.status(study.id)
    assert (status.state, status.waiting_for) == ("open", [silent.folder.name])
    assert status.deadline.timestamp() > time.time() + 60
    world.run(answering)
    assert [len(site.ledger.find("receipt")) for site in answering] == [1] * 3


def test_a_database_that_was_put_back_by_other_means_recovers_too(world):
    sites = world.add(4)
    study = world.hospitals.create()
    world.close()
    shutil.copytree(world.home, world.folder / "snapshot")
    world.start(None)
    world.run(sites[:3])
    world.client.close_round(study.id)
    world.run([])
    world.run(sites[:3])
    first = world.client.result(study.id)
    world.close()
    shutil.rmtree(world.home)
    shutil.move(world.folder / "snapshot", world.home)
    world.start(None)
    world.run([sites[0], *reversed(sites)])
    assert world.client.result(study.id).digest == first.digest


def test_a_second_result_is_disputed_at_both_ends(world, caplog):
    *others, away = sites = world.add(4)
    study = world.hospitals.create()
    world.run(others)
    world.back_up()
    world.run([away])
    world.run([away])
    world.restore()
    world.client.resume(study.id)
    world.client.close_round(study.id)
    world.run([])
    world.run(others)
    assert world.state(study) == "published"

    for site in (away, *others):
        with pytest.raises(TrustError, match="Tell the consortium"):
            world.run([site])
    world.run(sites)
    assert states(sites) == {"result disputed"}
    history.result(away, study.id)
    assert "disputed" in caplog.messages[-1]
    status = world.client.status(study.id)
    assert [site.name for site in status.sites if site.disputes] == [away.folder.name]
    assert all(site.acknowledged for site in status.sites)
    with pytest.raises(RefusedError, match=f"disputed by {away.folder.name}"):
        world.client.wait(study.id)
    assert "Disputes the result" in world.hub.page(f"/studies/{study.id}")
    assert world.client.bundle(study.id).answers


def test_a_site_that_saw_a_key_which_the_restore_lost_returns_by_a_new_invitation(world):
    site, *_ = sites = world.add(3)
    study = world.hospitals.create()
    world.back_up()
    identity.rotate_key(world.hub.db, "test")
    world.run(sites)
    world.run([site])
    world.restore()
    with pytest.raises(TrustError, match="pinned"):
        world.run([site])
    enrol(site, Invitation.from_text(world.client.invite(site.folder.name, rekey=True).text))
    world.run([site])
    assert site.folder.name not in world.client.status(study.id).recovery_notice
    assert history.result(site, study.id).study == study.hash


def test_records_travel_by_hand_too(world):
    sites = world.add(3)
    world.back_up()
    study = world.hospitals.create(share_estimates=False)
    world.run(sites)
    first = world.client.result(study.id)
    world.restore()
    for site in sites * 2:
        carried = Inbox.model_validate_json(inbox.carry_out(world.hub.db, site.folder.name).to_bytes())
        serving.act_on(site, carried)
        uploads.carry_in(world.hub.db, serving.parcel(site))
    world.run([])
    assert world.client.result(study.id).digest == first.digest


def test_only_what_the_coordinator_signed_for_that_site_and_study_counts(on_sqlite):
    site, other, _ = sites = on_sqlite.sites(3)
    study, elsewhere = on_sqlite.published_study(sites), on_sqlite.published_study(sites)
    plan = on_sqlite.client.plan(study.id).model_copy(update={"id": "1" * 16})
    own_plan = keys.sign(plan, site.key)
    before = on_sqlite.audit_head()
    closure = keys.sign(Closure(study=study.hash, rounds=[[]], result="0" * 64), site.key)
    claimed = closure.signatures[0].model_copy(update={"keyid": on_sqlite.profile.coordinator_key})
    site.upload(site.records(study, closure=closure)).raise_for_status()
    for records in (
        site.records(study, closure=closure.model_copy(update={"signatures": (claimed,)})),
        site.records(study, receipts=[other.receipt_for(other.answer(study, 1))]),
        site.records(study, receipts=[site.receipt_for(site.answer(elsewhere))]),
        site.records(SimpleNamespace(hash=own_plan.digest), plan=own_plan),
    ):
        assert site.upload(records).status_code == 422
    site.upload(site.records(study, receipts=[site.receipt_for(site.answer(study))])).raise_for_status()
    assert on_sqlite.audit_head() == before


def test_a_result_that_cannot_be_reached_again_is_never_handed_out_as_sound(on_sqlite):
    """As when release 0.1.0, which gave no closure and had another method, published after the back-up."""
    hub, (site, *others) = on_sqlite, on_sqlite.sites(3)
    earlier = hub.published_study([site, *others])
    study, copy = hub.open_study([site, *others]), site.delivery(earlier).site_copy.unverified(SiteCopy)
    with hub.db.read() as tx:
        held = keys.sign(copy.model_copy(update={"study": study.hash}), identity.signer(tx).key)
    site.upload(site.records(study, site_copy=held)).raise_for_status()
    for member in (site, *others):
        assert member.upload(member.answer(study)).status_code == 202
        member.upload(member.records(study)).raise_for_status()
    hub.analyse()
    assert hub.client.status(study.id).state == "disputed"
    assert others[0].inbox().closures[-1].unverified(Closure).disputed


def test_a_round_that_fell_due_in_an_outage_waits_for_its_answers(world):
    sites = world.add(5)
    study = world.hospitals.create(deadline="30s")
    world.run(sites[:3])
    world.close()
    world.set_deadline(study, time.time())
    world.hub.db.close()
    world.start(None)
    world.run(sites[3:4])
    assert world.client.status(study.id).waiting_for == [sites[4].folder.name]
    world.set_deadline(study, time.time())
    until(lambda: world.state(study) == "analysing")


@pytest.mark.parametrize("cause", ["clock", "database"])
def test_time_that_sites_never_had_is_given_back(world, monkeypatch, cause):
    sites = world.add(4)
    study = world.hospitals.create(deadline="1h")
    world.run(sites[:3])
    world.close()
    watch = deadlines.Deadlines(db := world.hub.db)
    watch.enforce()
    if cause == "clock":
        later = time.time() + 86400
        monkeypatch.setattr(time, "time", lambda: later)
    else:
        world.set_deadline(study, time.time())
        db.faults += 1
    watch.enforce()
    watch.enforce()
    with db.read() as tx:
        row = tx.execute(studies.select()).one()
    db.close()
    assert row.state == "open"
    assert row.deadline - time.time() == pytest.approx(3600 if cause == "clock" else 120, abs=30)
