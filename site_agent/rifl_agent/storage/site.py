"""A site's folder: site.toml, private keys, and the store."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rifl.errors import InputError
from rifl.files import write_private
from rifl.wire.documents import Envelope
from rifl.wire.keys import Key
from rifl.wire.messages import Plan, Task
from rifl_agent.storage.config import Config, template
from rifl_agent.storage.store import Identity, Store


@dataclass(frozen=True)
class Request:
    """An open round, as the site sees it."""

    task: Task
    plan: Plan
    hold: str | None = None

    @classmethod
    def of(cls, envelope: Envelope, hold: str | None = None) -> Self:
        task = envelope.unverified(Task)
        return cls(task, task.plan.unverified(Plan), hold)

    @property
    def study_hash(self) -> str:
        return self.task.plan.digest


class Site:
    def __init__(self, folder: Path) -> None:
        if not (folder / "site.toml").exists():
            raise InputError(f"{folder} is not a site's folder. Give --dir, or run `rifl-agent enrol` first.")
        self.folder = folder
        self.store = Store(folder / "site.sqlite")
        self.ledger = self.store.ledger

    @classmethod
    def create(cls, folder: Path, data: Path | None = None) -> Self:
        """Open the folder, giving it a commented site.toml if it has none."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = folder / "site.toml"
        if not path.exists():
            path.write_text(template(str(data.resolve()) if data else "patients.csv"), "utf-8")
        elif data and data.resolve() not in (
            (folder / source.path).resolve()
            for source in Config.read(folder).datasets.values()
            if source.path
        ):
            raise InputError(f"{path} exists already. Name the data file there, and leave out --data.")
        return cls(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    @property
    def config(self) -> Config:
        """Read afresh, so that an edit applies at once."""
        return Config.read(self.folder)

    @property
    def identity(self) -> Identity:
        if (identity := self.store.identity()) is None:
            raise InputError(f"The site in {self.folder} is not enrolled. Run `rifl-agent enrol`.")
        return identity

    def requests(self) -> list[Request]:
        return [Request.of(envelope, hold) for envelope, hold in self.store.tasks()]

    def new_key(self) -> Key:
        key = Key()
        path = self._key_path(key.public)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_private(path, key.to_pem())
        return key

    def key(self, public: str | None = None) -> Key:
        """The current key, or another that the site has held."""
        public = public or self.identity.key
        if public is None:
            raise InputError("The coordinator has not accepted this site yet. Run `rifl-agent enrol` again.")
        path = self._key_path(public)
        if not path.exists():
            raise InputError(f"The key {path} is gone. Restore it, or ask the operator to re-key this site.")
        if os.name == "posix" and path.stat().st_mode & 0o077:
            raise InputError(f"Other users can read the private key. Run `chmod 600 {path}`.")
        return Key.from_pem(path.read_bytes())

    def _key_path(self, public: str) -> Path:
        return self.folder / "keys" / f"{public[:16]}.pem"
