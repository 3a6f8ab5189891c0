from datetime import UTC, datetime, timedelta

import httpx
import pytest
from http_message_signatures import HTTPMessageSigner, MappingKeyResolver, algorithms

from rifl.errors import TrustError
from rifl.study.features import FEATURES
from rifl.wire import http
from rifl.wire.keys import Key

KEY = Key()
URL = "https://coordinator.example/v1/site/answers"


def signed():
    request = http.RawRequest("POST", URL, httpx.Headers())
    http.sign_request(request, b"body", KEY)
    return request


def signed_by_hand(**options):
    request = http.RawRequest("POST", URL, httpx.Headers({http.PROTOCOL_HEADER: "1"}))
    resolver = MappingKeyResolver(public_keys={}, private_keys={KEY.public: KEY.private})
    usual = {"nonce": "0" * 32, "covered_component_ids": http.COVERED, "body": b"body"}
    signer = HTTPMessageSigner(signature_algorithm=algorithms.ED25519, key_resolver=resolver)
    signer.sign(request, key_id=KEY.public, label=http.LABEL, **usual | options)
    return request


def test_each_request_names_its_key_and_a_new_nonce():
    first, second = (http.verify_request(signed(), b"body") for _ in range(2))
    assert first.key == second.key == KEY.public
    assert first.nonce != second.nonce


@pytest.mark.parametrize(
    ("method", "url", "body"), [("PUT", URL, b"body"), ("POST", URL + "?x", b"body"), ("POST", URL, b"Body")]
)
def test_method_address_and_body_are_covered(method, url, body):
    with pytest.raises(TrustError):
        http.verify_request(http.RawRequest(method, url, signed().headers), body)


@pytest.mark.parametrize("options", [{"nonce": None}, {"covered_component_ids": ["@method"]}])
def test_a_signature_that_covers_too_little_is_refused(options):
    with pytest.raises(TrustError):
        http.verify_request(signed_by_hand(**options), b"body")


@pytest.mark.parametrize("sign", [1, -1])
def test_minutes_of_clock_skew_are_tolerated_and_no_more(sign):
    now = datetime.now(UTC)
    assert http.verify_request(signed_by_hand(created=now + sign * timedelta(minutes=4)), b"body")
    with pytest.raises(TrustError):
        http.verify_request(signed_by_hand(created=now + sign * timedelta(minutes=6)), b"body")


@pytest.mark.parametrize("value", ["", "rifl", "((", 'rifl=();keyid="zz";created=1;nonce="' + "0" * 32 + '"'])
def test_a_malformed_header_is_refused(value):
    request = signed()
    request.headers["signature-input"] = value
    with pytest.raises(TrustError):
        http.verify_request(request, b"body")


def test_a_version_gap_says_which_end_to_upgrade():
    assert http.version_gap("9", "10").endswith("upgrade the agent.")
    assert http.version_gap("2", "1").endswith("upgrade the coordinator.")


def test_features_are_signed():
    request = signed()
    assert set(http.verify_request(request, b"body").features) == FEATURES
    request.headers[http.FEATURES_HEADER] += ",more"
    with pytest.raises(TrustError):
        http.verify_request(request, b"body")


def test_a_request_that_signs_no_features_has_none():
    request = signed_by_hand()
    assert http.verify_request(request, b"body").features == ()
    request.headers[http.FEATURES_HEADER] = "added-on-the-way"
    assert http.verify_request(request, b"body").features == ()


@pytest.mark.parametrize("features", [["x" * 65], ["a b"], [f"f{number}" for number in range(101)]])
def test_features_are_bounded(features):
    request = http.RawRequest("POST", URL, httpx.Headers())
    http.sign_request(request, b"body", KEY, features)
    with pytest.raises(TrustError):
        http.verify_request(request, b"body")
