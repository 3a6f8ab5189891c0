"""Release 0.1.0, taken from git, runs a consortium. Today's code opens its folders and finishes its work.

Only the commands and the documented Python API are used, as an operator or a hospital would use them.
"""

import base64
import hashlib
import json
import os
import shutil
import ssl
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography import x509
from typer.testing import CliRunner

import rifl
from rifl.cli.main import app as analyst_app
from rifl.errors import RefusedError, UnreachableError
from rifl.verification import verify
from rifl_agent.cli import app as agent_app
from rifl_agent.storage.site import Site
from rifl_server.cli import app as server_app
from tests.conftest import required
from tests.harness import command, free_port
from tests.server.support import until

RELEASE = "b1976fc190e9f6d26f95e65b7cea58bfd7cd1993"  # 0.1.0
PACKAGES = ("shared", "server", "site_agent")
# The simulated drug's log odds ratio, and the risk difference that follows from it.
TRUTH = {"regression": -0.7, "tate after one": -0.144, "tate after two": -0.144}


def invoke(app, *arguments):
    done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def limits(targets):
    return [(target["name"], target["interval"]["lower"], target["interval"]["upper"]) for target in targets]


@pytest.fixture(scope="module")
def released(tmp_path_factory, pytestconfig):
    code = pytestconfig.cache.mkdir(RELEASE)  # so that Numba compiles the release only once
    folder, port = tmp_path_factory.mktemp("made"), free_port()
    archive = subprocess.run(
        ["git", "archive", RELEASE, *PACKAGES], cwd=Path(__file__).parents[2], capture_output=True
    )
    required(archive.returncode == 0, f"The git history, with commit {RELEASE},")
    subprocess.run(["tar", "-x", "-C", code], input=archive.stdout, check=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(code / package) for package in PACKAGES)}
    command(sys.executable, Path(__file__).with_name("make_with_0_1_0.py"), folder, port, env=environment)
    facts = json.loads((folder / "facts.json").read_text())
    assert Path(facts["source"]).is_relative_to(code)
    return SimpleNamespace(folder=folder, port=port, **facts)


@pytest.fixture(params=["folder", "back-up"])
def upgraded(request, released, tmp_path):
    """A copy of all that the release made, with today's coordinator running at the same address."""
    folder = shutil.copytree(released.folder, tmp_path / "copy")
    home = folder / "coordinator"
    if request.param == "back-up":
        shutil.move(home / "operator.json", folder)
        shutil.rmtree(home)
        invoke(server_app, "restore", folder / "backup", "--dir", home)
    else:
        shutil.copy(home / "operator.json", folder)
    run = [sys.executable, "-m", "rifl_server", "run", "--dir", home, "--port", str(released.port)]
    with subprocess.Popen(run) as server, rifl.Client.from_profile(folder / "ada.json") as client:

        def is_up():
            assert server.poll() is None
            with suppress(UnreachableError):
                return client.sites()

        try:
            until(is_up)
            yield Upgraded(folder, client)
        finally:
            server.terminate()


class Upgraded:
    def __init__(self, folder, client):
        self.folder, self.client = folder, client

    def agent(self, site, *arguments):
        return invoke(agent_app, *arguments, "--dir", self.folder / "sites" / site)

    def as_operator(self, *arguments):
        return invoke(analyst_app, *arguments, "--profile", self.folder / "operator.json")

    def run_agents(self):
        command(sys.executable, "-m", "rifl_agent", "run", "--once", *sorted(self.folder.glob("sites/*")))


def test_all_that_the_first_release_stored_opens_and_its_studies_finish(released, upgraded):
    check_results(released, upgraded)
    check_sites_offline(released, upgraded)
    finish_open_studies(released, upgraded)
    check_deliveries(released, upgraded)
    check_chains(released, upgraded)
    check_credentials(released, upgraded)
    check_keys(released, upgraded)


def check_results(released, upgraded):
    client, report = upgraded.client, upgraded.folder / "report.html"
    for old in released.results:
        label = ["--label", old["label"]] if old["label"] else []
        shown = upgraded.as_operator("study", "result", old["id"], *label, "--json", "--report", report)
        assert limits(json.loads(shown)["targets"]) == limits(old["targets"])
        signed = base64.urlsafe_b64decode(old["bundle"]["result"]["payload"])
        assert hashlib.sha256(signed).hexdigest() in report.read_text("utf-8")

        upgraded.as_operator("study", "bundle", old["id"], upgraded.folder / "bundle.json", *label)
        bundle = json.loads((upgraded.folder / "bundle.json").read_text())
        for part in ("keys", "plan", "answers", "result"):
            assert bundle[part] == old["bundle"][part]
        verify(client.bundle(old["id"], label=old["label"]), key=client.profile.coordinator_key)

    client.reanalyse(released.published, "strict again", alpha=0.01)
    again, strict = (client.wait(released.published, label=label) for label in ("strict again", "strict"))
    assert again.targets[0].status == strict.targets[0].status == "ok"


