"""Limits on a body's size and shape. Each refuses before any other work."""

from fastapi import HTTPException, Request
from starlette.types import Message, Receive, Scope

from rifl import limits
from rifl_server import shapes

SMALL_BODY_BYTES = 2**20
LARGE_BODIES = ("/v1/site/answers", "/v1/site/records", "/v1/studies")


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
    return shapes.require_plain(await request.body())
