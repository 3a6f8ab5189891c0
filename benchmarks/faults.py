"""A consortium under faults: python -m benchmarks.faults [FAULTS] [SEED] [postgresql|sqlite].

Two replicas share a database behind a proxy that drops replies. Each fault strikes a new study. It exits with
an error if anything was lost, repeated or changed.
"""

import random
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil

from benchmarks.timing import heading, row
from rifl.client import Client
from rifl.errors import RefusedError, UnreachableError
from rifl.verification import verify
from rifl.wire.api import verify_audit
from rifl.wire.documents import Envelope
from rifl.wire.messages import INBOX_PATH, Closure, Inbox, Receipt
from rifl_agent.storage.site import Site
from rifl_agent.sync import history
from rifl_server import certificates, setup
from rifl_server.settings import ServerSettings
from rifl_server.store.backup import back_up
from tests import harness
from tests.postgres import Postgres
from tests.server.support import Process, until

AGENTS = ((0, 1, 2), (3, 4), (5,))  # each process's sites; the last is the one that comes late
SITES, SEEDS = 6, 5
MIX = {
    "kill_agent": 2,
    "kill_replica": 2,
    "kill_worker": 2,
    "crash_database": 1,
    "restore": 5,
    "outage": 2,
    "clock_jump": 2,
    "hang_workers": 2,
    "full_disk": 2,
}
DROPPED_SHARE = 0.15
SHORT_ROUND = 12  # seconds
PATIENCE = 300


class Proxy(ThreadingHTTPServer):
    """Ends TLS, picks a replica at random, and keeps every receipt and result that a replica gave."""

    def __init__(self, folder, rng):
        super().__init__(("127.0.0.1", 0), Relay)
        self.url, self.rng = f"https://127.0.0.1:{self.server_port}", rng
        self.ports, self.receipts, self.dropping, self.dropped = [], set(), 0, 0
        self.results = defaultdict(set)  # their digests, by the study's hash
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
        if self.path == "/v1/site/answers" and reply.status_code == 200:
            proxy.receipts.add(Envelope.model_validate_json(reply.content).unverified(Receipt))
        if self.path.startswith(INBOX_PATH) and reply.status_code == 200:
            for envelope in Inbox.model_validate_json(reply.content).closures:
                proxy.results[(closure := envelope.unverified(Closure)).study].add(closure.result)
        if self.command == "POST" and proxy.rng.random() < proxy.dropping:
            proxy.dropped += 1
            raise ConnectionError
        self.send_response_only(reply.status_code)
        reply.headers.pop("transfer-encoding", None)
        reply.headers["content-length"] = str(len(reply.content))
        for header in reply.headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.content)

    do_GET = do_POST = relay


class Agent:
    program = ("-m", "rifl_agent")

    def __init__(self, folder, names, client):
        self.homes = [folder / str(name) for name in names]
        for seed, home in zip(names, self.homes, strict=True):
            home.mkdir()
            harness.patients(seed).write_csv(home / "patients.csv")
            (home / "site.toml").write_text(
                f'[datasets.default]\npath = "patients.csv"\nsettle_seconds = 0\n{harness.STANDING_RULE}'
            )
            (home / "invitation.txt").write_text(client.invite(home.name).text)
        self.start()

    def start(self):
        command = [sys.executable, *self.program, "run", *self.homes]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def kill(self):
        self.process.kill()
        self.process.wait()


class HastyAgent(Agent):
    """It backs off for 3 s at most, not 60, or the run would mostly wait."""

    program = (
        "-c",
        "from rifl_agent.cli import app; from rifl_agent.sync import serving;"
        "serving.LONGEST_BACKOFF_SECONDS = 3; app()",
    )


def patiently(call, *arguments, **options):
    def attempt():
        with suppress(UnreachableError):
            return call(*arguments, **options)

    return until(attempt, PATIENCE)


