"""The coordinator under load, on loopback with TLS: python -m benchmarks.coordinator [sqlite|postgresql]."""

import asyncio
import multiprocessing
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import uvloop

from benchmarks.timing import heading, row, seconds
from rifl.results.findings import SiteCopy
from rifl.wire import keys
from rifl.wire.messages import INBOX_PATH, Inbox
from tests.harness import free_port
from tests.postgres import Postgres
from tests.server.support import Process, Site, until

TERMS = 15


def wire(request):
    """Signed and encoded beforehand, so that the sender takes little of the two cores."""
    head = [b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
    return b"\r\n".join(
        [*head, *(b"%b: %b" % header for header in request.headers.raw), b"", request.content]
    )


class Line:
    """One kept-alive connection."""

    async def open(self, port, trust):
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust)
        return self

    async def ask(self, request):
        self.writer.write(request)
        head = await self.reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 20"), head
        length = head.partition(b"content-length: ")[2].partition(b"\r")[0]
        return await self.reader.readexactly(int(length or 0))


async def lines(port, trust, count):
    return await asyncio.gather(*(Line().open(port, trust) for _ in range(count)))


async def rate(port, trust, requests, connections):
    async def drain(line):
        for request in queue:
            await line.ask(request)

    queue, opened = iter(requests), await lines(port, trust, connections)
    start = time.perf_counter()
    await asyncio.gather(*map(drain, opened))
    return len(requests) / (time.perf_counter() - start)


def bare_server(place, port, certificate, threaded):
    """Commits the body with the coordinator's own driver and durability, and checks nothing."""
    import uvicorn
    from fastapi import FastAPI, Request
    from sqlalchemy import text

    from rifl_server.store.database import Database

    engine, app = Database(place).engine, FastAPI()
    turn = threading.Lock() if engine.name == "sqlite" else nullcontext()  # SQLite's own waiting is slow
    insert = text("INSERT INTO bare VALUES (:body)")
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS bare (body TEXT)")

    def commit(body):
        with turn, engine.connect() as connection:
            connection.execute(insert, {"body": body})

    @app.post("/v1/site/answers")
    async def upload(request: Request):
        body = (await request.body()).decode()
        await asyncio.to_thread(commit, body) if threaded else commit(body)
        return {}

    uvicorn.run(app, port=port, ssl_certfile=certificate, log_level="warning")


def uploads(hub, sites, place):
    def signed_answers():
        study = hub.open_study(sites, terms=TERMS)
        made.append(study.id)
        answers = (site.answer(study, seed, TERMS) for seed, site in enumerate(sites[1:]))
        return [wire(site.upload_request(answer)) for site, answer in zip(sites[1:], answers, strict=True)]

    made = []
    with ExitStack() as stack:
        ports = [free_port(), free_port()]
        for port, threaded in zip(ports, (False, True), strict=True):
            arguments = (place, port, hub.folder / "tls.pem", threaded)
            process = multiprocessing.get_context("spawn").Process(target=bare_server, args=arguments)
            process.start()
            stack.callback(process.kill)
            until(lambda port=port: listens(hub, port))
        for connections in (32, 1):
            rates = []
            for _ in range(3):
                requests = signed_answers()
                rates.append(
                    [uvloop.run(rate(port, hub.trust, requests, connections)) for port in (hub.port, *ports)]
                )
            ours, *bare = np.max(rates, axis=0)
            ratio = ours / max(bare)
            what = f"Signed {TERMS}-term uploads, {connections} at a time"
            row(
                what,
                f"{ours:.0f} per s",
                f"bare: {max(bare):.0f} per s, ratio {ratio:.2f}",
                "ratio 0.5",
                ratio >= 0.5,
            )
    for study_id in made:
        hub.client.cancel(study_id)


def listens(hub, port):
    with suppress(httpx.TransportError):
        return hub.web.get(f"https://127.0.0.1:{port}/")


