"""The kinds of covariate. A new kind is a module here, and a name in `_Kinds`."""

from typing import Annotated, Any, get_args

from pydantic import BeforeValidator

from rifl.study.covariates.bands import Bands
from rifl.study.covariates.category import Category
from rifl.study.covariates.covariate import Covariate
from rifl.study.covariates.number import Number
from rifl.study.covariates.spline import Spline

_Kinds = Spline | Bands | Category | Number  # a table is read as the first that it may mean
COVARIATE_KINDS: tuple[type[Covariate], ...] = get_args(_Kinds)


def _choose(given: Any) -> Any:
    if isinstance(given, Covariate):
        return given
    kind = next(kind for kind in COVARIATE_KINDS if kind.is_meant(given if isinstance(given, dict) else {}))
    because = f"this covariate is read as {kind.KIND!r}, to which it does not apply"
    return kind.among(COVARIATE_KINDS, given, because)


AnyCovariate = Annotated[_Kinds, BeforeValidator(_choose)]


def _divides(given: Any) -> Any:
    if not (covariate := _choose(given)).categories:
        raise ValueError("give `levels` or `cuts`, which divide the patients into groups")
    return covariate


AnyGrouping = Annotated[Bands | Category, BeforeValidator(_divides)]
