"""A failed connection names its cause and its remedy."""

import re
import time
from datetime import UTC, datetime, timedelta
from functools import partialmethod
from types import SimpleNamespace

import pytest
import trustme

from rifl.errors import RefusedError, TrustError, UnreachableError
from rifl.wire import http
from rifl.wire.keys import Key
from rifl_agent.commands import doctor
from rifl_agent.release import gate
from rifl_agent.sync import connection, serving
from rifl_agent.sync.enrolling import enrol
from tests.harness import free_port


def diagnosis(site):
    return {finding.check: finding.detail for finding in doctor.examine(site) if not finding.ok}


def test_a_closed_port(hospitals):
    site = hospitals.add()
    assert diagnosis(site) == {}
    site.store.set_identity(site.identity.model_copy(update={"url": f"https://127.0.0.1:{free_port()}"}))
    assert "firewall" in diagnosis(site)["connection"]


def test_a_proxy_that_is_down(hospitals, monkeypatch):
    site = hospitals.add()
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert "Check the proxy in HTTPS_PROXY" in diagnosis(site)["connection"]


def test_a_wrong_clock(hospitals, monkeypatch):
    site, late = hospitals.add(), datetime.now(UTC) - timedelta(hours=1)
    monkeypatch.setattr(
        http.HTTPMessageSigner, "sign", partialmethod(http.HTTPMessageSigner.sign, created=late)
    )
    monkeypatch.setattr(
        connection, "time", SimpleNamespace(time=lambda: time.time() - 3600, monotonic=time.monotonic)
    )
    assert re.search(r"clock is 3[56]\d\d s behind", diagnosis(site)["connection"])


def test_another_protocol(hospitals, monkeypatch):
    site = hospitals.add()
    monkeypatch.setattr(http, "PROTOCOL", 2)
    with pytest.raises(UnreachableError, match="protocol 2 and the coordinator 1: upgrade the coordinator"):
        serving.run_once(site)


def test_a_missing_file_and_a_misspelt_setting(hospitals):
    site = hospitals.add()
    (site.folder / "patients.csv").unlink()
    assert list(diagnosis(site)) == ["data"]
    (site.folder / "site.toml").write_text("[policy.minimums]\npatient = 3\n")
    assert "policy.minimums.patient: unknown field" in diagnosis(site)["settings"]


def test_an_invitation_works_once_and_may_be_repeated_by_its_site(hospitals):
    site, other = hospitals.add(enrolled=False), hospitals.add(enrolled=False)
    invitation = hospitals.invitation(site)
    enrol(site, invitation)
    enrol(site, invitation)
    with pytest.raises(RefusedError):
        enrol(other, invitation)
    assert other.store.identity() is None
    gate.change_key(site)
    serving.run_once(site)
    enrol(site, invitation)
    assert diagnosis(site) == {}


def test_a_revoked_site_cannot_enrol_again_with_its_old_invitation(consortium, hospitals):
    site = hospitals.add(enrolled=False)
    enrol(site, invitation := hospitals.invitation(site))
    consortium.client.revoke_site(site.folder.name)
    with pytest.raises(RefusedError, match="revoked"):
        enrol(site, invitation)


def test_an_invitation_pins_the_coordinator(hospitals):
    site = hospitals.add(enrolled=False)
    invitation = hospitals.invitation(site)
    with pytest.raises(UnreachableError, match="not trusted"):
        enrol(site, invitation.model_copy(update={"authority": trustme.CA().cert_pem.bytes().decode()}))
    enrol(site, invitation.model_copy(update={"coordinator_key": Key().public}))
    with pytest.raises(TrustError, match="pinned"):
        serving.run_once(site)
