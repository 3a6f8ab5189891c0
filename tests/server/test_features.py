"""A site that is too old for a study is named, and gets its copy once it has upgraded."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rifl.errors import RiflError
from rifl.study.features import FEATURES
from rifl.wire.messages import Inbox, Parcel
from rifl_server.service import inbox, uploads
from tests.harness import command
from tests.server.support import Site, until


def outdated(hub):
    return Site(hub, features=()).enrol()


def test_the_analyst_sees_which_sites_must_upgrade(hub):
    old = outdated(hub)
    study = hub.open_study([old, *hub.sites(2)])
    assert study.must_upgrade == [old.name]
    assert len(old.inbox().tasks) == 1
    known_to_0_1_0 = {"format", "keys", "site_key", "tasks", "deliveries", "receipts", "cursor"}
    assert old.poll().json().keys() == known_to_0_1_0
    with pytest.raises(RiflError, match=f"{old.name} must upgrade"):
        hub.client.wait(study.id, timeout=0)
    old.features = FEATURES
    old.poll()
    assert hub.client.status(study.id).must_upgrade == []


def test_the_command_the_console_and_a_stall_name_them(on_sqlite):
    hub, old = on_sqlite, outdated(on_sqlite)
    study, notice = hub.open_study([old, *hub.sites(2)], deadline="1s"), f"{old.name} must upgrade"
    with pytest.raises(RiflError, match=f"quorum.*{notice}"):
        hub.client.wait(study.id)
    shown = command("rifl", "study", "status", study.id, "--profile", hub.profile_path).stdout
    assert notice in " ".join(shown.split())
    hub.web.post("/console/sign-in", data={"token": hub.profile.token})
    page = hub.web.get(f"/console/studies/{study.id}").text
    hub.web.cookies.clear()
    assert notice in page


def test_a_copy_is_held_back_until_the_site_upgrades(hub):
    old, *others = sites = [outdated(hub), *hub.sites(2)]
    study = hub.published_study(sites)
    before = old.inbox()
    assert before.deliveries == () and len(others[0].inbox().deliveries) == 1
    assert hub.client.status(study.id).must_upgrade == [old.name]
    old.features = FEATURES
    assert len(Inbox.model_validate_json(old.poll(before.cursor).content).deliveries) == 1
    old.upload(old.acknowledgement(study)).raise_for_status()
    old.features = ()
    old.poll()
    assert hub.client.status(study.id).must_upgrade == []


def test_an_upgrade_wakes_a_long_poll(hub):
    old = outdated(hub)
    cursor = old.inbox().cursor
    with ThreadPoolExecutor(1) as pool:
        poll = pool.submit(old.poll, cursor, 20)
        until(lambda: hub.replica.app.state.long_polls.topics)
        uploads.carry_in(hub.db, Parcel(site=old.name, documents=(), features=FEATURES))
        assert poll.result().status_code == 200


def test_features_are_written_only_when_they_change(hub):
    site = outdated(hub)
    site.features = {*FEATURES, "from-a-later-release"}
    for _ in range(3):
        site.poll()
    assert [entry.action for entry in hub.audit() if entry.actor == site.name] == [
        "site.enrolled",
        "site.features_changed",
    ]


def test_a_parcel_says_what_its_site_has(hub):
    site = Site(hub, features=())
    uploads.carry_in(hub.db, Parcel(site=site.name, documents=(site.enrolment(),)))
    study = hub.published_study([site, *hub.sites(2)])
    assert inbox.carry_out(hub.db, site.name).deliveries == ()
    uploads.carry_in(hub.db, Parcel(site=site.name, documents=(), features=FEATURES))
    assert len(inbox.carry_out(hub.db, site.name).deliveries) == 1
    assert hub.client.status(study.id).must_upgrade == []
