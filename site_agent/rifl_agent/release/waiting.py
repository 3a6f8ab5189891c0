"""When to read a site's data again, after a try that gave no answer. Each such try is in the ledger."""

import time
from datetime import datetime
from typing import Literal

from rifl.disclosure.noise import Noise
from rifl.errors import LoginError, StillWritingError, UnreachableError
from rifl.schema import Message
from rifl.wire.messages import Task
from rifl_agent.data.reading import database_url, version_of
from rifl_agent.storage.site import Request, Site

FIRST_PAUSE, LONGEST_PAUSE = 2, 3600  # seconds; each pause is four times the last
PATIENCE = 3  # tries, before an outage is put to a person
LAST_CALL = 0.9  # of a round's time


class Wait(Message):
    format: Literal[1] = 1
    tries: int
    circumstances: str
    """Stands for the settings, the file's size and time, and people's decisions. A change ends the wait."""
    until: float | None
    """None after a refused login, which must not be repeated until the account is locked."""


def is_due(site: Site, request: Request) -> bool:
    last = _last(site, request)
    if last is None or last.circumstances != circumstances(site, request):
        return True
    return last.until is not None and time.time() >= last.until


def record(site: Site, request: Request, before: str, outage: UnreachableError | None) -> bool:
    """Note a failed try, made in the circumstances `before`. Say whether it is now for a person to mend."""
    last = _last(site, request)
    tries = last.tries + 1 if last else 1
    pause = min(FIRST_PAUSE * 4 ** min(tries - 1, 10), LONGEST_PAUSE)
    until = None if isinstance(outage, LoginError) else time.time() + pause
    if tries <= PATIENCE or not isinstance(outage, StillWritingError):  # that one is tried at every turn
        wait = Wait(tries=tries, circumstances=before, until=until)
        site.ledger.append("decided", "wait", wait.to_bytes(), request.study_hash, request.task.round)
    return outage is None or until is None or tries >= PATIENCE


def is_last_call(site: Site, request: Request) -> bool:
    """Whether the round is so near its deadline that sound analyses should go without the faulty ones."""
    asked = site.ledger.find(Task.KIND, request.study_hash, request.task.round)[0].at
    start, end = datetime.fromisoformat(asked).timestamp(), request.task.deadline.timestamp()
    return time.time() >= start + LAST_CALL * (end - start)


def circumstances(site: Site, request: Request) -> str:
    config = site.config
    facts: list[object] = [config.model_dump_json(), len(site.ledger.find("decision", request.study_hash))]
    if source := config.datasets.get(request.plan.study.dataset):
        facts.append(version_of(site.folder / source.path) if source.path else database_url(source))
    facts.append(is_last_call(site, request))
    return Noise((site.noise_secret(),)).about("circumstances", *facts).keys[0].hex()  # it covers a password


def _last(site: Site, request: Request) -> Wait | None:
    entries = site.ledger.find("wait", request.study_hash, request.task.round)
    return Wait.parse(entries[-1].body, "A stored wait") if entries else None