class Consortium(ExitStack):
    """Each name in MIX is a method that creates one study and strikes it."""

    def __init__(self, rng, kind):
        super().__init__()
        self.rng, self.studies, self.backups, self.shut_out = rng, [], [], 0
        self.kind = kind

    def start(self):
        rng = self.rng
        self.folder = folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.postgres = self.enter_context(Postgres()) if self.kind == "postgresql" else None
        self.home, self.database = folder / "coordinator", self.postgres and self.postgres.new_database()
        self.proxy = Proxy(folder, random.Random(rng.random()))
        self.set_clock(0)
        clock = [sys.executable, "-m", "benchmarks.shifted_clock", folder / "clock"]
        settings = {"url": self.proxy.url, "behind_proxy": True, "authority": folder / "ca.pem"}
        settings |= {"database": self.database, "claim_seconds": 2, "requests_per_minute": 10**6}
        self.replicas = [self.enter_context(Process(self.home, clock, **settings)) for _ in range(2)]
        self.proxy.ports = [replica.port for replica in self.replicas]
        until((self.home / "operator.json").exists)
        self.client = self.enter_context(Client.from_profile(self.home / "operator.json", trust_env=False))
        self.agents = [HastyAgent(folder, sites, self.client) for sites in AGENTS]
        for agent in self.agents:
            self.callback(agent.kill)
        until(lambda: len(self.client.sites()) == SITES)

    def kill_agent(self):
        self.create()
        (agent := self.rng.choice(self.agents)).kill()
        agent.start()

    def kill_replica(self):
        self.create()
        (replica := self.rng.choice(self.replicas)).kill()
        replica.start()

    def kill_worker(self):
        self.create()
        self.worker_of(self.rng.choice(self.replicas)).kill()

    def hang_workers(self):
        workers = [self.worker_of(replica) for replica in self.replicas]
        for worker in workers:
            worker.suspend()
        self.until_published(self.create())
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.resume()

    def crash_database(self):
        self.create()
        if self.postgres:
            self.postgres.crash_and_restart()
        else:
            with self.stopped():
                pass

    def full_disk(self):
        """As the database sees one: its processes may not write past the start of any file."""

        def limit(size):
            for pid in writers:
                command = ["prlimit", f"--pid={pid}", f"--fsize={size}:"]
                subprocess.run(command, user=self.postgres and self.postgres.user, stderr=subprocess.DEVNULL)

        writers = [replica.process.pid for replica in self.replicas]
        if self.postgres:
            server = psutil.Process(
                int((self.postgres.folder / "data/postmaster.pid").read_text().split()[0])
            )
            writers = [process.pid for process in (server, *server.children())]
        self.create()
        limit(0)
        until(lambda: not self.is_ready(self.replicas[0]))
        time.sleep(2)
        limit("unlimited")
        if self.postgres:
            self.postgres.crash_and_restart()

    def restore(self):
        """The round closes without one site, which is the first to answer the restored coordinator."""
        with self.paused(self.agents[-1]):
            study = self.create()
            self.back_up()
            self.until_only_one_is_late(study)
            if self.rng.random() < 0.75:
                while self.status(study).state == "open":
                    with suppress(RefusedError, UnreachableError):
                        self.client.close_round(study.id)
                until(lambda: any(site.acknowledged for site in self.status(study).sites), PATIENCE)
                self.proxy.results[study.hash].add(patiently(self.client.result, study.id).digest)
            for replica in self.replicas:
                replica.kill()
        with self.paused(*self.agents[:-1]):
            with self.stopped():
                for file in self.home.glob("rifl.db*"):
                    file.unlink()
                self.database = self.postgres and self.postgres.new_database()
                setup.restore(self.settings, self.rng.choice(self.backups[-4:]))
            time.sleep(3)
        until(
            lambda: study.id in [found.id for found in patiently(lambda: [*self.client.studies()])], PATIENCE
        )

    def outage(self):
        with self.late_past_a_deadline(), self.stopped():
            time.sleep(SHORT_ROUND)

    def clock_jump(self):
        with self.late_past_a_deadline():
            self.set_clock(self.rng.choice([200, 86400]))
            time.sleep(3)
            self.set_clock(0)

    @contextmanager
    def late_past_a_deadline(self):
        with self.paused(self.agents[-1]):
            study = self.create(deadline=f"{SHORT_ROUND}s")
            self.until_only_one_is_late(study)
            was_open = self.status(study).deadline.timestamp() > time.time() + 2
            yield
        self.until_published(study)
        self.shut_out += was_open and any("absent" in site.rounds for site in self.status(study).sites)

    @contextmanager
    def paused(self, *agents):
        for agent in agents:
            psutil.Process(agent.process.pid).suspend()
        yield
        for agent in agents:
            psutil.Process(agent.process.pid).resume()

    @contextmanager
    def stopped(self):
        for replica in self.replicas:
            replica.kill()
        yield
        for replica in self.replicas:
            replica.environment["RIFL_SERVER_DATABASE"] = self.database or ""
            replica.start()
        self.until_ready()

    @property
    def settings(self):
        return ServerSettings.load(dir=self.home, database=self.database)

    def create(self, **fields):
        number = len(self.studies)
        study = harness.study(seed=number % SEEDS, **fields)
        self.studies.append(patiently(self.client.create_study, study, key=f"study {number}"))
        time.sleep(self.rng.uniform(0, 0.4))
        return self.studies[-1]

    def back_up(self):
        self.backups.append(self.folder / f"backup-{len(self.backups)}")
        with closing(patiently(setup.existing, self.settings)) as db:
            back_up(db, self.backups[-1])

    def set_clock(self, ahead):
        (self.folder / "next-clock").write_text(str(ahead))
        (self.folder / "next-clock").replace(self.folder / "clock")

    def status(self, study):
        """A restored coordinator lacks a study until a site returns it."""

        def known():
            with suppress(UnreachableError, RefusedError):
                return self.client.status(study.id)

        return until(known, PATIENCE)

    def until_only_one_is_late(self, study):
        until(lambda: time.sleep(0.1) or len(self.status(study).waiting_for) <= 1, PATIENCE)

    def until_published(self, study):
        until(lambda: time.sleep(0.1) or self.status(study).state in ("published", "disputed"), PATIENCE)

    def until_ready(self):
        """A fault during start-up would test little."""
        until(lambda: time.sleep(0.1) or all(map(self.is_ready, self.replicas)), PATIENCE)

    def is_ready(self, replica):
        if replica.process.poll() is not None:  # it started while the database was down
            replica.start()
        with suppress(httpx.TransportError):
            return self.proxy.upstream.get(f"http://127.0.0.1:{replica.port}/ready").is_success

    def worker_of(self, replica):
        def running():
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(replica.process.pid).children()
                return next((child for child in children if child.status() != psutil.STATUS_ZOMBIE), None)

        return until(running)


