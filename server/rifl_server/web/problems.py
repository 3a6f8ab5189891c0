"""Every error leaves as an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from rifl.console import rate_limit
from rifl.errors import RefusedError, RiflError, UnreachableError
from rifl.wire.api import Problem

MEDIA_TYPE = "application/problem+json"
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status, description in {
        "4XX": "Refused; `detail` gives the cause and the remedy. After 429, try again.",
        "5XX": "The coordinator or its database failed; try again.",
    }.items()
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "60"}, 503: {"retry-after": "1"}}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail).to_bytes()
    return Response(body, status, headers or _HEADERS.get(status), MEDIA_TYPE)


def install(app: FastAPI) -> None:
    for kind in (RiflError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _explain)


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case RefusedError(status=401) if request.app.state.failures.is_exceeded(
            rate_limit.address(request.scope)
        ):
            return await _explain(request, rate_limit.too_many_requests())
        case RefusedError():
            return problem(error.status, str(error))
        case UnreachableError():  # its message names the database, so only the log gets it
            request.state.cause = str(error)
            return problem(503, "The coordinator's database is not available. Try again.")
        case RequestValidationError():
            faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
            return problem(422, f"A parameter is not valid: {'; '.join(faults)}")
        case HTTPException(status_code=404 | 405):
            return problem(error.status_code, "The API has no such route. See /docs.", error.headers)
        case HTTPException():
            return problem(error.status_code, error.detail, error.headers)
        case ClientDisconnect():
            return problem(400, "The body ended early. Send it again.")
    return problem(422, str(error))
