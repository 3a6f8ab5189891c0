"""How the console knows that the agent is running: it touches a file in the site's folder."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

_FILE = "agent.alive"
_SECONDS = 10


def start(folders: Sequence[Path]) -> None:
    threading.Thread(target=_beat, args=[folders], name="heartbeat", daemon=True).start()


def last(folder: Path) -> datetime | None:
    with suppress(FileNotFoundError):
        return datetime.fromtimestamp((folder / _FILE).stat().st_mtime, UTC)
    return None


def is_running(folder: Path) -> bool:
    beat = last(folder)
    return beat is not None and time.time() - beat.timestamp() < 3 * _SECONDS


def _beat(folders: Sequence[Path]) -> None:
    while True:
        for folder in folders:
            with suppress(OSError):  # the agent's own loop reports a full disk
                (folder / _FILE).touch(0o600)
        time.sleep(_SECONDS)
