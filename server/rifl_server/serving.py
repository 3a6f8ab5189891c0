"""Running one replica until it is told to stop."""

import asyncio
import logging
import math
import signal
import socket
import sys
from contextlib import ExitStack, closing

import uvicorn

from rifl import limits
from rifl.errors import InputError
from rifl_server import logs, setup
from rifl_server.app import create_app
from rifl_server.settings import ServerSettings
from rifl_server.tls import Tls

log = logging.getLogger(__name__)

GRACE_SECONDS = 10
# In a longer queue, a busy replica would reach each connection only after its site had given up on it.
BACKLOG = 256
OWN_FILES = 128  # descriptors kept for the database, workers, and connections that are being turned round


class Replica(uvicorn.Server):
    """It listens from the moment it is made, so whoever finds the operator's profile can connect."""

    def __init__(self, settings: ServerSettings) -> None:
        self._room = _room_for_connections()
        with ExitStack() as opened:
            self.listener = opened.enter_context(_listen(settings))
            settings = settings.model_copy(update={"port": self.listener.getsockname()[1]})
            self.db = opened.enter_context(closing(setup.connect(settings)))
            self.url = setup.prepare(self.db, settings)
            tls = None if settings.behind_proxy else Tls(self.db, settings, self.url)
            self.app = create_app(self.db, settings, self.url, tls, self._is_crowded)
            self._opened = opened.pop_all()
        config = uvicorn.Config(
            self.app,
            ssl_context_factory=(lambda *_: tls.context) if tls else None,
            proxy_headers=settings.behind_proxy,
            forwarded_allow_ips=settings.trusted_proxies,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        super().__init__(config)

    def run_until_stopped(self) -> None:
        with self._opened:
            self.run([self.listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.app.state.long_polls.release()
        dropping = asyncio.create_task(self._drop_idle_connections())
        await super().shutdown(sockets)
        dropping.cancel()

    def _is_crowded(self) -> bool:
        return len(self.server_state.connections) > self._room

    async def _drop_idle_connections(self) -> None:
        """An idle client never confirms the end of TLS, and would hold up the stop."""
        while True:
            await asyncio.sleep(0.2)
            if not self.server_state.tasks:
                for connection in list(self.server_state.connections):
                    connection.transport.abort()


def serve(settings: ServerSettings) -> None:
    logs.configure(settings.log_level)
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit())  # uvicorn passes them on once it has stopped
    replica = Replica(settings)
    profile = str(settings.operator_profile) if settings.operator_profile.exists() else None
    log.info("The coordinator is at %s", replica.url, extra={"fields": {"operator_profile": profile}})
    replica.run_until_stopped()


def _room_for_connections() -> float:
    """Each takes a file descriptor, and many systems allow only 1,024 until asked for more."""
    if sys.platform == "win32":
        return math.inf
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = max(soft, min(hard, 10 * limits.SITES))  # macOS refuses much more, whatever its hard limit
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    if (room := allowed - OWN_FILES) < limits.SITES:
        log.warning(
            "Only %d open files are allowed, so sites past %d take turns. Raise `ulimit -n`.", allowed, room
        )
    return room


def _listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from None
