"""Settings: each comes from an option, or else from the variable RIFL_SERVER_<NAME>."""

import json
import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, FilePath, HttpUrl, SecretStr, field_validator, model_validator

from rifl.schema import Message
from rifl.wire.api import UserRole


class ServerSettings(Message):
    dir: Path = Path("coordinator")
    database: SecretStr | None = None
    host: str = "127.0.0.1"
    port: int = Field(default=8443, ge=0, le=65535)
    url: str | None = None
    certificate: FilePath | None = None
    certificate_key: FilePath | None = None
    authority: FilePath | None = None
    behind_proxy: bool = False
    trusted_proxies: str = "127.0.0.1,::1"
    secret: SecretStr | None = None
    secret_file: FilePath | None = None
    workers: int = Field(default=1, ge=0, le=64)
    claim_seconds: float = Field(default=15, ge=1, le=600)
    requests_per_minute: int = Field(default=6000, ge=1)
    failures_per_minute: int = Field(default=120, ge=1)
    oidc_issuer: str | None = Field(default=None, pattern=r"^https://[!-~]+$")
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_authority: FilePath | None = None
    oidc_scopes: str = "openid email profile"
    oidc_name_claim: str = "email"
    oidc_role_claim: str = "groups"
    oidc_roles: dict[str, UserRole] = {}
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @classmethod
    def load(cls, **options: Any) -> Self:
        variables = {name: os.environ.get(f"RIFL_SERVER_{name.upper()}") for name in cls.model_fields}
        given = {name: text for name, text in variables.items() if text}
        given |= {name: value for name, value in options.items() if value is not None}
        return cls.parse(given, "An option or RIFL_SERVER_ variable")

    @property
    def sqlite_file(self) -> Path:
        return self.dir / "rifl.db"

    @property
    def secret_path(self) -> Path:
        return self.secret_file or self.dir / "secret.key"

    @property
    def operator_profile(self) -> Path:
        return self.dir / "operator.json"

    @property
    def issues_certificates(self) -> bool:
        return not (self.certificate or self.behind_proxy)

    @field_validator("url")
    @classmethod
    def _is_origin(cls, text: str | None) -> str | None:
        """In the normal form, since sites sign the address and both ends must spell it alike."""
        if text is None:
            return None
        url = HttpUrl(text) if text.lower().startswith("https://") else None
        if url is None or url.path != "/" or url.username or url.query or url.fragment:
            raise ValueError("write https://HOST or https://HOST:PORT, with no path")
        return str(url).removesuffix("/")

    @field_validator("oidc_roles", mode="before")
    @classmethod
    def _is_json(cls, given: Any) -> Any:
        try:
            return json.loads(given) if isinstance(given, str) else given
        except ValueError:
            raise ValueError('write JSON, as in {"statisticians": "analyst"}') from None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.behind_proxy and (self.certificate or not self.url):
            raise ValueError("behind a proxy, give --url and leave the certificate to the proxy")
        if self.issues_certificates and (self.authority or self.certificate_key):
            raise ValueError("--authority and --certificate-key need --certificate")
        if self.oidc_issuer and not (self.oidc_client_id and self.oidc_roles):
            raise ValueError("OIDC_ISSUER needs OIDC_CLIENT_ID and OIDC_ROLES")
        return self
