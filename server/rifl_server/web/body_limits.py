"""Limits on a body's size and nesting. Each refuses before any other work."""

import numpy as np
from fastapi import HTTPException, Request
from starlette.types import Message, Receive, Scope

from rifl import limits
from rifl.errors import RefusedError

SMALL_BODY_BYTES = 2**20
LARGE_BODIES = ("/v1/site/answers", "/v1/site/records", "/v1/studies", "/console/studies")

_IGNORED = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b'"[]{}', b"\x00\x01\xff\x01\xff")


def limit_size(scope: Scope, receive: Receive) -> Receive:
    """Reading a body fails as soon as it is declared, or found, to be too large."""
    limit = limits.BODY_BYTES if scope["path"].startswith(LARGE_BODIES) else SMALL_BODY_BYTES
    size = 0

    async def receive_some() -> Message:
        nonlocal size
        declared = dict(scope["headers"]).get(b"content-length", b"0")
        if int(declared) <= limit:
            message = await receive()
            size += len(message.get("body", b""))
            if size <= limit:
                return message
        detail = f"The body is over {limit >> 20} MB. Send fewer terms."
        raise HTTPException(413, detail, headers={"connection": "close"})

    return receive_some


async def shallow_body(request: Request) -> bytes:
    body = await request.body()
    if body.count(b"[") + body.count(b"{") > limits.NESTING and _depth(body) > limits.NESTING:
        raise RefusedError(f"The body is nested over {limits.NESTING} levels deep. Check its form.", 422)
    return body


def _depth(json: bytes) -> int:
    marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _IGNORED)
    steps = np.frombuffer(marks, dtype=np.int8)
    outside_strings = ~np.logical_xor.accumulate(steps == 0)
    # A byte overflows only after passing the limit, since the depth moves by one.
    return int(np.cumsum(steps * outside_strings, dtype=np.int8).max())
