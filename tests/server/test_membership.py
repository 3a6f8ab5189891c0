"""Enrolment, revocation and the rotation of keys, on both databases."""

import time

import pytest

from rifl.errors import RefusedError, TrustError
from rifl.results.findings import SiteCopy
from rifl.verification import verify
from rifl.wire import keys
from rifl.wire.http import RequestSignature
from rifl.wire.messages import Parcel, Task
from rifl.wire.outbound import Enrolment, KeyChange
from rifl_server.service import identity, inbox, uploads
from rifl_server.store.tables import invitations, sites
from tests.server.support import Site, Threaded, unique


def key_change(site, new):
    return keys.sign(KeyChange(old_key=site.key.public, new_key=new.public), site.key, new)


def test_an_invitation_works_once_but_its_use_may_be_repeated(hub):
    site, latecomer = Site(hub), Site(hub)
    enrolment = site.enrolment()
    assert site.upload(enrolment).json() == site.upload(enrolment).json() == {"site": site.name}
    assert site.inbox().site_key == site.key.public
    again = Enrolment(secret=enrolment.unverified(Enrolment).secret, public_key=latecomer.key.public)
    assert latecomer.upload(keys.sign(again, latecomer.key)).status_code == 401


def test_expired_withdrawn_replaced_and_unknown_invitations_are_refused_alike(hub):
    expired, withdrawn, replaced, unknown = attempts = [Site(hub) for _ in range(4)]
    enrolments = [site.enrolment() for site in attempts[:3]]
    enrolments.append(keys.sign(Enrolment(secret="guess", public_key=unknown.key.public), unknown.key))
    with hub.db.write() as tx:
        tx.execute(invitations.update().where(invitations.c.site == expired.name).values(expires_at=1))
    hub.client.withdraw_invitation(next(i.id for i in hub.client.invitations() if i.site == withdrawn.name))
    hub.client.invite(replaced.name)
    replies = [site.upload(enrolment) for site, enrolment in zip(attempts, enrolments, strict=True)]
    assert {(reply.status_code, reply.content) for reply in replies} == {(401, unknown.poll().content)}


def test_one_key_cannot_stand_for_two_sites(hub):
    first, second = Site(hub).enrol(), Site(hub)
    second.key = first.key
    assert second.upload(second.enrolment()).status_code == 409
    (third,) = hub.sites(1)
    assert third.upload(key_change(third, first.key)).status_code == 409


def test_rekeying_must_be_asked_for_and_ends_the_old_key(hub):
    old, *others = hub.sites(4)
    study, new = hub.open_study([old, *others]), Site(hub, old.name)
    with pytest.raises(RefusedError, match="as a rekey"):
        new.enrol()
    new.enrol(rekey=True)
    assert (old.poll().status_code, new.poll().status_code) == (401, 200)
    assert new.upload(old.answer(study)).status_code == 409
    assert old.name not in hub.client.status(study.id).waiting_for


def test_revoking_stops_the_wait_but_keeps_an_accepted_answer(hub):
    answered, silent, *others = members = hub.sites(5)
    study = hub.open_study(members)
    for seed, site in enumerate([answered, *others]):
        site.receipt_for(site.answer(study, seed))
    for site in (answered, silent):
        hub.client.revoke_site(site.name)
    hub.analyse()
    status = {site.name: site.status for site in hub.client.result(study.id).sites}
    assert (status[answered.name], status[silent.name]) == ("ok", "absent")
    assert answered.poll().status_code == 401


def test_a_site_rotates_its_key_in_the_middle_of_a_study(hub):
    site, *others = hub.sites(3)
    study, rotated = hub.open_study([site, *others]), Site(hub, site.name)
    change = key_change(site, rotated.key)
    for signers in ([site.key], [rotated.key]):
        assert site.upload(keys.seal(change.payload_type, change.payload, *signers)).status_code == 422
    assert [sender.upload(change).status_code for sender in (site, site, rotated)] == [200] * 3
    assert site.poll().status_code == site.upload(key_change(site, keys.Key())).status_code == 401
    assert rotated.upload(rotated.answer(study)).status_code == 422
    rotated.receipt_for(site.answer(study))
    hub.client.revoke_site(site.name)
    assert site.upload(change).status_code == 401


