"""Lengths of time, as in `48h`."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, StringConstraints

_DURATION = r"^[1-9][0-9]{0,3}[smhd]$"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _require_duration(value: Any) -> Any:
    if not (isinstance(value, str) and re.match(_DURATION, value)):
        raise ValueError('write a whole number and a unit, as in "90s", "30m", "48h" or "7d"')
    return value


Duration = Annotated[str, StringConstraints(pattern=_DURATION), BeforeValidator(_require_duration)]


def duration(text: str) -> timedelta:
    return timedelta(seconds=int(text[:-1]) * _SECONDS[text[-1]])
