"""A consortium under faults: python -m benchmarks.faults [KILLS] [SEED].

Two replicas share PostgreSQL behind a proxy that drops replies. Each kill lands just after a new study
is created. It exits with an error if anything was lost, repeated or changed.
"""

import random
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil

from benchmarks.timing import heading, row
from rifl.client import Client
from rifl.errors import UnreachableError
from rifl.verification import verify
from rifl.wire.api import verify_audit
from rifl.wire.documents import Envelope
from rifl.wire.messages import Receipt
from rifl_server import certificates
from tests import harness
from tests.postgres import Postgres
from tests.server.support import Process, until

AGENTS, SITES_EACH, SEEDS = 2, 3, 5
VICTIMS = ["agent"] * 9 + ["replica"] * 6 + ["worker"] * 4 + ["database"]
DROPPED_SHARE = 0.15


class Proxy(ThreadingHTTPServer):
    """Ends TLS, picks a replica at random, and keeps every receipt that a replica gave."""

    def __init__(self, folder, rng):
        super().__init__(("127.0.0.1", 0), Relay)
        self.url, self.rng = f"https://127.0.0.1:{self.server_port}", rng
        self.ports, self.receipts, self.dropping, self.dropped = [], set(), 0, 0
        authority = certificates.new_authority()
        (folder / "ca.pem").write_text(certificates.public_part(authority))
        (folder / "proxy.pem").write_text(certificates.issue(authority, ["127.0.0.1"]))
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(folder / "proxy.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.upstream = httpx.Client(trust_env=False, timeout=60)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Connections break all the time here."""


class Relay(BaseHTTPRequestHandler):
    protocol_version, wbufsize, disable_nagle_algorithm = "HTTP/1.1", -1, True

    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        for port in proxy.rng.sample(proxy.ports, len(proxy.ports)):
            with suppress(httpx.ConnectError):
                url = f"http://127.0.0.1:{port}{self.path}"
                reply = proxy.upstream.request(self.command, url, content=body, headers=self.headers.items())
                break
        else:
            raise ConnectionError
        if self.path == "/v1/site/answers" and reply.is_success:
            proxy.receipts.add(Envelope.model_validate_json(reply.content))
        if self.command == "POST" and proxy.rng.random() < proxy.dropping:
            proxy.dropped += 1
            raise ConnectionError
        self.send_response_only(reply.status_code)
        for header in reply.headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.content)

    do_GET = do_POST = relay


class Agent:
    def __init__(self, folder, names, client):
        self.homes = [folder / str(name) for name in names]
        for seed, home in zip(names, self.homes, strict=True):
            home.mkdir()
            harness.patients(seed).write_csv(home / "patients.csv")
            (home / "site.toml").write_text(
                f'[datasets.default]\npath = "patients.csv"\n{harness.STANDING_RULE}'
            )
            (home / "invitation.txt").write_text(client.invite(home.name).text)
        self.start()

    def start(self):
        command = [sys.executable, "-m", "rifl_agent", "run", *self.homes]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def kill(self):
        self.process.kill()
        self.process.wait()


def patiently(call, *arguments, **options):
    def attempt():
        with suppress(UnreachableError):
            return call(*arguments, **options)

    return until(attempt)


def run(stack, kills, rng):
    folder, postgres = (
        Path(stack.enter_context(tempfile.TemporaryDirectory())),
        stack.enter_context(Postgres()),
    )
    proxy = Proxy(folder, random.Random(rng.random()))
    settings = {"url": proxy.url, "behind_proxy": True, "authority": folder / "ca.pem", "claim_seconds": 2}
    settings |= {"database": postgres.new_database(), "requests_per_minute": 10**6}
    replicas = [stack.enter_context(Process(folder / "coordinator", **settings)) for _ in range(2)]
    proxy.ports = [replica.port for replica in replicas]
    profile = folder / "coordinator" / "operator.json"
    until(profile.exists)
    client = stack.enter_context(Client.from_profile(profile, trust_env=False))
    agents = [
        Agent(folder, range(first, first + SITES_EACH), client)
        for first in range(0, AGENTS * SITES_EACH, SITES_EACH)
    ]
    for agent in agents:
        stack.callback(agent.kill)
    until(lambda: len(client.sites()) == AGENTS * SITES_EACH)

    def create(number):
        return patiently(client.create_study, harness.study(seed=number % SEEDS), key=f"study {number}").id

    undisturbed = [client.wait(create(-SEEDS + seed)).targets for seed in range(SEEDS)]
    proxy.dropping, ids, victims = DROPPED_SHARE, [], Counter()
    for number, kind in enumerate(rng.sample(VICTIMS * (kills // len(VICTIMS) + 1), kills)):
        replica = rng.choice(replicas)
        until(partial(is_ready, proxy, replica))  # a kill during start-up would test little
        ids.append(create(number))
        time.sleep(rng.uniform(0, 0.4))
        if kind == "database":
            postgres.crash_and_restart()
        elif kind == "worker":
            until(partial(worker_of, replica)).kill()
        else:
            victim = replica if kind == "replica" else rng.choice(agents)
            victim.kill()
            victim.start()
        victims[kind] += 1
        until(lambda: patiently(client.status, ids[max(-3, -len(ids))]).state != "open", patience=300)

    for study_id in ids:
        until(lambda id=study_id: all(site.acknowledged for site in patiently(client.status, id).sites), 300)
    bundles = [patiently(client.bundle, study_id) for study_id in ids]
    kept = {answer.digest for bundle in bundles for answer in bundle.answers}
    hashes = {bundle.plan.digest for bundle in bundles}
    receipts = [
        receipt for envelope in proxy.receipts if (receipt := envelope.unverified(Receipt)).study in hashes
    ]
    assert len(receipts) >= kills * AGENTS * SITES_EACH * 0.9  # a killed replica may keep one to itself
    entries = list(client.audit())
    verify_audit(entries)
    published = Counter(entry.subject for entry in entries if entry.action == "study.published")
    results = [verify(bundle, key=client.profile.coordinator_key) for bundle in bundles]
    faults = {
        f"Acknowledged uploads lost, of {len(receipts)}": sum(r.answer not in kept for r in receipts),
        "Studies created twice": len(list(client.studies())) - SEEDS - kills,
        f"Results not published exactly once, of {kills}": sum(published[id] != 1 for id in ids),
        "Results unlike the undisturbed run's": sum(r.targets != undisturbed[r.seed] for r in results),
    }
    row("Kills", str(kills), ", ".join(f"{kind} {count}" for kind, count in sorted(victims.items())))
    row("Replies dropped", str(proxy.dropped))
    for what, count in faults.items():
        row(what, str(count), "", "0", count == 0)
    return any(faults.values())


def is_ready(proxy, replica):
    if replica.process.poll() is not None:  # it started while the database was down
        replica.start()
    with suppress(httpx.TransportError):
        return proxy.upstream.get(f"http://127.0.0.1:{replica.port}/ready").is_success


def worker_of(replica):
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(replica.process.pid).children()
        return next((child for child in children if child.status() != psutil.STATUS_ZOMBIE), None)


if __name__ == "__main__":
    kills, seed = (int(value) for value in [*sys.argv[1:], *("100", "0")[len(sys.argv) - 1 :]])
    heading("Faults")
    with ExitStack() as stack:
        sys.exit(run(stack, kills, random.Random(seed)))
