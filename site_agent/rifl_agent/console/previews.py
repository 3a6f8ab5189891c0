"""The answers that would leave. A fit can take minutes, so pages ask for one and come back."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from rifl_agent.release import gate, waiting
from rifl_agent.release.gate import Preview
from rifl_agent.storage.site import Request, Site

PATIENCE_SECONDS = 1.5  # for which a page waits
FRESH_SECONDS = 3600  # nothing shows when a database's rows change
_KEPT = 20


class _Started(NamedTuple):
    circumstances: tuple[object, ...]
    at: float
    preview: Future[Preview]


class Previews:
    def __init__(self, folder: Path) -> None:
        self._folder, self._lock, self._fitting = folder, threading.Lock(), ThreadPoolExecutor(1)
        self._started: dict[str, _Started] = {}

    def of(self, site: Site, request: Request, patience: float = PATIENCE_SECONDS) -> Preview | None:
        """None while it is being made. Raises what making it raised."""
        now = request.task.round, waiting.circumstances(site, request), site.store.releases()
        with self._lock:
            known = self._started.pop(request.study_hash, None)
            if not known or known.circumstances != now or time.time() - known.at > FRESH_SECONDS:
                if known:
                    known.preview.cancel()
                known = _Started(now, time.time(), self._fitting.submit(self._made, request))
            self._started = dict([*self._started.items(), (request.study_hash, known)][-_KEPT:])
        wait([known.preview], patience)
        return known.preview.result() if known.preview.done() and not known.preview.cancelled() else None

    def forget(self, study_hash: str) -> None:
        with self._lock:
            if (known := self._started.get(study_hash)) and known.preview.done():
                del self._started[study_hash]

    def _made(self, request: Request) -> Preview:
        with Site(self._folder) as site:
            return gate.preview(site, request)
