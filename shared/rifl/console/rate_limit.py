"""Rate limits, for each token, site key or address."""

import time
from collections import Counter

from starlette.types import Scope

from rifl.errors import RefusedError


class RateLimiter:
    """A fixed window of one minute, on this replica."""

    def __init__(self, per_minute: int) -> None:
        self._limit = per_minute
        self._minute, self._counts = 0.0, Counter[str]()

    def is_exceeded(self, name: str) -> bool:
        return self._current()[name] >= self._limit

    def count(self, name: str) -> None:
        self._current()[name] += 1

    def check(self, name: str) -> None:
        if self.is_exceeded(name):
            raise too_many_requests()

    def hit(self, name: str) -> None:
        self.check(name)
        self.count(name)

    def _current(self) -> Counter[str]:
        if (now := minute()) != self._minute:
            self._minute, self._counts = now, Counter()
        return self._counts


def minute() -> float:
    return time.monotonic() // 60


def too_many_requests() -> RefusedError:
    return RefusedError("There were too many requests, or too many refused ones. Try again in a minute.", 429)


def address(scope: Scope) -> str:
    return str((scope.get("client") or ("",))[0])
