import sqlite3
from contextlib import closing

import pytest

from rifl.errors import InputError, TrustError
from rifl_agent.storage.site import Site


@pytest.fixture
def site(tmp_path):
    with Site.create(tmp_path / "site") as made:
        with made.store.transaction():
            for number in range(4):
                made.ledger.append("sent", "answer", b"body %d" % number, "study", number)
        yield made


def edit(site, statement):
    with closing(sqlite3.connect(site.folder / "site.sqlite")) as database, database:
        database.execute(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE ledger SET body = CAST('other' AS BLOB) WHERE number = 2",
        "UPDATE ledger SET body = 'body 1' WHERE number = 2",
        "UPDATE ledger SET at = '2000-01-01' WHERE number = 2",
        "UPDATE ledger SET direction = 'received' WHERE number = 2",
        "DELETE FROM ledger WHERE number = 2",
    ],
)
def test_a_changed_entry_is_named(site, statement):
    assert site.ledger.verify()[0] == 4
    edit(site, statement)
    with pytest.raises(TrustError, match="entry 2"):
        site.ledger.verify()


def test_a_noted_hash_shows_that_the_end_was_cut_off(site):
    _, head = site.ledger.verify()
    assert site.ledger.verify(head) == (4, head)
    edit(site, "DELETE FROM ledger WHERE number = 4")
    with pytest.raises(TrustError, match="cut short"):
        site.ledger.verify(head)


def test_a_round_cannot_be_answered_twice(site):
    with pytest.raises(sqlite3.IntegrityError), site.store.transaction():
        site.ledger.append("sent", "answer", b"again", "study", 1)
    assert site.ledger.verify()[0] == 4


def test_a_store_from_a_newer_release_is_left_alone(site):
    edit(site, "PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99 and this agent reads 3"):
        Site(site.folder)


def test_a_store_that_is_damaged_within_gets_a_remedy(site):
    path = site.folder / "site.sqlite"
    content = path.read_bytes()
    path.write_bytes(content[:4096].ljust(len(content), b"?"))
    with pytest.raises(InputError, match="Restore it from a back-up"), Site(site.folder) as damaged:
        damaged.store.tasks()


def test_keys_and_records_are_private(site):
    key = site.new_key()
    (path,) = (site.folder / "keys").iterdir()
    assert [p.stat().st_mode & 0o777 for p in (site.folder, path, site.folder / "site.sqlite")] == [
        0o700,
        0o600,
        0o600,
    ]
    path.chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        site.key(key.public)
