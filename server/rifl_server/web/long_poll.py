"""Long polls: requests that wait on the event loop, holding neither a thread nor a database connection."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

ANY_CHANGE = ""


class LongPolls:
    """The waiting requests, by topic: a site's key, or ANY_CHANGE."""

    def __init__(self) -> None:
        self.topics: dict[asyncio.Event, str] = {}
        self.released = False

    @contextmanager
    def subscribe(self, topic: str) -> Iterator[asyncio.Event]:
        """Enter before reading, so that no change can fall between the read and the wait."""
        changed = asyncio.Event()
        self.topics[changed] = topic
        try:
            yield changed
        finally:
            del self.topics[changed]

    async def wait(self, changed: asyncio.Event, deadline: float) -> bool:
        """Whether to look again; `deadline` is on the loop's clock."""
        if not self.released and asyncio.get_running_loop().time() < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await changed.wait()
                changed.clear()
                return not self.released
        return False

    def wake(self, topics: Iterable[str]) -> None:
        due = {*topics, ANY_CHANGE}
        for changed, topic in self.topics.items():
            if topic in due:
                changed.set()

    def release(self) -> None:
        """The replica is stopping."""
        self.released = True
        self.wake(self.topics.values())
