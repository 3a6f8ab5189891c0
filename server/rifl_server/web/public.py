"""The routes that need no credentials: health, and the API's own description."""

import time
from functools import cache
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse
from jinja2 import Environment, Template
from pydantic.json_schema import models_json_schema

from rifl.study.assumptions import Reanalysis
from rifl.study.study import Study
from rifl.wire import api, http, messages, outbound
from rifl.wire.documents import Envelope
from rifl_server.store.tables import coordinator

router = APIRouter(tags=["Health"])

# Bodies, payloads and errors: FastAPI does not parse them, so it cannot find them.
_EXTRA_SCHEMAS = (
    Study,
    Reanalysis,
    api.Extension,
    api.Repetition,
    api.InvitationRequest,
    api.TokenRequest,
    api.Problem,
    Envelope,
    outbound.Enrolment,
    outbound.Answer,
    outbound.Acknowledgement,
    outbound.KeyChange,
    outbound.Notice,
    outbound.Records,
    messages.Closure,
    messages.Authority,
    messages.Task,
    messages.Receipt,
)
_SIGNATURE = {
    "type": "apiKey",
    "in": "header",
    "name": "Signature",
    "description": f"RFC 9421 with Ed25519, labelled `{http.LABEL}`, over {', '.join(http.COVERED)}. It has "
    "the parameters `created`, `nonce` (32 characters) and `keyid` (the public key in hex). "
    f"It also covers `{http.FEATURES_HEADER}`, if that is sent.",
}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"


class Health(api.ApiReply):
    status: Literal["ok"]


@router.get("/health")
async def health() -> Health:
    """The process answers."""
    return Health(status="ok")


@router.get("/ready")
def ready(request: Request) -> Health:
    """Its database can be written too."""
    state, db = request.app.state, request.app.state.database
    # Anyone may ask, so it writes once a second at most, unless the database has failed since.
    if state.last_ready != (moment := (int(time.monotonic()), db.faults)):
        with db.write() as tx:
            tx.execute(coordinator.update().values(checked_at=time.time()))
        state.last_ready = moment
    return Health(status="ok")


@router.get("/openapi.json", include_in_schema=False)
def openapi(request: Request) -> dict[str, Any]:
    return describe_api(request.app)


@router.get("/docs", include_in_schema=False)
def docs(request: Request) -> Response:
    """Unlike FastAPI's own page, it loads nothing from elsewhere."""
    page = _template().render(describe_api(request.app))
    return HTMLResponse(page, headers={"content-security-policy": _POLICY})


def describe_api(app: FastAPI) -> dict[str, Any]:
    if app.openapi_schema is None:
        schema = get_openapi(
            title=app.title, version=app.version, routes=app.routes, separate_input_output_schemas=False
        )
        _, implied = models_json_schema(
            [(model, "validation") for model in _EXTRA_SCHEMAS], ref_template="#/components/schemas/{model}"
        )
        components = schema["components"]
        components["schemas"] = dict(sorted((implied["$defs"] | components["schemas"]).items()))
        components["securitySchemes"]["signature"] = _SIGNATURE
        app.openapi_schema = schema
    return app.openapi_schema


@cache
def _template() -> Template:
    return Environment(autoescape=True).from_string(Path(__file__).with_name("docs.html").read_text("utf-8"))
