"""Signed documents, and the envelope (DSSE) in which they travel and rest."""

import hashlib
import re
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import Field, StringConstraints
from pydantic_core import from_json

from rifl.errors import InputError
from rifl.schema import Message, PublicKey

_MEDIA_TYPE = re.compile(r"application/vnd\.rifl\.(?P<kind>[a-z-]+)\.v(?P<version>[1-9]\d{0,5})\+json")

MARK_LENGTH = 24
Mark = Annotated[str, StringConstraints(pattern=rf"^[0-9a-f]{{{MARK_LENGTH}}}$")]  # the start of a digest


class Document(Message):
    """A message that is signed. Its kind and format are signed with it, in the payload type.

    A field that holds its default is left out, so that a new field troubles nobody who does not use it.
    """

    KIND: ClassVar[str]

    format: int = 1

    @classmethod
    def newest_format(cls) -> int:
        return int(cls.model_fields["format"].default)

    @classmethod
    def payload_type(cls, format: int | None = None) -> str:
        return f"application/vnd.rifl.{cls.KIND}.v{format or cls.newest_format()}+json"

    @classmethod
    def upgraded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The fields of an older format, in the shape of the newest."""
        return fields

    @classmethod
    def read(cls, payload: bytes | str, format: int | None = None) -> Self:
        """In any format up to the newest. With no `format`, the payload is one that `to_bytes` wrote."""
        source, format, newest = f"The {cls.KIND}", format or format_of(payload), cls.newest_format()
        if format > newest:
            raise InputError(
                f"{source} has format {format} and this release reads {newest}: upgrade this installation."
            )
        if format == newest:
            return cls.parse(payload, source)
        try:
            fields = cls.upgraded(from_json(payload)) | {"format": newest}
        except (ValueError, TypeError, LookupError, AttributeError):
            raise InputError(f"{source} is not valid in format {format}.") from None
        return cls.parse(fields, source)

    def to_bytes(self) -> bytes:
        fields = self.model_dump_json(
            by_alias=True, exclude={"format"}, exclude_defaults=True, exclude_computed_fields=True
        )
        return f'{{"format":{self.format},{fields[1:]}'.encode()


def format_of(payload: bytes | str) -> int:
    """Of a document that some release wrote: each begins with it."""
    start = payload[:20]
    return int(re.findall(r"\d+", start if isinstance(start, str) else start.decode("latin-1"))[0])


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

    @property
    def mark(self) -> str:
        """Identifies it to whoever holds it. Unlike the digest, it cannot be found by guessing the text."""
        return hashlib.sha256(self.signatures[0].sig).hexdigest()[:MARK_LENGTH]

    @property
    def kind(self) -> str | None:
        found = _MEDIA_TYPE.fullmatch(self.payload_type)
        return found["kind"] if found else None

    def holds(self, kind: type[Document]) -> bool:
        return self.kind == kind.KIND

    def unverified(self, kind: type[D]) -> D:
        """Read without checking the signature: for own storage, or to learn which key to check."""
        found = _MEDIA_TYPE.fullmatch(self.payload_type)
        if found is None or found["kind"] != kind.KIND:
            raise InputError(f"Expected a signed {kind.KIND}, but this is another kind of document.")
        return kind.read(self.payload, int(found["version"]))
