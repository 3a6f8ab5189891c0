"""What surrounds every request: common headers, the size limit, a log line and metrics."""

import logging
import time
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rifl.console import rate_limit
from rifl.wire.http import PROTOCOL, PROTOCOL_HEADER
from rifl_server.web import body_limits
from rifl_server.web.metrics import Metrics
from rifl_server.web.problems import problem

log = logging.getLogger(__name__)

_HEADERS = {
    PROTOCOL_HEADER.encode(): str(PROTOCOL).encode(),
    b"cache-control": b"no-store",
    b"x-content-type-options": b"nosniff",
}
_QUIET = ("/health", "/ready", "/metrics", "/v1/site/inbox")  # routine; logged only at debug level


class RequestMiddleware:
    def __init__(
        self, app: ASGIApp, metrics: Metrics, failures: rate_limit.RateLimiter, is_crowded: Callable[[], bool]
    ) -> None:
        self._app, self._metrics, self._failures, self._is_crowded = app, metrics, failures, is_crowded

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, own = message["status"], dict(message["headers"])
                message["headers"] = [*message["headers"], *(h for h in _HEADERS.items() if h[0] not in own)]
                if self._is_crowded():
                    message["headers"].append((b"connection", b"close"))
                if status == 401:
                    self._failures.count(rate_limit.address(scope))
            await send(message)

        try:
            await self._app(scope, body_limits.limit_size(scope, receive), send_with_headers)
        except Exception:
            log.exception("A request failed.")
            if not status:
                failure = problem(500, "The coordinator failed. Try again; the operator's log has the cause.")
                await failure(scope, receive, send_with_headers)
        return self._record(scope, status, time.perf_counter() - start)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        path = getattr(scope.get("route"), "path", None)  # the template: the path itself is a stranger's text
        route = f"{scope['method']} {path}" if path and status != 405 else "unknown"
        self._metrics.requests.labels(route, status).inc()
        self._metrics.seconds.labels(route).observe(seconds)
        level = logging.DEBUG if path in _QUIET and status < 400 else logging.INFO
        if log.isEnabledFor(level):
            state = scope.get("state", {})
            fields = {"status": status, "ms": round(seconds * 1000, 1), "address": rate_limit.address(scope)}
            fields |= {name: state[name] for name in ("caller", "cause") if name in state}
            log.log(level, route, extra={"fields": fields})
