import re
import ssl
import uuid
from contextlib import ExitStack
from html.parser import HTMLParser

import httpx
import pytest

from tests.server.support import Threaded


class Page(HTMLParser):
    """Its words, and what each of its forms would send."""

    def __init__(self, reply):
        super().__init__()
        self.reply, self.forms, self.invalid, self.focus = reply, {}, [], None
        self._form, self._words, self._box, self._select = {}, [], None, None
        self.feed(reply.text)
        self.words = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name = given.get("name")
        if "aria-invalid" in given:
            self.invalid.append(given["id"].removeprefix("f-"))
        if "autofocus" in given:
            self.focus = given["id"].removeprefix("f-")
        if tag == "form":
            self._form = {}
            if given.get("method") == "post":
                self.forms[given["action"].removeprefix("/console")] = self._form
        elif tag == "input" and name and (given.get("type") != "checkbox" or "checked" in given):
            self._form[name] = given.get("value", "")
        elif tag == "textarea":
            self._box = name or given["id"]
            self._form[self._box] = ""
        elif tag == "select":
            self._select = name
        elif tag == "option" and ("selected" in given or self._select not in self._form):
            self._form[self._select] = given["value"]

    def handle_data(self, data):
        self._words.append(data)
        if self._box:
            self._form[self._box] = data.removeprefix("\n").replace("\n", "\r\n")

    def handle_endtag(self, _):
        self._box = None


class Visit(httpx.Client):
    """A browser without scripts."""

    def __init__(self, profile):
        trust = ssl.create_default_context(cadata=profile.authority)
        super().__init__(base_url=f"{profile.url}/console", verify=trust, trust_env=False, timeout=60)

    def form_token(self):
        return re.search(r'name="form_token" value="(\w+)"', self.get("/").text)[1]

    def submit(self, path, **fields):
        return self.post(path, data={"form_token": self.form_token(), **fields})

    def open(self, path, **query):
        return Page(self.get(path, params=query or None, follow_redirects=True))

    def press(self, page, action, changes=(), **others):
        """A form of that page, as it stands but for these changes."""
        fields = page.forms[action] | dict(changes) | others
        return Page(self.post(action, data=fields, follow_redirects=True))


@pytest.fixture(scope="session")
def coordinator(tmp_path_factory):
    """For scripted sites."""
    with Threaded(tmp_path_factory.mktemp("console")) as running:
        yield running


@pytest.fixture
def operator(coordinator):
    with Visit(coordinator.profile) as browser:
        browser.post("/sign-in", data={"token": coordinator.profile.token})
        yield browser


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
