"""Migrations, claims, the audit log and back-ups, on both databases."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from rifl.errors import InputError, TrustError
from rifl.wire.api import verify_audit
from rifl.wire.messages import Invitation
from rifl_server import setup, store
from rifl_server.service import access
from rifl_server.settings import ServerSettings
from rifl_server.store.backup import back_up
from rifl_server.store.database import REVISION, revision
from rifl_server.store.tables import audit, metadata
from tests.server.support import Threaded


def test_the_migrations_build_the_schema_that_the_code_uses(hub):
    assert ScriptDirectory(Path(store.__file__).with_name("migrations")).get_current_head() == REVISION
    with hub.db.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx.connection), metadata) == []


def test_replicas_that_start_together_set_up_one_coordinator(tmp_path, postgres_url):
    settings = ServerSettings.load(dir=tmp_path, database=postgres_url)

    def start(_):
        with closing(setup.connect(settings)) as db:
            setup.prepare(db, settings)
            return access.list_tokens(db, access.LOCAL)

    with ThreadPoolExecutor(3) as pool:
        (first,), (second,), (third,) = pool.map(start, range(3))
    assert first == second == third


def test_a_newer_schema_is_left_alone(tmp_path, database):
    settings = ServerSettings.load(dir=tmp_path, database=database)
    with closing(setup.connect(settings)) as db:
        setup.prepare(db, settings)
        with db.write() as tx:
            tx.connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
        with pytest.raises(InputError, match="Upgrade"):
            setup.prepare(db, settings)


def test_a_failed_transaction_leaves_nothing(hub):
    before = hub.audit(), hub.client.tokens()
    with pytest.raises(ZeroDivisionError), hub.db.write() as tx:
        access.issue_token(tx, access.LOCAL, access.TokenRequest(name="Never"))
        raise ZeroDivisionError
    assert (hub.audit(), hub.client.tokens()) == before


def test_the_audit_log_shows_a_changed_removed_or_cut_entry(tmp_path, database):
    with Threaded(tmp_path, database=database) as hub:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(hub.sites, [1] * 4))
        entries = hub.audit()
        length, head = verify_audit(entries)
        assert (length, verify_audit(entries, entries[3].hash)) == (10, (10, head))
        with pytest.raises(TrustError, match="no longer holds"):
            verify_audit(entries[:-1], head)
        for change, number in [(audit.delete(), 7), (audit.update().values(actor="Nobody"), 4)]:
            with hub.db.write() as tx:
                tx.execute(change.where(audit.c.number == number))
            with pytest.raises(TrustError, match=f"altered at entry {number}. "):
                verify_audit(hub.client.audit())


def test_a_backup_restores_to_either_database_and_the_study_goes_on(hub, tmp_path, database):
    site, *others = members = hub.sites(3)
    done, running = hub.published_study(members), hub.open_study(members)
    receipt, invitation = site.receipt_for(site.answer(running)), hub.client.invite("Later")
    back_up(hub.db, tmp_path / "backup")
    _, head = hub.audit_head()
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0
    with hub.db.read() as tx:
        content = str([tx.execute(table.select()).all() for table in metadata.sorted_tables])
    for secret in (hub.profile.token, Invitation.from_text(invitation.text).secret, "PRIVATE KEY"):
        assert secret not in content

    settings = ServerSettings.load(dir=tmp_path / "new", database=database)
    setup.restore(settings, tmp_path / "backup", hub.settings.secret_path)
    with Threaded(tmp_path / "new", database=database) as restored:
        assert (restored.profile.authority, restored.client.bundle(done.id)) == (
            hub.profile.authority,
            hub.client.bundle(done.id),
        )
        assert restored.call("GET", "/v1/sites", hub.profile.token).is_success
        verify_audit(restored.client.audit(), head)
        for member in members:
            member.coordinator = restored
        assert site.receipt_for(site.answer(running)) == receipt
        assert {other.upload(other.answer(running)).status_code for other in others} == {202}
        for member in members:
            assert member.inbox().records_wanted == (running.hash,)
            member.upload(member.records(running)).raise_for_status()
        restored.analyse()
        assert restored.client.result(running.id).targets[0].status == "ok"
        with pytest.raises(InputError, match="in use"):
            setup.restore(restored.settings, tmp_path / "backup")


def without_line(number):
    return lambda content: b"".join(
        line for at, line in enumerate(content.splitlines(True), 1) if at != number
    )


DAMAGE = (
    lambda content: content[:-20],
    lambda content: content[: content.rindex(b"\n", 0, -1) + 1],
    without_line(3),
    lambda _: b"",
    lambda _: b"text",
    lambda _: bytes(range(255, 0, -1)),
    lambda _: gzip.compress(b"[]"),
    lambda _: gzip.compress(bytes(range(255, 0, -1))),
)


def test_a_damaged_backup_restores_nothing(on_sqlite, tmp_path, database):
    path, settings = tmp_path / "backup", ServerSettings.load(dir=tmp_path, database=database)
    back_up(on_sqlite.db, path)
    whole = path.read_bytes()
    for damage in DAMAGE:
        path.write_bytes(damage(whole))
        with pytest.raises(InputError, match="not a whole back-up"):
            setup.restore(settings, path, on_sqlite.settings.secret_path)
    with closing(setup.connect(settings)) as db, db.read() as tx:
        assert revision(tx) is None
