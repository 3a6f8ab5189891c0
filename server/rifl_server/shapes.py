"""Limits on the shape of JSON, judged on its bytes: parsing it takes many times its size."""

import numpy as np

from rifl import limits
from rifl.errors import InputError

# A study of 10,000 covariates, or with a covariance of 1,000 terms, is within each.
_MOST = {"values": (b",", 1_100_000), "fields": (b":", 120_000), "lists and tables": (b"[{", 100_000)}
_MOST_TEXTS = 400_000

_IGNORED = bytes(set(range(256)) - set(b'"[]{},:'))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


def require_plain(json: bytes) -> bytes:
    if len(json) < _MOST["lists and tables"][1] and json.count(b"[") + json.count(b"{") <= limits.NESTING:
        return json
    marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _IGNORED)
    if marks.count(b'"') > 2 * _MOST_TEXTS:
        raise _too_many(_MOST_TEXTS, "texts")
    structure = b"".join(marks.split(b'"')[::2])
    # A byte overflows only after passing the limit, since the depth moves by one.
    depths = np.cumsum(_STEPS[np.frombuffer(structure[: 2**21], np.uint8)], dtype=np.int8)
    if depths.max(initial=0) > limits.NESTING:
        raise InputError(f"The body is nested over {limits.NESTING} levels deep. Check its form.")
    for name, (signs, most) in _MOST.items():
        if sum(map(structure.count, signs)) > most:
            raise _too_many(most, name)
    return json


def _too_many(most: int, name: str) -> InputError:
    return InputError(f"The body holds over {most:,} {name}. Send fewer terms, levels or analyses.")
