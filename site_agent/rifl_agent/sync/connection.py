"""The agent's signed requests to the coordinator, always outward."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Self

import httpx

from rifl import limits
from rifl.errors import InputError, RefusedError, TrustError, UnreachableError
from rifl.wire import http
from rifl.wire.keys import Key
from rifl.wire.messages import DELIVERIES_PATH, INBOX_PATH, UPLOAD_PATHS, Delivery, Inbox
from rifl.wire.outbound import Enrolment, KeyChange
from rifl.wire.transport import HttpClient
from rifl_agent.storage.ledger import Entry
from rifl_agent.storage.site import Site
from rifl_agent.storage.store import Identity

SHORTEST_POLL_SECONDS = 5
_AFTER_A_RESTORE = "If it was restored from a back-up that lacks this site, ask for a new invitation."


class Connection:
    def __init__(
        self, site: Site, identity: Identity | None = None, *, transport: httpx.BaseTransport | None = None
    ) -> None:
        self._site, identity = site, identity or site.identity
        bundle = site.config.network.ca_bundle
        self._http = HttpClient(
            identity.url,
            identity.authority,
            ca_bundle=bundle and site.folder / bundle,
            ca_setting="`ca_bundle` under [network] in site.toml",
            headers={"user-agent": "rifl-agent"},
            check=_check_protocol_and_clock,
            transport=transport,
        )
        self.url = self._http.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def upload(self, entry: Entry, key: Key) -> bytes:
        """Only a ledger entry can be sent."""
        return self._request("POST", UPLOAD_PATHS[entry.kind], key, entry.body)

    def poll(self, key: Key, after: str = "", wait: int = 0) -> Inbox | None:
        """None if the inbox is still as it was at `after`."""
        path, started = f"{INBOX_PATH}?after={after}&wait={wait}", time.monotonic()
        try:
            reply = self._request("GET", path, key)
        except RefusedError as refusal:
            if refusal.status != 401:
                raise
            if not self._repeat_key_changes(key.public):
                raise RefusedError(f"{refusal} {_AFTER_A_RESTORE}", 401) from None
            reply = self._request("GET", path, key)
        if not reply:  # a crowded coordinator does not hold a poll
            time.sleep(max(started + min(wait, SHORTEST_POLL_SECONDS) - time.monotonic(), 0))
        return Inbox.parse(reply, "The coordinator's reply") if reply else None

    def delivery(self, key: Key, study: str) -> Delivery:
        return Delivery.parse(self._request("GET", f"{DELIVERIES_PATH}/{study}", key), "The delivery")

    def _repeat_key_changes(self, key: str) -> bool:
        """A restored coordinator may have lost some of the steps to this key. Says whether it took any."""
        ledger, steps = self._site.ledger, []
        for entry in reversed(ledger.find(KeyChange.KIND)):
            if (change := entry.envelope.unverified(KeyChange)).new_key == key:
                steps.append((entry, key := change.old_key))
        steps += [
            (e, key)
            for e in ledger.find(Enrolment.KIND)
            if e.envelope.unverified(Enrolment).public_key == key
        ]
        taken = False
        for entry, signer in reversed(steps):
            with suppress(RefusedError, InputError):  # a step that it has, or whose key has been deleted here
                self.upload(entry, self._site.key(signer))
                taken = True
        return taken

    def _request(self, method: str, path: str, key: Key, body: bytes = b"") -> bytes:
        def sign(request: httpx.Request) -> None:
            http.sign_request(http.RawRequest(method, str(request.url), request.headers), body, key)

        try:
            return self._http.request(method, path, body, sign=sign)
        except TrustError as error:  # nothing was sent, so what is queued waits as in any outage
            raise UnreachableError(str(error)) from None


def _check_protocol_and_clock(response: httpx.Response) -> None:
    if (spoken := response.headers[http.PROTOCOL_HEADER]) != str(http.PROTOCOL):
        raise UnreachableError(http.version_gap(str(http.PROTOCOL), spoken))
    if response.status_code == 401 and abs(offset := _clock_offset(response)) > limits.CLOCK_SKEW_SECONDS - 5:
        raise UnreachableError(
            f"This machine's clock is {abs(offset):.0f} s {'ahead of' if offset > 0 else 'behind'} the "
            f"coordinator's, and {limits.CLOCK_SKEW_SECONDS} s are allowed. Set the clock."
        )


def _clock_offset(response: httpx.Response) -> float:
    try:
        return time.time() - parsedate_to_datetime(response.headers["date"]).timestamp()
    except (KeyError, ValueError):
        return 0
