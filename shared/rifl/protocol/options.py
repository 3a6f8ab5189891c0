"""The kinds of analysis, and what a study may set for each."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rifl.protocol.documents import Message, Name

AnalysisKind = Literal["regression", "highdim", "tate", "maximin"]


class Regression(Message):
    kind: Literal["regression"] = "regression"


class Highdim(Message):
    kind: Literal["highdim"] = "highdim"


class Tate(Message):
    kind: Literal["tate"] = "tate"
    target_site: Name
    treatment: Name
    """The model's two-level covariate that is the treatment. The target site need not have it."""


class Maximin(Message):
    kind: Literal["maximin"] = "maximin"
    target_site: Name | None = None


Options = Annotated[
    Regression | Highdim | Tate | Maximin,
    Field(discriminator="kind"),
    BeforeValidator(lambda value: {"kind": value} if isinstance(value, str) else value),
]
