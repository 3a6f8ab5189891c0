"""Signed documents, and the envelope (DSSE) in which they travel and rest."""

import hashlib
import re
from typing import ClassVar, Literal, TypeVar

from pydantic import Field

from rifl.errors import InputError
from rifl.schema import Message, PublicKey

_MEDIA_TYPE = re.compile(r"application/vnd\.rifl\.(?P<kind>[a-z-]+)\.v(?P<version>\d{1,6})\+json")


class Document(Message):
    """A message that is signed. Its kind and format are signed with it, in the payload type."""

    KIND: ClassVar[str]

    format: Literal[1] = 1

    @classmethod
    def payload_type(cls) -> str:
        return f"application/vnd.rifl.{cls.KIND}.v{cls.model_fields['format'].default}+json"


D = TypeVar("D", bound=Document)


class Signature(Message):
    keyid: PublicKey
    sig: bytes = Field(max_length=64, json_schema_extra={"maxLength": 88})  # in base64


class Envelope(Message):
    """A signed document. `keys.verify` opens it."""

    payload_type: str = Field(alias="payloadType", max_length=100)
    payload: bytes
    signatures: tuple[Signature, ...] = Field(min_length=1, max_length=2)

    @property
    def digest(self) -> str:
        """Identifies the document, whoever signed it."""
        return hashlib.sha256(self.payload).hexdigest()

    def holds(self, kind: type[Document]) -> bool:
        return self.payload_type == kind.payload_type()

    def unverified(self, kind: type[D]) -> D:
        """Read without checking the signature: for own storage, or to learn which key to check."""
        if not self.holds(kind):
            raise InputError(_mismatch(self.payload_type, kind))
        return kind.parse(self.payload, f"The {kind.KIND}")


def _mismatch(payload_type: str, kind: type[Document]) -> str:
    found = _MEDIA_TYPE.fullmatch(payload_type)
    if found is None or found["kind"] != kind.KIND:
        return f"Expected a signed {kind.KIND}, but this is another kind of document."
    ours = kind.model_fields["format"].default
    behind = "this installation" if int(found["version"]) > ours else "the sender"
    return f"The {kind.KIND} has format {found['version']} and this release reads {ours}: upgrade {behind}."
