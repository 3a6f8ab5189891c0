"""The secret, the certificate authority, and starts in the wrong place."""

import ssl
from contextlib import suppress

import psycopg
import pytest

from rifl.errors import InputError
from rifl_agent.sync import serving
from rifl_server import certificates, setup
from rifl_server.service import identity, inbox
from rifl_server.serving import Replica
from rifl_server.settings import ServerSettings
from rifl_server.store.backup import back_up
from tests.harness import Hospitals
from tests.server.support import Threaded, until


def start(folder, **options):
    Replica(ServerSettings.load(dir=folder, port=0, **options))


def test_the_keys_and_a_backup_open_only_with_the_secret(tmp_path, postgres_url):
    secret, backup = "a secret of thirty-two characters", tmp_path / "backup"
    with Threaded(tmp_path / "first", database=postgres_url, secret=secret) as hub:
        site, *_ = hub.sites(1)
        back_up(hub.db, backup)
    assert not hub.settings.secret_path.exists() and site.name.encode() not in backup.read_bytes()
    for given, cause in (
        (None, "secret is not in"),
        (secret.upper(), "does not open"),
        ("short", "32 or more"),
    ):
        with pytest.raises(InputError, match=cause):
            start(tmp_path / "second", database=postgres_url, secret=given)
    for given, cause in ((None, "is encrypted"), (secret.upper(), "another secret")):
        with pytest.raises(InputError, match=cause):
            setup.restore(ServerSettings.load(dir=tmp_path / "second", secret=given), backup)
    assert [file.name for file in (tmp_path / "second").iterdir()] == ["rifl.db"]
    setup.restore(ServerSettings.load(dir=tmp_path / "second", secret=secret), backup)


def test_a_start_with_the_wrong_database_changes_no_file(tmp_path, postgres_url, on_sqlite):
    def files():
        return {file.name: file.read_bytes() for file in tmp_path.iterdir() if "rifl.db" not in file.name}

    Threaded(tmp_path, database=postgres_url).close()
    before = files()
    with pytest.raises(InputError, match=r"holds no coordinator\. Give the right --database"):
        start(tmp_path)
    with on_sqlite.db.engine.connect() as connection:
        (tmp_path / "rifl.db").unlink()
        connection.exec_driver_sql("VACUUM INTO ?", (str(tmp_path / "rifl.db"),))
    with pytest.raises(InputError, match="holds another coordinator"):
        start(tmp_path)
    assert files() == before


def test_a_database_that_is_not_utf8_is_refused(tmp_path, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE narrow ENCODING 'SQL_ASCII' TEMPLATE template0")
    with pytest.raises(InputError, match="encoding is SQL_ASCII"):
        start(tmp_path, database=postgres_url.rpartition("/")[0] + "/narrow")


def is_trusted(authority, host, root, folder):
    """A handshake in memory."""
    (folder / "chain.pem").write_text(certificates.issue(authority, [host]))
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cadata=root)
    serving.load_cert_chain(folder / "chain.pem")
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trusting.wrap_bio(down, up, server_hostname=host)
    for end in (client, serving.wrap_bio(up, down, server_side=True)):
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    with suppress(ssl.SSLCertVerificationError):
        client.do_handshake()
        return True
    return False


def test_the_authority_vouches_for_its_own_names_only_and_each_successor_is_trusted(tmp_path):
    hosts = certificates.own_hosts("https://rifl.example")
    first = certificates.new_authority(hosts)
    third = certificates.successor(certificates.successor(first, hosts), hosts)
    old, new = certificates.root_of(first), certificates.root_of(third)
    for authority, root in ((first, old), (third, old), (third, new)):
        assert all(is_trusted(authority, host, root, tmp_path) for host in hosts)
        assert not any(is_trusted(authority, host, root, tmp_path) for host in ("bank.example", "192.0.2.1"))
    assert not is_trusted(first, "rifl.example", new, tmp_path)
    moved = certificates.constrained(first, ["moved.example"])
    assert is_trusted(moved, "moved.example", certificates.root_of(moved), tmp_path)
    assert certificates.constrained(first, hosts) == first


def test_sites_and_profiles_outlive_a_new_authority_and_sites_drop_the_old(tmp_path):
    def rotate():
        before = ssl.get_server_certificate(("127.0.0.1", hub.port))
        identity.rotate_authority(hub.db, "test")
        until(lambda: ssl.get_server_certificate(("127.0.0.1", hub.port)) != before)

    with Threaded(tmp_path / "coordinator") as hub, Hospitals(hub, tmp_path).add() as site:
        rotate()
        stale = inbox.carry_out(hub.db, site.identity.site)
        rotate()
        for _ in range(2):
            serving.run_once(site)
        newest = hub.client_for(hub.profile).create_token("New").profile.authority
        assert site.identity.authority == newest != hub.profile.authority
        serving.act_on(site, stale)
        assert site.identity.authority == newest