def check_sites_offline(released, upgraded):
    for site, ledger in released.ledgers.items():
        assert json.loads(upgraded.agent(site, "ledger", "verify", "--json")) == ledger
        shown = json.loads(upgraded.agent(site, "result", released.published, "--json"))
        assert limits(shown["targets"]) == limits(released.results[0]["targets"])


def finish_open_studies(released, upgraded):
    client = upgraded.client
    for _ in range(5):
        asked = {study: client.status(study) for study in released.open.values()}
        if not any(status.waiting_for for status in asked.values()):
            break
        upgraded.run_agents()
        # Also where 0.1.0 had an approval: what leaves may have changed since, so it may be asked for again.
        for study, before in asked.items():
            now = client.status(study)
            for site in now.waiting_for if now.round == before.round else ():
                upgraded.agent(site, "approve", study, "--yes")
    for name, study in released.open.items():
        target = client.wait(study, timeout=120).targets[0]
        assert target.interval.lower < TRUTH[name] < target.interval.upper < 0.2
        status = client.status(study)
        assert {state for site in status.sites for state in site.rounds} <= {"answered", "not_asked"}
        verify(client.bundle(study), key=client.profile.coordinator_key)


def check_deliveries(released, upgraded):
    upgraded.run_agents()
    for study in (released.published, released.undelivered, *released.open.values()):
        status = upgraded.client.status(study)
        assert all(site.acknowledged for site in status.sites) and not status.must_upgrade
        interval = upgraded.client.result(study).targets[0].interval
        for site in released.ledgers:
            shown = json.loads(upgraded.agent(site, "result", study, "--json"))
            assert limits(shown["targets"])[0][1:] == (interval.lower, interval.upper)


def check_chains(released, upgraded):
    upgraded.as_operator("audit", "verify", "--head", released.audit_head)
    for site, ledger in released.ledgers.items():
        now = json.loads(upgraded.agent(site, "ledger", "verify", "--noted", ledger["head"], "--json"))
        assert now["entries"] > ledger["entries"]


def check_credentials(released, upgraded):
    with rifl.Client.from_profile(upgraded.folder / "revoked.json") as revoked, pytest.raises(RefusedError):
        revoked.sites()
    upgraded.agent("Newcomer", "enrol", released.invitation)
    assert "Newcomer" in [site.name for site in upgraded.client.sites()]


def check_keys(released, upgraded):
    home = upgraded.folder / "coordinator"
    assert b"PRIVATE KEY" in (released.folder / "coordinator/rifl.db").read_bytes()
    assert not any(b"PRIVATE KEY" in file.read_bytes() for file in home.glob("rifl.db*"))
    authority = (home / "ca.pem").read_text()
    extensions = x509.load_pem_x509_certificate(authority.encode()).extensions
    assert extensions.get_extension_for_class(x509.NameConstraints).critical
    with Site(upgraded.folder / "sites/North") as site:
        assert site.identity.authority == authority

    address = ("127.0.0.1", released.port)
    presented = ssl.get_server_certificate(address)
    invoke(server_app, "rotate-authority", "--dir", home)
    until(lambda: ssl.get_server_certificate(address) != presented)
    with rifl.Client.from_profile(upgraded.folder / "ada.json") as old:  # with the authority of 0.1.0
        assert old.bundle(released.published)
    expiries = {token["expires_at"] for token in json.loads(upgraded.as_operator("token", "list", "--json"))}
    assert min(map(datetime.fromisoformat, expiries)) > datetime.now(UTC) + timedelta(days=364)


def test_the_back_up_also_migrates_in_postgresql(released, tmp_path, postgres_url):
    place = ["--dir", tmp_path, "--database", postgres_url]
    invoke(server_app, "restore", released.folder / "backup", *place)
    invoke(server_app, "carry-out", "East", tmp_path / "inbox.json", *place)
    inbox = json.loads((tmp_path / "inbox.json").read_text())
    assert (len(inbox["tasks"]), len(inbox["receipts"])) == (2, 3)
