"""Coordinators, and scripted sites that can send what a real agent never would. Benchmarks use them too."""

import os
import ssl
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, suppress

import httpx
import numpy as np

from rifl.client import Client
from rifl.disclosure.summaries import RegressionSummary
from rifl.study.features import FEATURES
from rifl.study.study import Study
from rifl.wire import http, keys
from rifl.wire.api import Profile
from rifl.wire.documents import Envelope
from rifl.wire.messages import DELIVERIES_PATH, INBOX_PATH, UPLOAD_PATHS, Delivery, Inbox, Invitation
from rifl.wire.outbound import Acknowledgement, Answer, Enrolment, Notice, Records, Reply
from tests.harness import free_port


def unique(prefix):
    return f"{prefix} {uuid.uuid4().hex[:8]}"


def make_study(sites, terms=2, **fields):
    covariates = [{"column": f"x{index}"} for index in range(terms)]
    model = {"family": "logistic", "outcome": {"column": "died"}, "covariates": covariates}
    names = sites and [getattr(site, "name", site) for site in sites]
    return Study.parse({"name": unique("Study"), "sites": names, "model": model} | fields, "The study")


def make_summary(seed, terms=2, effect=0.5):
    """A simulated site's estimates."""
    rng = np.random.default_rng(seed)
    cov = np.cov(rng.normal(size=(terms, 40 * terms))).reshape(terms, terms) / 100
    coef = rng.multivariate_normal(np.full(terms, effect), cov)
    names = [f"x{index}" for index in range(terms)]
    return RegressionSummary(n=2000, events=600, terms=names, coef=coef.tolist(), cov=cov.tolist())