async def waiting_agents(hub, sites):
    cursors = [site.inbox().cursor for site in sites]
    requests = [
        wire(site.request("GET", f"{INBOX_PATH}?after={c}&wait=25"))
        for site, c in zip(sites, cursors, strict=True)
    ]
    opened = await lines(hub.port, hub.trust, len(sites))
    polls = asyncio.gather(*(line.ask(request) for line, request in zip(opened, requests, strict=True)))
    held = f"rifl_waiting_requests {len(sites)}.0"
    await asyncio.to_thread(until, lambda: held in hub.call("GET", "/metrics").text)
    parent = psutil.Process(hub.process.pid)
    own, *workers = (process.memory_info().rss / 2**20 for process in (parent, *parent.children()))
    total = own + sum(workers)
    what = f"Resident memory with {len(sites)} waiting agents"
    row(what, f"{total:.0f} MB", f"of which the worker: {sum(workers):.0f} MB", "500 MB", total < 500)
    start = time.perf_counter()
    study = await asyncio.to_thread(hub.open_study, sites)
    inboxes = await polls
    row(f"A new study reaches all {len(sites)}", seconds(time.perf_counter() - start))
    assert all(Inbox.model_validate_json(inbox).tasks for inbox in inboxes)
    hub.client.cancel(study.id)


def time_to_copies(hub, sites):
    def verified_copy(site):
        cursor = ""
        while True:
            if reply := site.poll(cursor, 25).raise_for_status().content:
                inbox = Inbox.model_validate_json(reply)
                cursor = inbox.cursor
                for delivery in inbox.deliveries:
                    copy = keys.verify(delivery.site_copy, SiteCopy, hub.profile.coordinator_key)
                    assert copy.study == study.hash
                    return time.perf_counter()

    study = hub.open_study(sites, terms=TERMS)
    *early, last = answers_to(study, sites)
    with ThreadPoolExecutor(len(sites)) as pool:
        arrivals = pool.map(verified_copy, sites)
        for site, answer in zip(sites, early, strict=False):
            site.receipt_for(answer)
        start = time.perf_counter()
        sites[-1].receipt_for(last)
        elapsed = max(arrivals) - start
    for site in sites:
        site.upload(site.acknowledgement(study)).raise_for_status()
    return elapsed


def answers_to(study, sites):
    """A fifth of the sites differ."""
    return [
        site.answer(study, seed, TERMS, effect=0.5 if seed % 5 else 0.9) for seed, site in enumerate(sites)
    ]


def reads_during_analysis(hub, sites):
    study, times = hub.open_study(sites, terms=TERMS), []
    for site, answer in zip(sites, answers_to(study, sites), strict=True):
        site.receipt_for(answer)
    start, state = time.perf_counter(), "analysing"
    while state == "analysing":
        for path in ("/v1/studies", "/v1/sites", f"/v1/studies/{study.id}"):
            asked = time.perf_counter()
            reply = hub.call("GET", path).raise_for_status()
            times.append(time.perf_counter() - asked)
        state = reply.json()["state"]
    assert state == "published"
    slowest = np.percentile(times, 99)
    beside = f"{len(times)} reads in {seconds(time.perf_counter() - start)}"
    row(
        f"Reads during a {len(sites)}-site analysis, 99th percentile",
        seconds(slowest),
        beside,
        "100 ms",
        slowest < 0.1,
    )


def measure(folder, database):
    with Process(folder, database=database, requests_per_minute=10**6).ready() as hub:
        with ThreadPoolExecutor(8) as pool:
            sites = list(pool.map(Site.enrol, [Site(hub) for _ in range(500)]))
        _, *times = (time_to_copies(hub, sites[:16]) for _ in range(4))  # the first may compile kernels
        what = f"16 sites, {TERMS} terms: last upload to last verified copy, worst of 3"
        row(what, seconds(max(times)), "", "1 s", max(times) < 1)
        uvloop.run(waiting_agents(hub, sites))
        uploads(hub, sites, database or folder / "rifl.db")
        reads_during_analysis(hub, sites[:300])


if __name__ == "__main__":
    for kind in sys.argv[1:] or ("sqlite", "postgresql"):
        heading(f"Coordinator on {'SQLite' if kind == 'sqlite' else 'PostgreSQL'}")
        with (
            tempfile.TemporaryDirectory() as scratch,
            nullcontext() if kind == "sqlite" else Postgres() as postgres,
        ):
            measure(Path(scratch), postgres and postgres.new_database())
