"""HTTPS to a coordinator, for agents and analysts alike. Verification cannot be turned off."""

import ssl
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.request import getproxies, getproxies_environment, proxy_bypass

import httpx
from pydantic import ValidationError

from rifl import limits
from rifl.errors import InputError, RefusedError, RiflError, TrustError, UnreachableError
from rifl.wire.api import Problem
from rifl.wire.http import PROTOCOL_HEADER

TIMEOUT = httpx.Timeout(limits.LONG_POLL_SECONDS + 35, connect=15)
DETAIL_LENGTH = 4000


class HttpClient:
    """Raises UnreachableError where trying again may work, and RefusedError where it will not."""

    def __init__(
        self,
        url: str,
        authority: str | None,
        *,
        ca_bundle: Path | str | None,
        ca_setting: str,
        headers: Mapping[str, str],
        trust_env: bool = True,
        check: Callable[[httpx.Response], None] | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        """Trust `authority` (PEM text; None for the public ones) and the file `ca_bundle`.

        `ca_setting` tells the user where that file is named. `check` sees each reply's headers first.
        """
        self.url, self._ca_setting, self._check = url.rstrip("/"), ca_setting, check
        trust = self._trust(authority, ca_bundle)
        try:
            self._client = httpx.Client(
                base_url=self.url,
                headers=headers,
                verify=trust,
                trust_env=trust_env and _may_use_proxy(self.url),
                timeout=TIMEOUT,
                transport=transport,
            )
        except (ValueError, ImportError, httpx.InvalidURL):  # its text may hold the proxy's password
            raise InputError(
                f"The address {self.url} or a proxy variable is not usable. "
                "Set HTTPS_PROXY to http://host:port."
            ) from None

    def close(self) -> None:
        self._client.close()

    def request(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        *,
        sign: Callable[[httpx.Request], None] | None = None,
        **options: Any,
    ) -> bytes:
        """The body of a successful reply. `options` are httpx's `params` and `headers`."""
        request = self._client.build_request(method, path, content=body, **options)
        if body:
            request.headers["content-type"] = "application/json"
        if sign:
            sign(request)
        try:
            with closing(self._client.send(request, stream=True)) as response:
                content = _read(response)
        except httpx.HTTPError as error:
            raise self._explain(error) from None
        if PROTOCOL_HEADER not in response.headers:
            raise UnreachableError(
                f"Something other than the coordinator answered at {self.url} (HTTP {response.status_code}). "
                "If it is a proxy, have it allow this address; otherwise the coordinator may be down."
            )
        if self._check:
            self._check(response)
        if not response.is_success:
            raise _refusal(response.status_code, content)
        return content

    def _trust(self, authority: str | None, ca_bundle: Path | str | None) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cadata=authority)
        except ssl.SSLError:
            raise InputError(
                "The coordinator's certificate in the invitation or profile is damaged. Ask for a new one."
            ) from None
        if ca_bundle:
            # A proxy's certificate is often an intermediate, or laxer than Python 3.13 asks.
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            try:
                context.load_verify_locations(ca_bundle)
            except OSError as error:
                raise InputError(
                    f"{self._ca_setting} must be a PEM file; {ca_bundle} gives: {error}"
                ) from None
        return context

    def _explain(self, error: httpx.HTTPError) -> RiflError:
        cause = str(error).rstrip(".") or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return TrustError(
                f"The certificate at {self.url} is not trusted: {cause}. If a proxy inspects TLS here, "
                f"give its authority's certificate as {self._ca_setting}."
            )
        if self._client.trust_env and getproxies().keys() & {"https", "all"}:
            remedy = "Check the proxy in HTTPS_PROXY, or list this host in NO_PROXY."
        else:
            remedy = (
                "Check that it runs and that the firewall allows it; if you need a proxy, set HTTPS_PROXY."
            )
        return UnreachableError(f"Cannot reach {self.url}: {cause}. {remedy}")


def _may_use_proxy(url: str) -> bool:
    """httpx takes a proxy from the settings of Windows or macOS, but not their list of exceptions."""
    if getproxies_environment():
        return True
    host = httpx.URL(url).host
    return not (host in ("localhost", "::1") or host.startswith("127.") or proxy_bypass(host))


def _read(response: httpx.Response) -> bytes:
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > limits.INBOX_BYTES:
            raise UnreachableError(f"The reply is over {limits.INBOX_BYTES >> 20} MB. Tell the operator.")
    return bytes(content)


def _refusal(status: int, content: bytes) -> RiflError:
    try:
        detail = Problem.model_validate_json(content).detail[:DETAIL_LENGTH]
    except ValidationError:
        detail = f"The coordinator answered HTTP {status} and gave no reason. Tell the operator."
    if status in (408, 429) or status >= 500:
        return UnreachableError(detail)
    return RefusedError(detail, status)
