"""A hospital's console and a mail server, both real and on loopback."""

import email
import email.policy
import json
import re
import ssl
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import trustme
import uvicorn
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from typer.testing import CliRunner

from rifl_agent import cli
from rifl_agent.console.app import create
from tests.harness import free_port


def eventually(found, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def agent(site, *arguments):
    done = CliRunner().invoke(cli.app, [*arguments, "--dir", str(site.folder)])
    assert done.exit_code == 0, done.output
    return done.stdout


def add_steward(site, name="Dr Ada Obi", email="ada@hospital.example"):
    return json.loads(agent(site, "steward", "add", name, "--email", email, "--json"))


def append_settings(site, text):
    path = site.folder / "site.toml"
    path.write_text(f"{path.read_text()}\n{text}")


class Mailbox:
    """Takes mail only after STARTTLS and a login."""

    def __init__(self, folder):
        self.messages, self.port, self.authority = [], free_port(), folder / "mail-ca.pem"
        authority, self.tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(self.tls)
        authority.cert_pem.write_to_path(self.authority)

    @property
    def settings(self):
        return (
            f'[network]\nca_bundle = "{self.authority}"\n[mail]\nhost = "127.0.0.1"\nport = {self.port}\n'
            'sender = "rifl@hospital.example"\nuser = "rifl"\npassword_env = "TEST_MAIL_PASSWORD"\n'
        )

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def subjects(self):
        return [message["Subject"].partition(":")[0] for message in self.messages]


@pytest.fixture
def mailbox(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_MAIL_PASSWORD", "secret")
    box = Mailbox(tmp_path)
    server = Controller(
        box,
        "127.0.0.1",
        box.port,
        tls_context=box.tls,
        require_starttls=True,
        auth_required=True,
        authenticator=lambda *given: AuthResult(success=given[-1].password == b"secret", handled=False),
    )
    server.start()
    yield box
    server.stop()


class Visit(httpx.Client):
    """A browser without scripts."""

    def fields(self, path):
        """The hidden ones of a page, once its check of the data is ready."""
        page = eventually(lambda: "being checked" not in (text := self.get(path).text) and text)
        return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page))

    def submit(self, path, **fields):
        return self.post(path, data=self.fields("/password") | fields)


@contextmanager
def serving(site):
    append_settings(site, f"[console]\nport = {free_port()}\n")
    own = site.config.console
    server = uvicorn.Server(uvicorn.Config(create(site.folder), port=own.port, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run)
    thread.start()
    eventually(lambda: server.started)
    yield own.address
    server.should_exit = True
    thread.join()


@pytest.fixture
def visit():
    """`visit(site)` is a stranger at its console, and `visit(site, steward)` is signed in."""

    def start(site, steward=None):
        if site not in addresses:
            addresses[site] = stack.enter_context(serving(site))
        browser = stack.enter_context(Visit(base_url=addresses[site], trust_env=False, timeout=60))
        if steward:
            assert browser.post("/sign-in", data=steward).status_code == 303
        return browser

    addresses = {}
    with ExitStack() as stack:
        yield start
