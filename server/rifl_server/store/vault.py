"""Encryption under the coordinator's secret, which is kept outside the database (Fernet, keyed by HKDF)."""

import base64

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from rifl.errors import InputError

SHORTEST_SECRET = 32


class Vault:
    def __init__(self, secret: str) -> None:
        if len(secret) < SHORTEST_SECRET:
            raise InputError(
                f"The coordinator's secret needs {SHORTEST_SECRET} or more random characters. "
                "For a new coordinator, `openssl rand -hex 32` makes one."
            )
        self._secret = secret

    def key(self, purpose: str) -> str:
        derived = HKDF(hashes.SHA256(), 32, None, purpose.encode()).derive(self._secret.encode())
        return base64.urlsafe_b64encode(derived).decode()

    def lock(self, pem: str) -> str:
        return Fernet(self.key("private keys")).encrypt(pem.encode()).decode()

    def unlock(self, stored: str) -> str:
        try:
            return Fernet(self.key("private keys")).decrypt(stored).decode()
        except InvalidToken:
            raise InputError(
                "The secret does not open this coordinator's keys. Give the secret.key that it made when it "
                "first started, in --dir or as RIFL_SERVER_SECRET."
            ) from None


def is_plain(stored: str) -> bool:
    """As release 0.1.0 kept its keys."""
    return stored.startswith("-----BEGIN")
