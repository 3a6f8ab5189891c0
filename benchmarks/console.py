"""The console of a large, simulated consortium: python -m benchmarks.console [sqlite|postgresql]."""

import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import urlencode

from benchmarks.timing import heading, row, seconds
from rifl.wire.api import TokenRequest
from rifl_server.service import access
from rifl_server.store import tables
from tests.console.conftest import Visit
from tests.postgres import Postgres
from tests.server.support import Site, Threaded

SITES, STUDIES, ENTRIES, PEOPLE = 1_000, 10_000, 100_000, 300
TARGET = 0.2
REPEATS = 7


def multiply(hub, study, count):
    """Older copies of a study's rows, since running so many would take hours."""
    ids = [f"{number:016x}" for number in range(count)]
    with hub.db.write() as tx:
        own = tx.execute(tables.studies.select().where(tables.studies.c.id == study.id)).mappings().one()
        copies = [
            {**own, "id": one, "hash": one * 4, "series": one * 4, "number": -at - 1, "name": f"Study {at}"}
            for at, one in enumerate(ids)
        ]
        tx.execute(tables.studies.insert(), copies)
        for table in (tables.plans, tables.members, tables.assignments):
            rows = tx.execute(table.select().where(table.c.study == study.id)).mappings().all()
            tx.execute(table.insert(), [{**each, "study": one} for one in ids for each in rows])


def populate(hub):
    sites = [Site(hub, f"Hospital {number}").enrol() for number in range(SITES)]
    small, large = hub.published_study(sites[:10]), hub.published_study(sites)
    cancelled = hub.client.cancel(hub.open_study(sites).id)
    running = [hub.open_study(sites) for _ in range(25)][-1]
    for seed, site in enumerate(sites[:400]):
        site.receipt_for(site.answer(running, seed))
    multiply(hub, small, STUDIES - 28)
    with hub.db.write() as tx:
        for number in range(PEOPLE):
            access.issue_token(tx, access.LOCAL, TokenRequest(name=f"Person {number}"))
    held = hub.audit_head().number
    with hub.db.write() as tx:
        for number in range(ENTRIES - held):
            tx.record(sites[number % SITES].name, "answer.accepted", f"{number // 10:016x}", "0" * 64)
    return {
        "Studies": "/",
        "Studies, searched and by name": "/?search=study+12&order=name",
        "Studies, last page by deadline": "/?order=deadline&page=400",
        "An open study of 1,000 sites": f"/studies/{running.id}",
        "A cancelled study of 1,000 sites": f"/studies/{cancelled.id}",
        "A published study of 1,000 sites": f"/studies/{large.id}",
        "Its protocol": f"/studies/{large.id}/protocol",
        "A result of 10 sites": f"/studies/{small.id}/result",
        "A result of 1,000 sites": f"/studies/{large.id}/result",
        "The form for a re-analysis": f"/studies/{large.id}/reanalyse",
        "The form for a study": "/studies/new",
        "A copy in that form": f"/studies/new?copy={large.id}",
        "Plan, for 1,000 sizes": "/plan?" + urlencode({"sizes": " ".join(map(str, range(100, 100 + SITES)))}),
        "Sites": "/sites",
        "Sites, searched": "/sites?search=hospital+9&order=seen",
        "A site": "/sites/one?name=Hospital+5",
        "People": "/people",
        "Audit log": "/audit",
        "Audit log, one site's oldest entry": "/audit?site=Hospital+5&action=site.enrolled",
        "Audit log, one person": "/audit?person=Person+7",
        "Audit log, by dates": "/audit?since=2020-01-01&until=2020-01-31",
        "Audit log, text that it lacks": "/audit?search=nowhere",
    }


def timed(browser, path):
    """Wall time, and this process's CPU time: the coordinator's and the client's, but not PostgreSQL's."""
    start, spent = time.perf_counter(), time.process_time()
    browser.get(path).raise_for_status()
    return time.perf_counter() - start, time.process_time() - spent


def main(engines=("sqlite", "postgresql")):
    for engine in engines:
        with (
            tempfile.TemporaryDirectory() as folder,
            Postgres() if engine == "postgresql" else nullcontext() as server,
            Threaded(
                Path(folder), database=server and server.new_database(), requests_per_minute=10**6
            ) as hub,
            Visit(hub.profile) as browser,
        ):
            pages = populate(hub)
            browser.post("/sign-in", data={"token": hub.profile.token})
            heading(f"Console on {engine}: {SITES:,} sites, {STUDIES:,} studies, {ENTRIES:,} audit entries")
            for name, path in pages.items():
                first, *later = (timed(browser, path) for _ in range(1 + REPEATS))
                wall, cpu = map(statistics.median, zip(*later, strict=True))
                beside = f"CPU {seconds(cpu)}; first time {seconds(first[0])}, CPU {seconds(first[1])}"
                row(name, seconds(wall), beside, seconds(TARGET), wall < TARGET)


if __name__ == "__main__":
    main(*filter(None, [sys.argv[1:]]))
