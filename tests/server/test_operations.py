"""Replicas, processes, certificates and proxies."""

import json
import ssl
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rifl.client import Client
from rifl.errors import InputError, TrustError
from rifl.wire.messages import INBOX_PATH, Inbox, Invitation
from rifl_server import certificates
from rifl_server.service import access, identity, jobs
from rifl_server.serving import Replica
from rifl_server.settings import ServerSettings
from tests.postgres import Postgres
from tests.server.support import Process, Site, Threaded, until


def test_replicas_share_nonces_sessions_and_news(tmp_path, database):
    with Threaded(tmp_path, database=database) as one, Threaded(tmp_path, one, database=database) as two:
        site, *_ = sites = one.sites(3)
        request = site.request("GET", INBOX_PATH)
        assert (one.send(request).status_code, two.send(request).status_code) == (200, 401)
        assert access.signed_in(two.db, access.sign_in(one.db, one.profile.token)).name == "operator"
        with ThreadPoolExecutor(1) as pool:
            polled = pool.submit(
                two.send, site.request("GET", f"{INBOX_PATH}?after={site.inbox().cursor}&wait=25")
            )
            until(lambda: two.replica.app.state.long_polls.topics)
            one.open_study(sites)
            assert len(Inbox.model_validate_json(polled.result().content).tasks) == 1


def test_a_process_takes_over_an_analysis_outlives_its_worker_and_stops_cleanly(tmp_path, database):
    with Threaded(tmp_path, database=database) as first:
        site, *_ = sites = first.sites(3)
        abandoned = first.answered_study(sites)
        assert jobs.claim(first.db, 1)
    with Process(tmp_path, database=database, port=first.port, log_level="debug").ready() as hub:
        (worker,) = psutil.Process(hub.process.pid).children()
        worker.kill()
        assert hub.client.wait(abandoned.id, timeout=200).targets[0].status == "ok"

        site.coordinator, secret = hub, Invitation.from_text(hub.client.invite("Later").text).secret
        (worker,) = psutil.Process(hub.process.pid).children()
        with ThreadPoolExecutor(1) as pool:
            polled = pool.submit(site.poll, site.inbox().cursor, wait=25)
            until(lambda: "rifl_waiting_requests 1.0" in hub.call("GET", "/metrics").text)
            hub.process.terminate()
            assert polled.result().status_code == 204
        assert (hub.process.wait(), worker.is_running()) == (0, False)
    log = hub.log.read_text()
    assert "error" not in {
        json.loads(line)["level"] for line in log.splitlines()
    }  # as when the stop times out
    assert "POST /v1/invitations" in log
    assert not any(text in log for text in (hub.profile.token, secret, "PRIVATE KEY"))


def test_a_wait_outlasts_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr("rifl.client.RETRY_PAUSES", (0.01,))
    with Threaded(tmp_path) as first:
        study = first.answered_study(first.sites(3))
        client, pool = Client(first.profile, trust_env=False), ThreadPoolExecutor(1)
        waited = pool.submit(client.wait, study.id, timeout=120)
        until(lambda: first.replica.app.state.long_polls.topics)
    with Threaded(tmp_path, port=first.port) as second, client, pool:
        second.analyse()
        assert waited.result().run.id == study.id


@pytest.mark.usefixtures("postgres")
def test_it_reports_a_lost_database_and_recovers_with_every_upload(tmp_path):
    with Postgres() as server, Threaded(tmp_path, database=server.new_database()) as hub:
        site, *_ = sites = hub.sites(3)
        study = hub.open_study(sites)
        site.receipt_for(site.answer(study))
        server._control("stop")
        assert [hub.web.get(path).status_code for path in ("/health", "/ready")] == [200, 503]
        assert site.poll().status_code == 503
        assert str(server.port) not in site.poll().text
        server._control("start")
        until(lambda: hub.web.get("/ready").is_success)
        assert site.name not in hub.client.status(study.id).waiting_for