def run(consortium, count):
    consortium.start()
    client, proxy, rng = consortium.client, consortium.proxy, consortium.rng
    undisturbed = [client.wait(consortium.create().id).targets for _ in range(SEEDS)]
    consortium.back_up()
    proxy.dropping = DROPPED_SHARE
    faults = rng.sample([*Counter(MIX).elements()] * -(-count // sum(MIX.values())), count)
    for number, fault in enumerate(faults, start=1):
        print(f"{number} of {count}: {fault}", file=sys.stderr)
        consortium.until_ready()
        getattr(consortium, fault)()
        consortium.until_published(consortium.studies[-2])
        if number % 10 == 0:
            consortium.back_up()

    studies = consortium.studies
    for study in studies:
        until(lambda study=study: all(site.acknowledged for site in consortium.status(study).sites), PATIENCE)
    bundles = [patiently(client.bundle, study.id) for study in studies]
    kept = {answer.digest for bundle in bundles for answer in bundle.answers}
    results = [verify(bundle, key=client.profile.coordinator_key) for bundle in bundles]
    for result in results:
        proxy.results[result.run.hash].add(result.digest)
    whole = [result for result in results if all(site.status == "ok" for site in result.sites)]
    verify_audit(client.audit())
    stored = Counter()
    for home in (home for agent in consortium.agents for home in agent.homes):
        with Site(home) as site:
            stored.update(study.state for study in history.studies(site))
    assert len(proxy.receipts) >= len(studies) * (SITES - 1) * 0.9  # a killed replica may keep one to itself
    found = {
        f"Receipted answers lost, of {len(proxy.receipts)}": sum(
            r.answer not in kept for r in proxy.receipts
        ),
        f"Studies with two results, of {len(studies)}": sum(len(seen) > 1 for seen in proxy.results.values()),
        "Studies created twice": len(list(client.studies())) - len(studies),
        "Sites' copies missing or disputed": len(studies) * SITES - stored["result stored"],
        "Rounds that an outage or a clock jump closed on a site": consortium.shut_out,
        f"Results unlike the undisturbed run's, of {len(whole)} with every site": sum(
            result.targets != undisturbed[result.seed] for result in whole
        ),
    }
    row("Faults", str(count), ", ".join(f"{kind} {n}" for kind, n in sorted(Counter(faults).items())))
    row("Replies dropped", str(proxy.dropped))
    for what, number in found.items():
        row(what, str(number), "", "0", number == 0)
    return any(found.values())


if __name__ == "__main__":
    count, seed, kind = [*sys.argv[1:], *("100", "0", "postgresql")[len(sys.argv) - 1 :]]
    heading(f"Faults, on {kind}")
    with Consortium(random.Random(int(seed)), kind) as running:
        sys.exit(run(running, int(count)))
