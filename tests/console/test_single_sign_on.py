"""Single sign-on, in a browser, against oidc-provider: a real OpenID provider, on another host name."""

import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from rifl.errors import RefusedError
from rifl_server import certificates
from rifl_server.console.single_sign_on import person
from rifl_server.settings import ServerSettings
from tests.conftest import required
from tests.harness import free_port
from tests.report.browser import FLAGS
from tests.server.support import Threaded

PROVIDER = Path(__file__).with_name("provider")
CLIENT = {"oidc_client_id": "rifl", "oidc_roles": '{"board": "reader", "statistics": "analyst"}'}


@pytest.fixture
def hub(tmp_path):
    required(shutil.which("node") and (PROVIDER / "node_modules").exists(), "Node.js with oidc-provider")
    authority, port = certificates.new_authority(), free_port()
    (tmp_path / "provider.pem").write_text(certificates.issue(authority, ["localhost"]))
    (tmp_path / "authority.pem").write_text(certificates.root_of(authority))
    trust = {"oidc_issuer": f"https://localhost:{port}", "oidc_authority": tmp_path / "authority.pem"}
    with Threaded(tmp_path / "hub", oidc_client_secret="the test's secret", **CLIENT, **trust) as made:
        command = [
            "node",
            "serve.js",
            str(port),
            tmp_path / "provider.pem",
            f"{made.url}/console/single-sign-on/back",
        ]
        assert made.web.get("/console/single-sign-on").status_code == 502  # the provider is not up yet
        with subprocess.Popen(command, cwd=PROVIDER, stdout=subprocess.PIPE, text=True) as provider:
            try:
                assert "ready\n" in provider.stdout
                yield made
            finally:
                provider.kill()


def test_the_provider_signs_people_in_with_the_role_of_their_groups(hub, chromium, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")

    def sign_in(login):
        page = browser.new_context(ignore_https_errors=True).new_page()
        page.on("request", lambda request: visited.append(request.url))
        page.goto(f"{hub.url}/console/sites")
        page.get_by_role("link", name="Sign in with your institution").click()
        page.fill("[name=login]", login)
        page.fill("[name=password]", "any")
        page.get_by_role("button", name="Sign-in").click()
        page.get_by_role("button", name="Continue").click()
        return page

    visited = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = sign_in("board+statistics")
        expect(page.get_by_role("heading", name="Sites", exact=True)).to_be_visible()
        expect(page.get_by_role("banner")).to_contain_text("board+statistics@example.org · analyst")
        (way_back,) = (url for url in visited if "/back?" in url)
        assert hub.web.get(way_back).status_code == page.goto(way_back).status == 401

        hub.client.revoke_token(hub.client.tokens()[-1].id)
        page.goto(f"{hub.url}/console/")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        expect(sign_in("canteen").get_by_role("alert")).to_contain_text("canteen@example.org has no role")
    assert [entry.actor for entry in hub.audit() if entry.action == "session.started"] == [
        "board+statistics@example.org"
    ]


def test_a_role_comes_from_a_whole_value_of_any_claim_and_a_name_must_be_verified():
    nested = ServerSettings.load(oidc_role_claim="realm.roles", **CLIENT)
    assert person({"email": "a@b", "realm": {"roles": "board"}}, nested) == ("a@b", "reader")
    assert person({"email": "a@b", "realm.roles": ["statistics"]}, nested) == ("a@b", "analyst")
    for claims in (
        {"email": "a@b", "realm": {"roles": "cardboard"}},
        {"email": "a@b", "realm": "board"},
        {"email": "a@b", "email_verified": False, "realm": {"roles": "board"}},
        {"realm": {"roles": "board"}},
    ):
        with pytest.raises(RefusedError):
            person(claims, nested)
