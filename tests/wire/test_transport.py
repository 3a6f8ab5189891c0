"""Each way in which a reply can fail has one error, the same for agents and analysts."""

import httpx
import pytest

from rifl import Client, limits
from rifl.errors import InputError, RefusedError, TrustError, UnreachableError
from rifl.wire.api import Profile

PROFILE = Profile(url="https://127.0.0.1", token="secret", authority=None, coordinator_key="0" * 64)
OURS = {"rifl-protocol": "1"}


def sites(handler):
    with Client(PROFILE, transport=httpx.MockTransport(handler)) as client:
        return client.sites()


def problem(status):
    return httpx.Response(status, headers=OURS, json={"title": "No", "status": status, "detail": "Because."})


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("rifl.client.RETRY_PAUSES", (0,))


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        (problem(409), RefusedError, "^Because.$"),
        (problem(429), UnreachableError, "^Because.$"),
        (problem(503), UnreachableError, "^Because.$"),
        (httpx.Response(400, headers=OURS, text="<html>"), RefusedError, "HTTP 400"),
        (httpx.Response(200, text="Sign in to the proxy"), UnreachableError, "other than the coordinator"),
        (httpx.Response(200, headers=OURS, json={}), InputError, "Upgrade rifl"),
    ],
)
def test_a_failed_reply(reply, error, words):
    with pytest.raises(error, match=words):
        sites(lambda _: reply)


def test_a_passing_fault_is_tried_again():
    replies = iter([problem(503), httpx.Response(200, headers=OURS, json=[])])
    assert sites(lambda _: next(replies)) == []


def test_an_endless_reply_is_cut_off(monkeypatch):
    monkeypatch.setattr(limits, "INBOX_BYTES", 2**20)
    with pytest.raises(UnreachableError, match="over 1 MB"):
        sites(lambda _: httpx.Response(200, headers=OURS, content=iter(lambda: b" " * 2**16, None)))


def test_the_advice_on_certificates_names_the_analysts_setting(monkeypatch, tmp_path):
    def untrusted(_):
        raise httpx.ConnectError("[SSL: CERTIFICATE_VERIFY_FAILED]")

    with pytest.raises(TrustError, match="RIFL_CA_BUNDLE"):
        sites(untrusted)
    monkeypatch.setenv("RIFL_CA_BUNDLE", str(tmp_path / "missing.pem"))
    with pytest.raises(InputError, match="RIFL_CA_BUNDLE must be a PEM file"):
        Client(PROFILE)
