"""Signed HTTPS to the coordinator, always outward. Verification cannot be turned off."""

import ssl
import time
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Self
from urllib.request import getproxies

import httpx
from pydantic import BaseModel, ValidationError

from rifl import limits
from rifl.errors import InputError, RefusedError, RiflError, UnreachableError
from rifl.wire import http
from rifl.wire.keys import Key
from rifl.wire.messages import INBOX_PATH, UPLOAD_PATHS, Inbox
from rifl_agent.storage.ledger import Entry
from rifl_agent.storage.site import Site
from rifl_agent.storage.store import Identity


class _Problem(BaseModel):
    detail: str


class Connection:
    def __init__(self, site: Site, identity: Identity | None = None) -> None:
        identity = identity or site.identity
        bundle = site.config.network.ca_bundle
        self.url = identity.url.rstrip("/")
        context = _trust(identity.authority, bundle and site.folder / bundle)
        timeout = httpx.Timeout(limits.LONG_POLL_SECONDS + 35, connect=15)
        try:
            self._client = httpx.Client(verify=context, timeout=timeout, headers={"user-agent": "rifl-agent"})
        except (ValueError, ImportError, httpx.InvalidURL):
            raise InputError("A proxy variable is not usable. Set HTTPS_PROXY to http://host:port.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def upload(self, entry: Entry, key: Key) -> bytes:
        """Only a ledger entry can be sent."""
        return self._request("POST", UPLOAD_PATHS[entry.envelope.payload_type], key, entry.body)

    def poll(self, key: Key, after: str = "", wait: int = 0) -> Inbox | None:
        """None if the inbox is still as it was at `after`."""
        reply = self._request("GET", f"{INBOX_PATH}?after={after}&wait={wait}", key)
        return Inbox.parse(reply, "The coordinator's reply") if reply else None

    def _request(self, method: str, path: str, key: Key, body: bytes = b"") -> bytes:
        headers = {"content-type": "application/json"} if body else {}
        request = self._client.build_request(method, self.url + path, content=body, headers=headers)
        http.sign_request(http.RawRequest(method, str(request.url), request.headers), body, key)
        try:
            response = self._client.send(request, stream=True)
            try:
                content = _read(response)
            finally:
                response.close()
        except httpx.HTTPError as error:
            raise UnreachableError(self._explain(error)) from error
        if fault := self._fault(response, content):
            raise fault
        return content

    def _fault(self, response: httpx.Response, content: bytes) -> RiflError | None:
        status, spoken = response.status_code, response.headers.get(http.PROTOCOL_HEADER)
        if spoken is None:
            return UnreachableError(
                f"Something other than the coordinator answered at {self.url} (HTTP {status}). "
                "If it is a proxy, have it allow this address; otherwise the coordinator may be down."
            )
        if spoken != str(http.PROTOCOL):
            return UnreachableError(http.version_gap(str(http.PROTOCOL), spoken))
        if response.is_success:
            return None
        if status == 401 and abs(offset := _clock_offset(response)) > limits.CLOCK_SKEW_SECONDS - 5:
            return UnreachableError(
                f"This machine's clock is {abs(offset):.0f} s {'ahead of' if offset > 0 else 'behind'} the "
                f"coordinator's, and {limits.CLOCK_SKEW_SECONDS} s are allowed. Set the clock."
            )
        try:
            detail = _Problem.model_validate_json(content).detail[:1000]
        except ValidationError:
            detail = f"HTTP {status}."
        if status in (408, 429) or status >= 500:
            return UnreachableError(f"The coordinator cannot answer now. {detail}")
        return RefusedError(f"The coordinator refused the request. {detail}", status)

    def _explain(self, error: httpx.HTTPError) -> str:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return (
                f"The certificate at {self.url} is not trusted: {error}. If a proxy inspects TLS here, "
                "give its authority's certificate as `ca_bundle` under [network] in site.toml."
            )
        if isinstance(error, httpx.ProxyError):
            return f"The proxy refused to connect to {self.url}: {error}. Check HTTPS_PROXY, or use NO_PROXY."
        route = (
            "Check the proxy in HTTPS_PROXY, or list this host in NO_PROXY."
            if getproxies().keys() & {"https", "all"}
            else "Check that it runs and that the firewall allows it; if you need a proxy, set HTTPS_PROXY."
        )
        return f"Cannot reach {self.url}: {str(error).rstrip('.') or type(error).__name__}. {route}"


def _trust(authority: str | None, bundle: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=authority)
    except ssl.SSLError:
        raise InputError("The invitation's certificate is damaged. Ask for a new invitation.") from None
    if bundle:
        try:
            context.load_verify_locations(bundle)
        except OSError as error:
            raise InputError(
                f"`ca_bundle` in site.toml must be a PEM file; {bundle} gives: {error}"
            ) from None
    return context


def _read(response: httpx.Response) -> bytes:
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > limits.INBOX_BYTES:
            raise UnreachableError(f"The reply is over {limits.INBOX_BYTES >> 20} MB. Tell the operator.")
    return bytes(content)


def _clock_offset(response: httpx.Response) -> float:
    try:
        return time.time() - parsedate_to_datetime(response.headers["date"]).timestamp()
    except (KeyError, ValueError):
        return 0