def test_a_request_updates_when_the_site_was_last_seen(hub):
    (site,) = hub.sites(1)
    with hub.db.write() as tx:
        tx.execute(sites.update().where(sites.c.name == site.name).values(last_seen=0))
    site.poll()
    (found,) = (info for info in hub.client.sites() if info.name == site.name)
    assert found.last_seen >= found.enrolled_at


def test_everyone_follows_the_rotation_of_the_coordinators_key(tmp_path, database):
    with Threaded(tmp_path, database=database) as hub:
        site, *others = members = hub.sites(3)
        pinned, done, running = (
            hub.profile.coordinator_key,
            hub.published_study(members),
            hub.open_study(members),
        )
        receipt, cursor = site.receipt_for(site.answer(running)), site.inbox().cursor
        saved = hub.client.bundle(done.id)
        newest = identity.rotate_key(hub.db, "test")

        assert site.poll(cursor).status_code == 200
        waiting = others[0].inbox()
        assert keys.follow(waiting.keys, pinned) == [pinned, newest]
        assert keys.verify(waiting.tasks[0], Task, newest).plan.digest == running.hash
        assert keys.verify(waiting.deliveries[0].site_copy, SiteCopy, newest).study == done.hash
        with pytest.raises(TrustError, match="download it again"):
            verify(saved, key=newest)
        assert verify(saved, key=pinned) == verify(hub.client.bundle(done.id), key=newest)
        for other in others:
            other.receipt_for(other.answer(running))
        hub.analyse()
        assert verify(hub.client.bundle(running.id), key=pinned, receipts=[receipt]) == hub.client.result(
            running.id
        )


def test_a_parcel_follows_the_rules_of_uploads_and_may_be_repeated(hub):
    def carry(*documents, name=None):
        outcomes = uploads.carry_in(hub.db, Parcel(site=name or site.name, documents=documents))
        return [getattr(outcome, "status", type(outcome).__name__) for outcome in outcomes]

    site, others = Site(hub), hub.sites(2)
    enrolment = site.enrolment()
    assert carry(enrolment, name=unique("Impostor")) == [401]
    assert carry(enrolment) == ["SiteName"]
    study = hub.open_study([site, *others])
    assert len(inbox.carry_out(hub.db, site.name).tasks) == 1
    documents = (enrolment, others[0].answer(study), site.answer(study), key_change(site, keys.Key()))
    assert carry(*documents) == ["SiteName", "TrustError", "Envelope", "SiteName"]
    assert carry(*documents) == ["SiteName", 409, "Envelope", "SiteName"]
    hub.client.revoke_site(site.name)
    assert carry(*documents) == [401] * 4


def test_carried_files_repeat_receipts_until_the_result_is_acknowledged(hub):
    site, *others = members = hub.sites(3)
    done, running = hub.published_study(members), hub.open_study(members)
    first, second = (site.receipt_for(site.answer(study)) for study in (done, running))
    others[0].receipt_for(others[0].answer(running))
    assert set(inbox.carry_out(hub.db, site.name).receipts) == {first, second}
    site.upload(site.acknowledgement(done)).raise_for_status()
    site.upload(key_change(site, keys.Key())).raise_for_status()
    assert inbox.carry_out(hub.db, site.name).receipts == (second,)
    Site(hub, site.name).enrol(rekey=True)
    assert inbox.carry_out(hub.db, site.name).receipts == ()


def test_a_name_that_differs_only_in_case_or_spacing_is_refused(hub):
    enrolled, invited = Site(hub, unique("Zürich")).enrol().name, hub.client.invite(unique("Basel")).site
    for name in (f"{enrolled.upper()} ", enrolled.replace("ü", "u\u0308"), invited.replace(" ", "  ")):
        with pytest.raises(RefusedError, match="differs only"):
            hub.client.invite(name)


def test_a_replaced_key_cannot_rotate_itself_back_in_within_one_batch(hub):
    old = Site(hub).enrol()
    new = Site(hub, old.name)
    sent = {new: new.enrolment(rekey=True), old: key_change(old, keys.Key())}
    batch = [
        uploads.SignedRequest(RequestSignature(s.key.public, "0" * 32, int(time.time())), sent[s])
        for s in sent
    ]
    assert isinstance(uploads.receive(hub.db, batch)[1], TrustError)
    assert new.inbox().site_key == new.key.public
