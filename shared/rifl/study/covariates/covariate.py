"""What every kind of covariate provides: its terms, its columns of the design matrix, and its words."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from rifl.arrays import Column
from rifl.schema import Name
from rifl.study.variables import Columns, Variable

Type = Literal["numeric", "categorical"]


class Covariate(Variable):
    KIND: ClassVar[str]
    LOCAL_TERMS: ClassVar[bool] = False
    """Whether each term of this number is zero outside a part of its range."""

    type: Type = "numeric"
    name: Name | None = None
    """What its terms are called; by default the column, or `log(column)` under a transform."""

    @staticmethod
    @abstractmethod
    def is_meant(given: Mapping[str, Any]) -> bool:
        """Whether a table of a study file describes this kind."""

    @property
    def label(self) -> str:
        return self.name or self.column

    @property
    def categories(self) -> tuple[str, ...]:
        """The groups into which it divides patients, the reference first; empty if it does not."""
        return ()

    @property
    @abstractmethod
    def term_names(self) -> tuple[str, ...]: ...

    @property
    def curve(self) -> dict[str, dict[str, float]]:
        """Where its terms mean nothing alone: the targets that stand for them, and their weights."""
        return {}

    @property
    def coding(self) -> str:
        """How the study defines it, for a methods paragraph; empty if its name says all."""
        return ""

    @abstractmethod
    def contrast(self, unit: str | None, levels: Mapping[str, str]) -> str:
        """What one of its coefficients compares, given the study's words for its unit and categories."""

    @abstractmethod
    def read(self, columns: Columns) -> Column:
        """Its values as Table 1 describes them: numbers, or indices of `categories`."""

    @abstractmethod
    def basis(self, values: Column, term: int) -> Column:
        """The column of the design matrix for one of its terms."""


class Grouping(Covariate):
    """Each category but the reference has an indicator."""

    @property
    def term_names(self) -> tuple[str, ...]:
        return tuple(f"{self.label}={category}" for category in self.categories[1:])

    @abstractmethod
    def fixes(self, other: Covariate) -> bool:
        """Whether the other has one value within each of these categories."""

    def contrast(self, unit: str | None, levels: Mapping[str, str]) -> str:
        reference = self.categories[0]
        return f"against {levels.get(reference, reference)}"

    def basis(self, values: Column, term: int) -> Column:
        indicator: Column = values == term + 1
        return indicator


class Factor(NamedTuple):
    covariate: Covariate
    term: int  # among the covariate's own

    @property
    def level(self) -> int | None:
        """Its index among the covariate's categories, if it has any."""
        return self.term + 1 if isinstance(self.covariate, Grouping) else None


@dataclass(frozen=True)
class Term:
    """One column of the design matrix: the product of its factors."""

    name: str
    factors: tuple[Factor, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(factor.covariate.label for factor in self.factors)
