"""The base of every message, and the envelope (DSSE) in which signed ones travel and rest."""

import hashlib
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from rifl import limits
from rifl.errors import InputError

# No control characters, so that a name is safe in a terminal, a log and a header.
Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True,
        min_length=1,
        max_length=limits.NAME_LENGTH,
        pattern=r"^[^\x00-\x1f\x7f-\x9f]*$",
    ),
]
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
StudyId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]
PublicKey = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]  # Ed25519, in hex
RoundNumber = Annotated[int, Field(ge=1, le=limits.ROUNDS)]

_MEDIA_TYPE = re.compile(r"application/vnd\.rifl\.(?P<kind>[a-z-]+)\.v(?P<version>\d{1,6})\+json")


class Message(BaseModel):
    """Frozen, closed to unknown fields, and finite."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, content: bytes | str | Mapping[str, Any], source: str) -> Self:
        """Read JSON text or a mapping. The error points at each wrong field of `source`."""
        try:
            if isinstance(content, Mapping):
                return cls.model_validate(content)
            return cls.model_validate_json(content)
        except ValidationError as error:
            raise InputError(f"{source} is not valid: {describe(error)}") from None

    def to_bytes(self) -> bytes:
        return self.model_dump_json(by_alias=True).encode()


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


def describe(error: ValidationError) -> str:
    """Name the first few wrong fields, as `model.covariates[2].levels: ...`."""
    faults = []
    for fault in error.errors(include_input=False, include_url=False)[:5]:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            cause = "unknown field; check its spelling and its table"
        elif fault["type"] == "model_type" and path:
            cause = "must be a table of fields, as in `{ field = value }`; `rifl study template` shows them"
        elif path == ".format":
            cause = f"this release reads {fault.get('ctx', {}).get('expected')} only; upgrade it"
        faults.append(f"{path.removeprefix('.')}: {cause}" if path else cause)
    return "; ".join(faults)


def _mismatch(payload_type: str, kind: type[Document]) -> str:
    found = _MEDIA_TYPE.fullmatch(payload_type)
    if found is None or found["kind"] != kind.KIND:
        return f"Expected a signed {kind.KIND}, but this is another kind of document."
    ours = kind.model_fields["format"].default
    behind = "this installation" if int(found["version"]) > ours else "the sender"
    return f"The {kind.KIND} has format {found['version']} and this release reads {ours}: upgrade {behind}."