def until(ready, patience=120):
    deadline = time.monotonic() + patience
    while not (value := ready()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class Site:
    def __init__(self, coordinator, name=None, features=FEATURES):
        self.coordinator, self.name, self.key = coordinator, name or unique("Site"), keys.Key()
        self.features = features

    def enrolment(self, **options):
        return self.enrolment_with(self.coordinator.client.invite(self.name, **options).text)

    def enrolment_with(self, invitation):
        secret = Invitation.from_text(invitation).secret
        return keys.sign(Enrolment(secret=secret, public_key=self.key.public), self.key)

    def enrol(self, **options):
        self.upload(self.enrolment(**options)).raise_for_status()
        return self

    def answer(self, study, seed=0, terms=2, effect=0.5, **fields):
        content = fields or {"summary": make_summary(seed, terms, effect)}
        answer = {"study": study.hash, "round": 1, "site": self.name} | content
        reply = Reply(**{name: answer.pop(name) for name in Reply.model_fields if name in answer})
        return keys.sign(Answer(replies=[reply], **answer), self.key)

    def acknowledgement(self, study):
        return keys.sign(Acknowledgement(study=study.hash, site=self.name), self.key)

    def notice(self, study, sequence=1, delay="awaiting_approval", **fields):
        notice = Notice(study=study.hash, round=1, site=self.name, sequence=sequence, delay=delay, **fields)
        return keys.sign(notice, self.key)

    def records(self, study, **fields):
        return keys.sign(Records(study=study.hash, site=self.name, **fields), self.key)

    def delivery(self, study):
        reply = self.coordinator.send(self.request("GET", f"{DELIVERIES_PATH}/{study.hash}"))
        return Delivery.model_validate_json(reply.raise_for_status().content)

    def request(self, method, path, body=b""):
        request = httpx.Request(method, self.coordinator.url + path, content=body)
        http.sign_request(
            http.RawRequest(method, str(request.url), request.headers), body, self.key, self.features
        )
        return request

    def upload_request(self, envelope):
        return self.request("POST", UPLOAD_PATHS[envelope.kind], envelope.to_bytes())

    def upload(self, envelope):
        return self.coordinator.send(self.upload_request(envelope))

    def receipt_for(self, answer):
        return Envelope.model_validate_json(self.upload(answer).raise_for_status().content)

    def poll(self, after="", wait=0):
        return self.coordinator.send(self.request("GET", f"{INBOX_PATH}?after={after}&wait={wait}"))

    def inbox(self):
        return Inbox.model_validate_json(self.poll().raise_for_status().content)


class Coordinator(ExitStack):
    """What both kinds share: the operator's client, and plain HTTPS."""

    def connect(self, profile_path, address=None):
        """`address` is where this replica listens, if that is not the public address."""
        self.profile_path, self.profile = profile_path, Profile.from_file(profile_path)
        self.url, self.address = self.profile.url, httpx.URL(address or self.profile.url)
        self.trust = ssl.create_default_context(cadata=self.profile.authority)
        self.web = self.enter_context(
            httpx.Client(base_url=self.address, verify=self.trust, trust_env=False, timeout=120)
        )
        self.client = self.client_for(self.profile)

    def client_for(self, profile):
        return self.enter_context(Client(profile, trust_env=False))

    def send(self, request):
        request.url = request.url.copy_with(scheme=self.address.scheme, netloc=self.address.netloc)
        return self.web.send(request)

    def call(self, method, path, token=None, **options):
        headers = {"authorization": f"Bearer {token or self.profile.token}"} | options.pop("headers", {})
        return self.web.request(method, path, headers=headers, **options)

    def page(self, path, token=None):
        """Of the console."""
        self.web.post("/console/sign-in", data={"token": token or self.profile.token})
        page = self.web.get(f"/console{path}").text
        self.web.cookies.clear()
        return page

    def sites(self, count):
        return [Site(self).enrol() for _ in range(count)]

    def open_study(self, sites, **fields):
        return self.client.create_study(make_study(sites, **fields))

    def answered_study(self, sites, **fields):
        study = self.open_study(sites, **fields)
        for seed, site in enumerate(sites):
            site.receipt_for(site.answer(study, seed))
        return study

    def audit(self):
        return list(self.client.audit())


class Threaded(Coordinator):
    """A real server with TLS in this process. It has no worker: `analyse` does that job."""

    def __init__(self, folder, replica_of=None, **options):
        from rifl_server.serving import Replica
        from rifl_server.settings import ServerSettings

        super().__init__()
        defaults = {
            "port": 0,
            "workers": 0,
            "failures_per_minute": 10**6,
            "url": replica_of and replica_of.url,
        }
        self.settings = ServerSettings.load(dir=folder, **defaults | options)
        self.replica = Replica(self.settings)
        self.db, self.port = self.replica.db, self.replica.listener.getsockname()[1]
        thread = threading.Thread(target=self.replica.run_until_stopped)
        thread.start()
        self.callback(thread.join)
        self.callback(setattr, self.replica, "should_exit", True)
        address = f"{'http' if self.settings.behind_proxy else 'https'}://127.0.0.1:{self.port}"
        self.connect(replica_of.profile_path if replica_of else self.settings.operator_profile, address)

    def audit_head(self):
        from rifl_server.store.database import AUDIT_HEAD

        with self.db.read() as tx:
            return tx.execute(AUDIT_HEAD).one()

    def analyse(self):
        from rifl_server.service import jobs
        from rifl_server.worker import compute

        while claim := jobs.claim(self.db, 60):
            jobs.finish(self.db, claim, compute(claim.job))

    def published_study(self, sites, **fields):
        study = self.answered_study(sites, **fields)
        self.analyse()
        return study


class Process(Coordinator):
    """`rifl-server run`, which can be killed and started again."""

    def __init__(self, folder, prefix=(), **settings):
        """`prefix` is a command to run it under."""
        super().__init__()
        self.prefix = prefix
        folder.mkdir(exist_ok=True)
        self.folder, self.log = folder, folder / "log"
        settings = {"dir": folder, "port": free_port()} | settings
        self.port = settings["port"]
        own = {
            f"RIFL_SERVER_{name.upper()}": str(value) for name, value in settings.items() if value is not None
        }
        self.environment = os.environ | own
        self.start()
        self.callback(self.kill)

    def start(self):
        with self.log.open("ab") as log:
            command = [*self.prefix, sys.executable, "-m", "rifl_server", "run"]
            self.process = subprocess.Popen(command, env=self.environment, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def ready(self):
        profile_path = self.folder / "operator.json"
        until(lambda: self._alive() and profile_path.exists())
        self.connect(profile_path, f"https://127.0.0.1:{self.port}")
        until(self.answers)
        return self

    def answers(self):
        with suppress(httpx.TransportError):
            return self._alive() and self.web.get("/ready").is_success

    def _alive(self):
        assert self.process.poll() is None, self.log.read_text()[-2000:]
        return True
