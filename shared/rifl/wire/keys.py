"""Every decision to trust a document: bytes in, verified objects out. No I/O."""

from collections.abc import Sequence
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from rifl.errors import InputError, TrustError
from rifl.schema import PublicKey
from rifl.wire.documents import D, Document, Envelope, Signature


class CoordinatorKey(Document):
    """A link in the coordinator's chain of keys. Its own key signs it, and so does the previous one."""

    KIND = "coordinator-key"

    public_key: PublicKey
    previous: PublicKey | None


class Key:
    """A private Ed25519 key. Its public half, in hex, is also its id."""

    def __init__(self, private: Ed25519PrivateKey | None = None) -> None:
        self.private = private or Ed25519PrivateKey.generate()
        self.public = self.private.public_key().public_bytes_raw().hex()

    @classmethod
    def from_pem(cls, pem: bytes) -> Self:
        try:
            private = serialization.load_pem_private_key(pem, password=None)
        except (ValueError, TypeError):
            private = None
        if not isinstance(private, Ed25519PrivateKey):
            raise InputError(
                "The key is not an unencrypted Ed25519 key in PEM form. Restore it from a back-up."
            )
        return cls(private)

    def to_pem(self) -> bytes:
        return self.private.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


def load_public(key: str) -> Ed25519PublicKey:
    return Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))


def sign(document: Document, *keys: Key) -> Envelope:
    return seal(document.payload_type(), document.to_bytes(), *keys)


def seal(payload_type: str, payload: bytes, *keys: Key) -> Envelope:
    """Sign a payload as it stands, so that its digest does not change."""
    signed = _signed_bytes(payload_type, payload)
    signatures = tuple(Signature(keyid=key.public, sig=key.private.sign(signed)) for key in keys)
    return Envelope(payloadType=payload_type, payload=payload, signatures=signatures)


def verify(envelope: Envelope, kind: type[D], *trusted: str) -> D:
    """Open a document that one of the trusted keys signed."""
    signed = _signed_bytes(envelope.payload_type, envelope.payload)
    for signature in envelope.signatures:
        if signature.keyid in trusted:
            try:
                load_public(signature.keyid).verify(signature.sig, signed)
            except InvalidSignature:
                break
            return envelope.unverified(kind)
    raise TrustError(f"The {kind.KIND} was altered, or not signed by the expected key. Get it again.")


def follow(chain: Sequence[Envelope], pinned: str | None = None) -> list[str]:
    """The coordinator's keys, oldest first. `pinned` must be among them."""
    keys: list[str] = []
    for envelope in chain:
        link = envelope.unverified(CoordinatorKey)
        if link.previous != (keys[-1] if keys else None):
            raise TrustError("The coordinator's chain of keys is broken. Get it again.")
        for signer in [*keys[-1:], link.public_key]:
            verify(envelope, CoordinatorKey, signer)
        keys.append(link.public_key)
    if not keys or (pinned is not None and pinned not in keys):
        raise TrustError("This is not the coordinator whose key was pinned. Check its address and its key.")
    return keys


def next_link(key: Key, previous: Key | None = None) -> Envelope:
    if previous is None:
        return sign(CoordinatorKey(public_key=key.public, previous=None), key)
    return sign(CoordinatorKey(public_key=key.public, previous=previous.public), key, previous)


def _signed_bytes(payload_type: str, payload: bytes) -> bytes:
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)
