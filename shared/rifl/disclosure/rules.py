"""Each field that can leave declares how it is protected. The gate sends no message that has not."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, TypeAlias, TypeVar

from pydantic import BaseModel

from rifl.errors import TrustError

T = TypeVar("T")


@dataclass(frozen=True)
class Rule:
    exact: str = ""
    """For numbers that leave without noise: what they are, as the approval screen words it."""


Noisy: TypeAlias = Annotated[T, Rule()]
"""Numbers with noise as large as one patient's influence, unless the site's policy is to be exact."""

Coded: TypeAlias = Annotated[T, Rule()]
"""Words from the study or from a fixed list, chosen by blurred thresholds."""


@cache
def rules_of(kind: type[BaseModel]) -> tuple[Rule, ...]:
    rules = []
    for name, field in kind.model_fields.items():
        rule = next((mark for mark in field.metadata if isinstance(mark, Rule)), None)
        if rule is None and name != "kind":
            raise TrustError(f"{kind.__name__}.{name} declares no rule of disclosure, so it cannot leave.")
        rules.append(rule or Rule())
    return tuple(rules)


def exact_parts(kinds: Iterable[type[BaseModel]]) -> list[str]:
    return list(dict.fromkeys(rule.exact for kind in kinds for rule in rules_of(kind) if rule.exact))