def test_metrics_count_requests_studies_and_sites(tmp_path, database):
    with Threaded(tmp_path, database=database) as hub:
        hub.open_study(sites := hub.sites(4))
        hub.client.revoke_site(sites[0].name)
        assert {
            'rifl_requests_total{route="POST /v1/enrolments",status="200"} 4.0',
            'rifl_studies{state="open"} 1.0',
            'rifl_sites{state="online"} 3.0',
            'rifl_sites{state="revoked"} 1.0',
        } <= set(hub.call("GET", "/metrics").text.splitlines())


def presented(hub):
    return ssl.get_server_certificate(("127.0.0.1", hub.port))


def test_the_certificate_rotates_under_the_same_authority(tmp_path):
    with Threaded(tmp_path) as hub:
        old = presented(hub)
        identity.rotate_certificate(hub.db, "test")
        until(lambda: presented(hub) != old)
        hub.connect(hub.profile_path)
        assert hub.client.sites() == []
        hub.trust.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13
        assert hub.web.get(f"https://localhost:{hub.port}/health").is_success
    assert {path.stat().st_mode & 0o077 for path in tmp_path.iterdir()} == {0}


def test_a_given_certificate_is_served_and_a_faulty_renewal_keeps_it(tmp_path, caplog):
    authority, chain = certificates.new_authority(), tmp_path / "given.pem"
    (tmp_path / "authority.pem").write_text(authority)
    chain.write_text(certificates.issue(authority, ["127.0.0.1"]))
    with Threaded(tmp_path, certificate=chain, authority=tmp_path / "authority.pem") as hub:
        assert hub.profile.authority == certificates.public_part(authority)
        given = certificates.public_part(chain.read_text())
        chain.write_text("half a file")
        identity.rotate_certificate(hub.db, "test")
        until(lambda: "cannot be loaded" in caplog.text)
        assert presented(hub) == given
        assert Site(hub).enrol().poll().status_code == 200


def test_a_client_trusts_only_its_profiles_authority_and_key(on_sqlite):
    study = on_sqlite.published_study(on_sqlite.sites(3))
    for change in (
        {"authority": certificates.public_part(certificates.new_authority())},
        {"coordinator_key": "0" * 64},
    ):
        with pytest.raises(TrustError):
            on_sqlite.client_for(on_sqlite.profile.model_copy(update=change)).result(study.id)


def test_behind_a_proxy_sites_sign_the_public_address(tmp_path):
    with Threaded(tmp_path, behind_proxy=True, url="https://RIFL.example:443/", failures_per_minute=1) as hub:
        text = hub.call("POST", "/v1/invitations", json={"site": "Far"}).json()["text"]
        assert (Invitation.from_text(text).url, hub.profile.authority) == ("https://rifl.example", None)
        site = Site(hub, "Far")
        assert site.upload(site.enrolment_with(text)).status_code == 200
        codes = [
            hub.web.get("/v1/sites", headers={"x-forwarded-for": f"192.0.2.{n}"}).status_code
            for n in (1, 1, 2)
        ]
        assert codes == [401, 429, 401]
    with Threaded(tmp_path) as again:
        assert again.url == "https://rifl.example"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": "http://rifl.example"}, "https://HOST"),
        ({"url": "https://rifl.example/path"}, "no path"),
        ({"behind_proxy": True}, "--url"),
        ({"certificate": "missing.pem"}, "certificate"),
        ({"certificate": __file__}, "cannot be loaded"),
        ({"database": "mysql://user:hunter2@host/name"}, "postgresql://"),
    ],
)
def test_a_wrong_setting_is_explained(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause) as raised:
        Replica(ServerSettings.load(dir=tmp_path, port=0, **options))
    assert "hunter2" not in str(raised.value)


def test_a_port_in_use_is_explained(tmp_path, on_sqlite):
    with pytest.raises(InputError, match="--port"):
        Replica(ServerSettings.load(dir=tmp_path, port=on_sqlite.port))
