"""site.toml: where the data are, the site's rules, and its network."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Literal, Self

from rifl.errors import InputError
from rifl.files import read_text
from rifl.schema import Message, Name
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.source import Source


class Network(Message):
    ca_bundle: Path | None = None
    """More authorities to trust, such as that of a proxy which inspects TLS."""


class Config(Message):
    format: Literal[1] = 1
    datasets: dict[Name, Source] = {}
    policy: Policy = Policy()
    network: Network = Network()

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


def template(data: str) -> str:
    """A commented site.toml whose default data set is the file `data`."""
    quoted = data.replace("\\", "\\\\").replace('"', '\\"')
    return files(__package__).joinpath("site.toml").read_text("utf-8").replace("patients.csv", quoted)
