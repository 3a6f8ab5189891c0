"""Behind nginx as the manual gives it, on PgBouncer, and on a machine that is short of disk or files."""

import json
import logging
import os
import re
import resource
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from rifl.wire.messages import INBOX_PATH
from rifl_agent.sync import history
from rifl_server import certificates
from rifl_server.store.backup import back_up
from tests.conftest import required
from tests.harness import Hospitals, free_port
from tests.server.support import Process, Threaded, until

MANUAL = Path(__file__).parents[2] / "docs/operator.md"


@contextmanager
def listening(port, program, *arguments, **options):
    def accepts():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    found = required(shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"), program)
    with subprocess.Popen([found, *arguments], **options) as process:
        try:
            yield until(accepts)
        finally:
            process.terminate()


def nginx(folder, port, upstream):
    """Only addresses and paths differ from the manual's."""
    (server,) = re.findall(r"```nginx\n(.*?)```", MANUAL.read_text(), re.S)
    server = server.replace("443", f"127.0.0.1:{port}").replace("8080", str(upstream))
    server = re.sub(r"/etc/ssl/\S+(?=;)", str(folder / "chain.pem"), server)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} "
        f"http {{ access_log off; {scratch} {server} }}"
    )
    return listening(port, "nginx", "-e", "stderr", "-c", folder / "nginx.conf")


def pgbouncer(postgres, port):
    """One session for all, wiped after each transaction, so that nothing can rely on keeping its own."""
    (postgres.folder / "users").write_text('"rifl" ""\n')
    (postgres.folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 2\n"
        "server_reset_query_always = 1\n"
    )
    return listening(port, "pgbouncer", "-q", "pgbouncer.ini", cwd=postgres.folder, user=postgres.user)


def test_a_study_runs_behind_nginx_on_pgbouncer(tmp_path, postgres, postgres_url, caplog):
    caplog.set_level(logging.INFO, "rifl_server")
    authority, public, pooled = certificates.new_authority(), free_port(), free_port()
    (tmp_path / "chain.pem").write_text(certificates.issue(authority, ["127.0.0.1"]))
    (tmp_path / "root.pem").write_text(certificates.root_of(authority))
    with ExitStack() as stack:
        stack.enter_context(pgbouncer(postgres, pooled))
        database = postgres_url.replace(f":{postgres.port}/", f":{pooled}/")
        settings = {
            "behind_proxy": True,
            "url": f"https://127.0.0.1:{public}",
            "authority": tmp_path / "root.pem",
        }
        hub = stack.enter_context(Threaded(tmp_path / "hub", database=database, **settings))
        stack.enter_context(nginx(tmp_path, public, hub.port))
        hub.connect(hub.profile_path)

        hospitals = Hospitals(hub, tmp_path)
        sites = [stack.enter_context(hospitals.add()) for _ in range(3)]
        study = hospitals.create(share_estimates=True)
        hospitals.run()
        hub.analyse()
        hospitals.run()
        assert {found.state for site in sites for found in history.studies(site)} == {"result stored"}
        assert "Finding" in hub.page(f"/studies/{study.id}/result")
        assert hub.call("POST", "/v1/studies", content=b" " * 2**24).status_code == 422
        back_up(hub.db, tmp_path / "backup")

        outside = httpx.HTTPTransport(verify=hub.trust, local_address="127.0.0.2")
        with httpx.Client(transport=outside, trust_env=False) as visitor:
            visitor.get(f"{hub.url}/docs", headers={"x-forwarded-for": "192.0.2.1"}).raise_for_status()
        logged = until(lambda: [record for record in caplog.records if record.message == "GET /docs"])
        assert logged[0].fields["address"] == "127.0.0.2"
    assert not [record for record in caplog.records if getattr(record, "fields", {}).get("status", 0) >= 500]


def test_it_serves_more_sites_than_it_has_files_and_is_not_ready_on_a_full_disk(tmp_path):
    with (
        Process(tmp_path, workers=0, prefix=["prlimit", "--nofile=100:150"]).ready() as hub,
        ExitStack() as stack,
    ):
        assert "sites past 22 take turns" in json.loads(hub.log.read_text().splitlines()[0])["message"]
        site, *_ = sites = hub.sites(3)
        poll = f"{INBOX_PATH}?after={site.inbox().cursor}&wait=25"
        for _ in range(160):
            client = stack.enter_context(httpx.Client(verify=hub.trust, trust_env=False))
            assert client.get(f"{hub.url}/health").is_success
        assert client.send(site.request("GET", poll)).status_code == 204

        study, process = hub.open_study(sites), psutil.Process(hub.process.pid)
        process.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        assert (hub.web.get("/ready").status_code, site.upload(site.answer(study)).status_code) == (503, 503)
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert hub.web.get("/ready").is_success and site.receipt_for(site.answer(study))
