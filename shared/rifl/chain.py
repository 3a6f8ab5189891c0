"""The hash chain of a site's ledger and of the coordinator's audit log.

hash[i] = SHA-256(JSON array of hash[i - 1] and the entry's fields, followed by the entry's body)
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rifl.errors import TrustError

GENESIS = "0" * 64  # what the first entry follows

Fields = Sequence[int | str]  # the entry's number, counted from 1, comes first


@dataclass(frozen=True)
class HashChain:
    name: str
    separators: tuple[str, str]
    """Of the JSON. They are hashed too, so a stored chain's can never change."""

    def link(self, previous: str, fields: Fields, body: bytes = b"") -> str:
        header = json.dumps([previous, *fields], separators=self.separators)
        return hashlib.sha256(header.encode() + body).hexdigest()

    def verify(self, entries: Iterable[tuple[Fields, bytes, str]], noted: str = GENESIS) -> tuple[int, str]:
        """The length and head of an unbroken chain of (fields, body, hash).

        Whoever can write a chain can rebuild it: only a hash `noted` earlier shows a rewritten or cut one.
        """
        length, head, found = 0, GENESIS, noted == GENESIS
        for length, (fields, body, stored) in enumerate(entries, start=1):
            head = self.link(head, fields, body)
            if (fields[0], stored) != (length, head):
                raise TrustError(f"The {self.name} was altered at entry {length}. Compare it with a back-up.")
            found = found or head == noted
        if not found:
            raise TrustError(
                f"The {self.name} no longer holds that hash: it was cut short, rewritten or restored since."
            )
        return length, head
