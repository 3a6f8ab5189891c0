"""Robust inference for federated learning: an interval for the effect that most sites share."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rifl.errors import InputError, RiflError

if TYPE_CHECKING:
    from rifl.client import Client
    from rifl.report.result import Result
    from rifl.study.study import Study
    from rifl.summaries import combine

__all__ = ["Client", "InputError", "Result", "RiflError", "Study", "combine"]

_HOMES = {"Client": "client", "Result": "report.result", "Study": "study.study", "combine": "summaries"}


def __getattr__(name: str) -> Any:
    # On first use, so that commands start without NumPy and Numba.
    if name not in _HOMES:
        raise AttributeError(f"module 'rifl' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"rifl.{_HOMES[name]}"), name)
    return value
