"""Signed requests (RFC 9421 over an RFC 9530 digest), and the protocol's version. No I/O."""

import secrets
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from datetime import timedelta

import http_sf
from http_message_signatures import (
    HTTPMessageSignaturesException,
    HTTPMessageSigner,
    HTTPMessageVerifier,
    MappingKeyResolver,
    algorithms,
)

from rifl import limits
from rifl.errors import TrustError
from rifl.protocol.keys import Key, load_public

PROTOCOL = 1
PROTOCOL_HEADER = "rifl-protocol"  # on every request of a site and every reply
COVERED = ("@method", "@target-uri", "content-digest", PROTOCOL_HEADER)
LABEL = "rifl"


@dataclass
class Request:
    method: str
    url: str  # as the site wrote it: behind a proxy, rebuilt from the public address
    headers: MutableMapping[str, str]


@dataclass(frozen=True)
class Claim:
    """What a request says of itself. The caller must know the key and refuse a nonce it has seen."""

    key: str
    nonce: str
    created: int


class _Verifier(HTTPMessageVerifier):
    max_clock_skew = timedelta(seconds=limits.CLOCK_SKEW_SECONDS)


def sign_request(request: Request, body: bytes, key: Key) -> None:
    request.headers[PROTOCOL_HEADER] = str(PROTOCOL)
    resolver = MappingKeyResolver(public_keys={}, private_keys={key.public: key.private})
    HTTPMessageSigner(signature_algorithm=algorithms.ED25519, key_resolver=resolver).sign(
        request,
        key_id=key.public,
        nonce=secrets.token_hex(16),
        label=LABEL,
        covered_component_ids=COVERED,
        body=body,
    )


def verify_request(request: Request, body: bytes) -> Claim:
    """Check that the key which the request names signed it, body included, within the allowed skew."""
    try:
        claim = _claim(request.headers)
        resolver = MappingKeyResolver(public_keys={claim.key: load_public(claim.key)}, private_keys={})
        _Verifier(signature_algorithm=algorithms.ED25519, key_resolver=resolver).verify(
            request, max_age=timedelta(0), require_components=COVERED, body=body
        )
    except (HTTPMessageSignaturesException, ValueError, KeyError) as error:
        raise TrustError("The request's signature is missing, stale or wrong.") from error
    return claim


def version_gap(agent: str, coordinator: str) -> str:
    behind = "agent" if agent.zfill(9) < coordinator.zfill(9) else "coordinator"
    return f"The agent speaks protocol {agent} and the coordinator {coordinator}: upgrade the {behind}."


def _claim(headers: Mapping[str, str]) -> Claim:
    match http_sf.parse(headers["signature-input"].encode(), tltype="dictionary"):
        case {"rifl": (_, {"keyid": str(key), "nonce": str(nonce), "created": int(created)})} if (
            len(nonce) == 32
        ):
            return Claim(key, nonce, created)
    raise ValueError("incomplete signature parameters")
