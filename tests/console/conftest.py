import re
import ssl
import uuid
from contextlib import ExitStack

import httpx
import pytest


class Visit(httpx.Client):
    """A browser without scripts."""

    def __init__(self, profile):
        trust = ssl.create_default_context(cadata=profile.authority)
        super().__init__(base_url=f"{profile.url}/console", verify=trust, trust_env=False, timeout=60)

    def form_token(self):
        return re.search(r'name="form_token" value="(\w+)"', self.get("/").text)[1]

    def submit(self, path, **fields):
        return self.post(path, data={"form_token": self.form_token(), **fields})


@pytest.fixture
def visit(consortium):
    """`visit(role)` is signed in with a new token, as `.token`; `visit()` is a stranger."""

    def start(role=None):
        browser = stack.enter_context(Visit(consortium.client.profile))
        if role:
            browser.token = consortium.client.create_token(f"{role} {uuid.uuid4().hex[:6]}", role)
            assert browser.post("/sign-in", data={"token": browser.token.profile.token}).status_code == 303
        return browser

    with ExitStack() as stack:
        yield start
