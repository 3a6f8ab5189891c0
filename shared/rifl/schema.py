"""The base of every study, message and setting, and how a wrong one is explained."""

import ast
import inspect
import sys
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    StringConstraints,
    ValidationError,
    model_serializer,
)
from pydantic_core import CoreSchema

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
Bounded = Annotated[float, Field(ge=-1e50, le=1e50)]
Numbers = Annotated[tuple[Bounded, ...], Field(max_length=limits.HIGHDIM_TERMS + 1)]


def document_fields(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Describe each field by its docstring. Pydantic's own option reads the source at every start."""
    for base in (base for base in model.__mro__ if base.__module__.startswith("rifl")):
        for statement, after in pairwise(_classes(base.__module__).get(base.__name__, ())):
            match statement, after:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    if (field := model.model_fields.get(name)) is not None:
                        described = schema.get("properties", {}).get(field.alias or name, {})
                        described.setdefault("description", inspect.cleandoc(text))


@cache
def _classes(module: str) -> dict[str, list[ast.stmt]]:
    source = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node.body for node in source.body if isinstance(node, ast.ClassDef)}


def _stop_at_first_fault(schema: Any) -> None:
    """In each list and mapping. A million wrong items would otherwise make a million errors."""
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "tuple", "dict"):
            schema["fail_fast"] = True
        schema = [part for name, part in schema.items() if name not in ("default", "metadata")]
    for part in schema if isinstance(schema, list | tuple) else ():
        _stop_at_first_fault(part)


class Message(BaseModel):
    """Frozen, closed to unknown fields, and finite."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        json_schema_extra=document_fields,
        defer_build=True,
    )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        _stop_at_first_fault(schema := handler(source))
        return schema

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


class Tagged(Message):
    """One of a union. Its `kind` is written even where defaults are left out."""

    kind: str

    @model_serializer(mode="wrap")
    def _with_kind(self, write: SerializerFunctionWrapHandler, info: SerializationInfo):  # type: ignore[no-untyped-def]
        # A return type would replace the OpenAPI schema.
        return {"kind": self.kind, **write(self)} if info.exclude_defaults else write(self)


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
