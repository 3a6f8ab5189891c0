"""site.toml: where the data are, the site's rules, and its network."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rifl.errors import InputError
from rifl.files import read_text
from rifl.schema import Message, Name
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.source import Source
from rifl_agent.storage.stewards import Email

LOOPBACK = ("127.0.0.1", "localhost")


class Network(Message):
    ca_bundle: Path | None = None
    """More authorities to trust, such as that of a proxy which inspects TLS."""


class Console(Message):
    host: str = "127.0.0.1"
    port: int = Field(default=8765, ge=1, le=65535)
    certificate: Path | None = None
    key: Path | None = None
    url: Annotated[str, Field(pattern=r"^https://[\w.-]+(:\d+)?$")] | None = None
    """Where stewards open it, if that is not this machine's loopback address."""

    @property
    def address(self) -> str:
        return self.url or f"{'https' if self.certificate else 'http'}://{self.host}:{self.port}"

    @model_validator(mode="after")
    def _is_private(self) -> Self:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("give both `certificate` and `key`")
        if self.host not in LOOPBACK and not (self.certificate and self.url):
            raise ValueError(
                "beyond this machine, the console needs a `certificate`, its `key` and its `url`"
            )
        return self


class Mail(Message):
    host: Name
    port: int = Field(default=587, ge=1, le=65535)
    security: Literal["starttls", "tls", "none"] = "starttls"
    sender: Email
    user: Name | None = None
    password_env: Name | None = None
    """The environment variable that holds the user's password."""
    to: tuple[Email, ...] = ()
    """Besides the stewards."""
    remind_hours: float = Field(default=24, ge=0, le=10_000)
    """How long before a deadline to write again."""

    @model_validator(mode="after")
    def _keeps_its_password_secret(self) -> Self:
        if (self.user is None) != (self.password_env is None):
            raise ValueError("give both `user` and `password_env`")
        if self.user and self.security == "none":
            raise ValueError('with security = "none" the password would travel in the clear; use "starttls"')
        return self


class Config(Message):
    format: Literal[1] = 1
    datasets: dict[Name, Source] = {}
    policy: Policy = Policy()
    network: Network = Network()
    console: Console = Console()
    mail: Mail | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "site.toml"
        try:
            return cls.parse(tomllib.loads(read_text(path)), str(path))
        except FileNotFoundError:
            raise InputError(
                f"There is no {path}. Give the site's folder, or run `rifl-agent init`."
            ) from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"{path} is not valid TOML: {error}. Put Windows paths in 'single quotes'."
            ) from None
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{path} holds a number with thousands of digits. Correct it.") from None


def template(data: str) -> str:
    """A commented site.toml whose default data set is the file `data`."""
    quoted = data.replace("\\", "\\\\").replace('"', '\\"')
    return files(__package__).joinpath("site.toml").read_text("utf-8").replace("patients.csv", quoted)
