"""The kinds of analysis that a study may name."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from rifl.study.description import Description
from rifl.study.feasibility import Feasibility
from rifl.study.options import Highdim, Maximin, Regression, Tate
from rifl.study.risk import Risk

AnyOptions = Annotated[
    Regression | Highdim | Tate | Maximin | Description | Risk | Feasibility,
    Field(discriminator="kind"),
    BeforeValidator(lambda value: {"kind": value} if isinstance(value, str) else value),
]
