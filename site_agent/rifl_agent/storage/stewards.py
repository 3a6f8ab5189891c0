"""The people who may sign in to the hospital's console."""

import secrets
import sqlite3
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from rifl.errors import InputError

SHORTEST_PASSWORD = 12


def _is_one_address(text: str) -> str:
    from email.errors import MessageError
    from email.headerregistry import Address

    try:
        return Address(addr_spec=text).addr_spec
    except (ValueError, IndexError, MessageError):
        raise ValueError("write one e-mail address, as in name@hospital.example") from None


Email = Annotated[str, AfterValidator(_is_one_address)]


class Steward(NamedTuple):
    name: str
    email: str | None
    password: str  # its Argon2id hash


class Stewards:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def all(self) -> list[Steward]:
        return [Steward(*row) for row in self._database.execute("SELECT * FROM stewards ORDER BY name")]

    def named(self, name: str) -> Steward | None:
        row = self._database.execute("SELECT * FROM stewards WHERE name = ?", [name]).fetchone()
        return Steward(*row) if row else None

    def keep(self, steward: Steward) -> None:
        self._database.execute("REPLACE INTO stewards VALUES (?, ?, ?)", steward)

    def remove(self, name: str) -> None:
        self._database.execute("DELETE FROM stewards WHERE name = ?", [name])

    def signing_in(self, name: str, password: str) -> Steward | None:
        """An unknown name takes as long as a wrong password."""
        from cryptography.exceptions import InvalidKey
        from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

        if (steward := self.named(name)) is None:
            hashed(new_password())
            return None
        try:
            Argon2id.verify_phc_encoded(password.encode(), steward.password)
        except InvalidKey:
            return None
        return steward


def new_password() -> str:
    return "-".join(secrets.token_hex(3) for _ in range(4))


def hashed(password: str) -> str:
    from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

    if len(password) < SHORTEST_PASSWORD:
        raise InputError(f"A password needs {SHORTEST_PASSWORD} or more characters. A few words will do.")
    # The second of the settings that RFC 9106 recommends.
    derivation = Argon2id(salt=secrets.token_bytes(16), length=32, iterations=3, lanes=4, memory_cost=2**16)
    return derivation.derive_phc_encoded(password.encode())
