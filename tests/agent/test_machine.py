"""The site's folder, terminal and network."""

import errno
import os
import ssl
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from rifl.errors import InputError
from rifl.wire.transport import HttpClient
from rifl_agent.commands import doctor
from rifl_agent.storage.config import Config
from rifl_agent.storage.site import Site
from tests.harness import command, free_port


def test_no_output_replaces_the_sites_own_files(hospitals):
    site = hospitals.add()
    for own in "site.sqlite", "site.toml", "patients.csv", "keys/noise.secret":
        with pytest.raises(InputError, match="own files"):
            site.require_not_its_own(site.folder / "keys" / ".." / own)
    exchange = ("rifl-agent", "exchange", "--dir", site.folder, "--out")
    assert "own files" in command(*exchange, site.folder / "site.sqlite", ok=False).stderr
    assert site.verify_ledger()[0] == 1


def test_a_full_disk_and_an_emptied_store_are_named(hospitals, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    site = hospitals.add()
    site.store.close()
    (site.folder / "site.sqlite").write_bytes(b"")
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with Site(site.folder) as emptied:
        found = {finding.check: finding.detail for finding in doctor.examine(emptied) if not finding.ok}
    assert "No space left" in found["folder"] and "is empty, though" in found["ledger"]


def test_settings_from_powershell_and_output_under_a_code_page(tmp_path):
    (folder := tmp_path / "Łódź").mkdir()
    (folder / "site.toml").write_text("[datasets.default]\npath = 'ż.csv'\n", "utf-16")
    assert Config.read(folder).datasets["default"].path.name == "ż.csv"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "Łódź" in command("rifl-agent", "init", "--dir", folder, env=environment, encoding="utf-8").stdout


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.send_header("rifl-protocol", "1")
        self.end_headers()


def test_an_intermediate_is_trusted_and_loopback_skips_the_systems_proxy(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("httpx._utils.getproxies", lambda: {"https": f"http://127.0.0.1:{free_port()}"})
    intermediate, context = trustme.CA().create_child_ca(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    intermediate.issue_cert("127.0.0.1").configure_cert(context)
    intermediate.cert_pem.write_to_path(bundle := tmp_path / "proxy.pem")
    with HTTPServer(("127.0.0.1", 0), Hello) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        client = HttpClient(url, None, ca_bundle=bundle, ca_setting="", headers={})
        assert client.request("GET", "/") == b""
        client.close()
