"""Group commit: requests that arrive together share one thread and one transaction."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from rifl.errors import UnreachableError

Item = TypeVar("Item")
Out = TypeVar("Out")

BATCH_SIZE = 64


class Batcher(Generic[Item, Out]):
    """Calls `work` in a thread, on all the items that arrived while it was last busy."""

    def __init__(self, work: Callable[[Sequence[Item]], Sequence[Out]]) -> None:
        self._work = work
        self._queue: list[tuple[Item, asyncio.Future[Out]]] = []
        self._running: asyncio.Task[None] | None = None

    async def submit(self, item: Item) -> Out:
        future: asyncio.Future[Out] = asyncio.get_running_loop().create_future()
        self._queue.append((item, future))
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._drain())
        return await asyncio.shield(future)

    async def _drain(self) -> None:
        while batch := self._queue[:BATCH_SIZE]:
            del self._queue[:BATCH_SIZE]
            await self._run(batch)

    async def _run(self, batch: Sequence[tuple[Item, asyncio.Future[Out]]]) -> None:
        try:
            outs = await asyncio.to_thread(self._work, [item for item, _ in batch])
        except Exception as error:
            for entry in batch:
                if len(batch) == 1 or isinstance(error, UnreachableError):
                    entry[1].set_exception(error)
                else:  # one item's fault must not fail its neighbours
                    await self._run([entry])
        else:
            for (_, future), out in zip(batch, outs, strict=True):
                future.set_result(out)
