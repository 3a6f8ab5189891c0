"""The routes of hospitals' agents. Every request is signed."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from rifl import limits
from rifl.console import rate_limit
from rifl.errors import InputError, RefusedError, RiflError, TrustError
from rifl.schema import Digest, Message
from rifl.wire import http
from rifl.wire.api import SiteName
from rifl.wire.documents import Document, Envelope
from rifl.wire.messages import DELIVERIES_PATH, INBOX_PATH, UPLOAD_PATHS, Delivery, Inbox
from rifl.wire.outbound import Acknowledgement, Answer, Enrolment, KeyChange, Notice, Records
from rifl_server import shapes
from rifl_server.service import inbox as inboxes
from rifl_server.service.access import not_recognised
from rifl_server.service.inbox import Poll
from rifl_server.service.uploads import SignedRequest
from rifl_server.web import body_limits
from rifl_server.web.routing import AuthenticatedRoute, Db, json_response, request_body

SIGNED: dict[str, Any] = {"security": [{"signature": []}]}


class _SignedRoute(AuthenticatedRoute):
    async def authenticate(self, request: Request) -> None:
        """Check the protocol, the signature and the rate."""
        state, scope = request.app.state, request.scope
        spoken = request.headers.get(http.PROTOCOL_HEADER)
        if spoken is None or "signature" not in request.headers:
            raise not_recognised()
        if spoken != str(http.PROTOCOL):
            raise RefusedError(http.version_gap(spoken[:9], str(http.PROTOCOL)), 400)
        target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        signed = http.RawRequest(
            request.method, state.url + target.decode("latin-1"), dict(request.headers.items())
        )
        try:
            request.state.signature = signature = http.verify_request(
                signed, await body_limits.shallow_body(request)
            )
        except TrustError:
            request.state.cause = f"The signature is stale or wrong, or not for {state.url}."
            raise not_recognised() from None
        state.requests.check(signature.key)


router = APIRouter(route_class=_SignedRoute, tags=["Agents"])


def _upload(kind: type[Document], gives: type[Message], summary: str) -> None:
    async def upload(request: Request) -> Response:
        if kind is Enrolment:
            request.app.state.failures.check(rate_limit.address(request.scope))
        try:
            document = Envelope.parse(await request.body(), "The envelope")
            shapes.require_plain(document.payload)
            if kind is Enrolment or not document.holds(kind):
                document.unverified(kind)
        except InputError:
            await _receive(request)  # a stranger gets the uniform refusal, whatever it sent
            raise
        reply = await _receive(request, document)
        return json_response(reply) if reply else Response(status_code=202)

    router.post(
        UPLOAD_PATHS[kind.KIND],
        name=f"upload_{kind.KIND}",
        summary=summary,
        description=f"The payload is one {kind.__name__}: {kind.payload_type()}. Retries are safe.",
        response_model=gives,
        responses={202: {"description": "Kept, while the study recovers."}} if kind is Answer else {},
        openapi_extra=SIGNED | request_body(Envelope),
    )(upload)


_upload(Answer, Envelope, "Answer a round, and get a signed receipt")
_upload(Acknowledgement, SiteName, "Acknowledge a copy of a result")
_upload(Enrolment, SiteName, "Enrol a key with an invitation")
_upload(KeyChange, SiteName, "Rotate the site's key")
_upload(Notice, SiteName, "Say why a round is not answered yet")
_upload(Records, SiteName, "Return what the coordinator signed about a study")


@router.get(
    INBOX_PATH,
    summary="Wait for tasks and results",
    response_model=Inbox,
    responses={204: {"description": "Nothing changed during the wait."}},
    openapi_extra=SIGNED,
)
async def inbox(
    request: Request,
    after: Annotated[str, Query(max_length=64, description="The cursor of the last inbox.")] = "",
    wait: Annotated[float, Query(ge=0, description=f"Seconds, cut to {limits.LONG_POLL_SECONDS}.")] = 0,
) -> Response:
    state, key = request.app.state, request.state.signature.key
    longest = 0 if state.is_crowded() else limits.LONG_POLL_SECONDS
    deadline = asyncio.get_running_loop().time() + min(wait, longest)
    with state.long_polls.subscribe(key) as changed:
        await _receive(request)
        found = await state.inboxes.submit(Poll(key, after))
        # A wake may come late, for a change that the site has already seen.
        while found is None and await state.long_polls.wait(changed, deadline):
            found = await state.inboxes.submit(Poll(key, after))
    return json_response(found) if found else Response(status_code=204)


@router.get(
    DELIVERIES_PATH + "/{study}",
    summary="Fetch a result that is too large for the inbox",
    response_model=Delivery,
    openapi_extra=SIGNED,
)
async def delivery(request: Request, db: Db, study: Digest) -> Response:
    sender = await _receive(request)
    assert isinstance(sender, SiteName)
    parts = await run_in_threadpool(inboxes.delivery, db, sender.site, study)
    return StreamingResponse(parts, media_type="application/json")


async def _receive(request: Request, document: Envelope | None = None) -> Message | None:
    state, signature = request.app.state, request.state.signature
    outcome: Message | RiflError | None = await state.uploads.submit(SignedRequest(signature, document))
    request.state.caller = signature.key
    if getattr(outcome, "status", None) == 401:  # not counted against the key: anyone can replay a request
        request.state.cause = "The key, invitation or nonce is unknown, revoked or used."
    else:
        state.requests.count(signature.key)
    if isinstance(outcome, RiflError):
        raise outcome
    return outcome
