"""Signed requests (RFC 9421 over an RFC 9530 digest), and the protocol's version. No I/O."""

import secrets
from collections.abc import Collection, MutableMapping
from dataclasses import dataclass
from datetime import timedelta

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from http_message_signatures import (
    HTTPMessageSignaturesException,
    HTTPMessageSigner,
    HTTPMessageVerifier,
    HTTPSignatureKeyResolver,
    MappingKeyResolver,
    algorithms,
)
from pydantic import TypeAdapter

from rifl import limits
from rifl.errors import TrustError
from rifl.study.features import FEATURES
from rifl.wire import feature_list
from rifl.wire.keys import Key, load_public

PROTOCOL = 1
PROTOCOL_HEADER = "rifl-protocol"  # on every request of a site and every reply
FEATURES_HEADER = "rifl-features"  # what the agent can do; left out if it is nothing
COVERED = ("@method", "@target-uri", "content-digest", PROTOCOL_HEADER)
LABEL = "rifl"


@dataclass
class RawRequest:
    method: str
    url: str  # as the site wrote it: behind a proxy, rebuilt from the public address
    headers: MutableMapping[str, str]


@dataclass(frozen=True)
class RequestSignature:
    """What a request says of itself. The caller must know the key and refuse a nonce it has seen."""

    key: str
    nonce: str
    created: int
    features: tuple[str, ...] = ()


class _NamedKey(HTTPSignatureKeyResolver):
    def resolve_public_key(self, key_id: str) -> Ed25519PublicKey:
        return load_public(key_id)


class _Verifier(HTTPMessageVerifier):
    max_clock_skew = timedelta(seconds=limits.CLOCK_SKEW_SECONDS)


_VERIFIER = _Verifier(signature_algorithm=algorithms.ED25519, key_resolver=_NamedKey())
# Compared here, since the library's `require_components` parses every name again for each request.
_REQUIRED = {f'"{component}"' for component in COVERED}
_FEATURE_LIST: TypeAdapter[tuple[str, ...]] = TypeAdapter(feature_list.FeatureList)


def sign_request(request: RawRequest, body: bytes, key: Key, features: Collection[str] = FEATURES) -> None:
    request.headers[PROTOCOL_HEADER] = str(PROTOCOL)
    covered = [*COVERED]
    if features:
        request.headers[FEATURES_HEADER] = feature_list.join(features)
        covered.append(FEATURES_HEADER)
    resolver = MappingKeyResolver(public_keys={}, private_keys={key.public: key.private})
    HTTPMessageSigner(signature_algorithm=algorithms.ED25519, key_resolver=resolver).sign(
        request,
        key_id=key.public,
        nonce=secrets.token_hex(16),
        label=LABEL,
        covered_component_ids=covered,
        body=body,
    )


def verify_request(request: RawRequest, body: bytes) -> RequestSignature:
    """Check that the key which the request names signed it, body included, within the allowed skew."""
    try:
        (verified,) = _VERIFIER.verify(request, max_age=timedelta(0), body=body)
        given = verified.parameters
        listed = verified.covered_components.get(f'"{FEATURES_HEADER}"', "")  # only a signed list counts
        features = _FEATURE_LIST.validate_python(feature_list.split(listed))
        signature = RequestSignature(
            str(given["keyid"]), str(given["nonce"]), int(given["created"]), features
        )
    except (HTTPMessageSignaturesException, ValueError, KeyError) as error:
        raise TrustError("The request's signature is missing, stale or wrong.") from error
    if (
        verified.label != LABEL
        or len(signature.nonce) != 32
        or _REQUIRED - verified.covered_components.keys()
    ):
        raise TrustError("The request's signature lacks its label, its nonce or a part that it must cover.")
    return signature


def version_gap(agent: str, coordinator: str) -> str:
    behind = "agent" if agent.zfill(9) < coordinator.zfill(9) else "coordinator"
    return f"The agent speaks protocol {agent} and the coordinator {coordinator}: upgrade the {behind}."
