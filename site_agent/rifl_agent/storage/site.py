"""A site's folder: site.toml, private keys, and the store."""

import os
import secrets
import sqlite3
import stat
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from rifl.chain import GENESIS
from rifl.disclosure.noise import NOISE_SECRET
from rifl.errors import InputError
from rifl.files import write_private
from rifl.study.features import FEATURES
from rifl.text import listing
from rifl.wire.documents import Envelope
from rifl.wire.keys import Key
from rifl.wire.messages import Plan, PlanHeader, Task
from rifl_agent.storage.config import Config, template
from rifl_agent.storage.store import Identity, Store


@dataclass(frozen=True)
class Request:
    """An open round, as the site sees it."""

    task: Task
    header: PlanHeader
    hold: str | None = None

    @classmethod
    def of(cls, envelope: Envelope, hold: str | None = None) -> Self:
        task = envelope.unverified(Task)
        return cls(task, PlanHeader.of(task.plan), hold)

    @cached_property
    def understood(self) -> Plan | None:
        """None unless this agent knows every feature and field of the study."""
        with suppress(InputError):
            if FEATURES.issuperset(self.header.requires):
                return self.task.plan.unverified(Plan)
        return None

    @property
    def plan(self) -> Plan:
        if self.understood is None:
            raise InputError(
                f'"{self.header.name}" needs {self.shortfall}. Upgrade rifl-agent; it will then run.'
            )
        return self.understood

    @property
    def shortfall(self) -> str:
        lacking = sorted(set(self.header.requires) - FEATURES)
        return f"a newer agent, for {listing(lacking)}" if lacking else "a newer agent"

    @property
    def study_hash(self) -> str:
        return self.task.plan.digest


class Site:
    def __init__(self, folder: Path) -> None:
        if not (folder / "site.toml").exists():
            raise InputError(f"{folder} is not a site's folder. Give --dir, or run `rifl-agent enrol` first.")
        self.folder = folder
        for path in (folder, folder / "site.toml"):
            _keep_private(path)
        try:
            self.store = Store(folder / "site.sqlite")
        except sqlite3.Error as error:
            raise InputError(
                f"Cannot open {folder / 'site.sqlite'}: {error}. Check its permissions."
            ) from None
        self.ledger = self.store.ledger

    @classmethod
    def create(cls, folder: Path, data: Path | None = None) -> Self:
        """Open the folder, giving it a commented site.toml if it has none."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = folder / "site.toml"
        if not path.exists():
            write_private(path, template(str(data.resolve()) if data else "patients.csv").encode())
        elif data and data.resolve() not in (
            (folder / source.path).resolve()
            for source in Config.read(folder).datasets.values()
            if source.path
        ):
            raise InputError(f"{path} exists already. Name the data file there, and leave out --data.")
        return cls(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.store.close()
        if isinstance(error, sqlite3.DatabaseError):
            raise self.store.explained(error) from None

    @property
    def config(self) -> Config:
        """Read afresh, so that an edit applies at once."""
        return Config.read(self.folder)

    @property
    def identity(self) -> Identity:
        if (identity := self.store.identity()) is None:
            raise InputError(f"The site in {self.folder} is not enrolled. Run `rifl-agent enrol`.")
        return identity

    def require_writable(self) -> None:
        try:
            with tempfile.TemporaryFile(dir=self.folder) as file:
                file.write(bytes(2**16))
                file.flush()
            with self.store.transaction():
                if identity := self.store.identity():
                    self.store.set_identity(identity)
        except OSError as error:
            raise InputError(
                f"Cannot write in {self.folder}: {error.strerror}. Check its permissions and the disk."
            ) from None
        except sqlite3.DatabaseError as error:
            raise self.store.explained(error) from None

    def require_not_its_own(self, output: Path) -> None:
        """No command's output may replace the site's state or data."""
        config, target = self.config, output.resolve()
        named = [*(source.path for source in config.datasets.values()), config.network.ca_bundle]
        own = [
            *self.folder.glob("site.*"),
            *self.folder.glob("keys/*"),
            *(self.folder / p for p in named if p),
        ]
        if target.exists() and any(path.exists() and path.samefile(target) for path in own):
            raise InputError(f"{output} is one of this site's own files. Give another name.")

    def verify_ledger(self, noted: str = GENESIS) -> tuple[int, str]:
        length, head = self.ledger.verify(noted)
        if not length and any(self.folder.glob("keys/*.pem")):  # making a key is the first entry
            raise InputError(
                f"The ledger in {self.folder} is empty, though the site has a key. Restore site.sqlite."
            )
        return length, head

    def requests(self) -> list[Request]:
        return [Request.of(envelope, hold) for envelope, hold in self.store.tasks()]

    def new_key(self) -> Key:
        key = Key()
        _write_key(self._key_path(key.public), key.to_pem())
        return key

    def noise_secret(self) -> bytes:
        """From which all the site's noise follows. It is made on first use."""
        if not (path := self.folder / NOISE_SECRET).exists():
            with self.store.transaction():  # so that two processes agree on it
                if not path.exists():
                    _write_key(path, secrets.token_bytes(32))
        if len(secret := _read_key(path)) != 32:
            raise InputError(f"{path} is damaged. Restore it from a back-up, or delete it to make a new one.")
        return secret

    def key(self, public: str | None = None) -> Key:
        """The current key, or another that the site has held."""
        public = public or self.identity.key
        if public is None:
            raise InputError("The coordinator has not accepted this site yet. Run `rifl-agent enrol` again.")
        path = self._key_path(public)
        if not path.exists():
            raise InputError(f"The key {path} is gone. Restore it, or ask the operator to re-key this site.")
        return Key.from_pem(_read_key(path))

    def _key_path(self, public: str) -> Path:
        return self.folder / "keys" / f"{public[:16]}.pem"


def _write_key(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_private(path, content)


def _read_key(path: Path) -> bytes:
    if not is_private(path):
        raise InputError(f"Other users can read the private key. Run `chmod 600 {path}`.")
    return path.read_bytes()


def is_private(path: Path) -> bool:
    return os.name != "posix" or not path.stat().st_mode & 0o077


def _keep_private(path: Path) -> None:
    """Where that cannot be done, as in a folder that is shared by design, `doctor` says so."""
    if not is_private(path) and not (mode := path.stat().st_mode) & stat.S_ISVTX:
        with suppress(OSError):
            path.chmod(mode & 0o700)
