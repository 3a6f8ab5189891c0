"""The coordinator at its limits, on loopback: python -m benchmarks.bounds [PART ...].

Memory is the resident size of the coordinator and its workers together, sampled 20 times a second.
"""

import json
import multiprocessing
import resource
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil

from benchmarks.faults import Agent
from benchmarks.timing import heading, row, seconds
from rifl import limits
from rifl.disclosure.summaries import RegressionSummary
from rifl.wire import keys
from rifl.wire.messages import Plan
from rifl.wire.outbound import Answer
from rifl_server.service import cost
from rifl_server.worker import Job, compute
from tests import harness
from tests.server.support import Process, Site, make_study, until

CAP_MEGABYTES = 2048
MODEL = {"family": "logistic", "outcome": {"column": "y"}, "covariates": [{"column": "x"}]}


class Peak:
    def __init__(self, hub, workers=True):
        self._process, self._workers, self._done = psutil.Process(hub.process.pid), workers, threading.Event()
        self.megabytes = self.start = self._now()

    def __enter__(self):
        threading.Thread(target=self._sample, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._done.set()

    def report(self, what):
        row(what, f"{self.megabytes:.0f} MB", "", f"{CAP_MEGABYTES} MB", self.megabytes < CAP_MEGABYTES)

    def _sample(self):
        while not self._done.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                self.megabytes = max(self.megabytes, self._now())

    def _now(self):
        children = self._process.children() if self._workers else ()
        return sum(process.memory_info().rss for process in (self._process, *children)) / 2**20


def cpu_seconds(hub):
    return sum(psutil.Process(hub.process.pid).cpu_times()[:2])


def agents(folder, files="1024:"):
    """`rifl-agent run`, 250 sites to a process, each with its own folder, key, fit and connection."""
    settings = {"prefix": ["prlimit", f"--nofile={files}"]}
    with Process(folder / "hub", **settings).ready() as hub, Peak(hub) as peak, ExitStack() as stack:
        for first in range(0, limits.SITES, 250):
            stack.callback(Agent(folder, range(first, first + 250), hub.client).kill)
        until(lambda: time.sleep(2) or len(hub.client.sites()) == limits.SITES, 900)
        start, used = time.perf_counter(), cpu_seconds(hub)
        study = hub.client.create_study(harness.study())
        result = hub.client.wait(study.id, timeout=1800)
        until(lambda: time.sleep(2) or all(s.acknowledged for s in hub.client.status(study.id).sites), 1800)
        count = sum(site.status == "ok" for site in result.sites)
        beside = (
            f"{seconds(time.perf_counter() - start)}; the coordinator used {seconds(cpu_seconds(hub) - used)}"
        )
        what = f"Agents that answer and verify their copy, with open files limited to {files} (soft:hard)"
        row(what, str(count), beside, str(limits.SITES), count == limits.SITES)
        peak.report("Memory meanwhile")


def costly_bodies():
    def study(**fields):
        return {"name": "Refused", "model": MODEL} | fields

    def model(covariates):
        return MODEL | {"covariates": covariates}

    narrow = model([{"column": f"x{at}"} for at in range(200)])
    levels = [str(level) for level in range(190)]
    return {
        "2,000,000 bad covariates": study(model=model([{}] * 2_000_000)),
        "8,000,000 numbers": study(targets=[0] * 8_000_000),
        "1,000,000 nulls": study(analysis={"kind": "maximin", "covariance": [[None] * 1000] * 1000}),
        "1,000,000 numbers": study(analysis={"kind": "maximin", "covariance": [[0.5] * 1000] * 1000}),
        "119,000 unknown fields and 900,000 numbers": study(
            analysis={"kind": "maximin", "covariance": [[0.5] * 1000] * 900},
            **{f"field{at}": 0 for at in range(119_000)},
        ),
        "380,000 levels": study(model=model([{"column": f"x{at}", "levels": levels} for at in range(2000)])),
        "100 analyses of 200 terms": study(
            analyses=[{"name": str(at), "model": narrow} for at in range(100)]
        ),
        "a wrong target among 10,000 long names": study(
            model=model([{"column": f"{at}abcdefg" * 16} for at in range(10_000)]),
            analysis="highdim",
            targets=["abcdefg12" * 20],
        ),
        "a text of 15 MB": study(description="a" * 15_000_000),
    }


def bodies(folder):
    """Each goes to a new coordinator, since one that has grown would not need to grow again."""
    numbers = {
        "kind": "regression",
        "n": 1,
        "events": 1,
        "terms": ["x"],
        "coef": [1],
        "cov": [[None] * 1000] * 1000,
    }
    answer = {"format": 2, "study": "0" * 64, "round": 1, "site": "A", "replies": [{"summary": numbers}]}
    measured = {}
    for name, content in (costly_bodies() | {"an answer of 1,000,000 nulls": answer}).items():
        body = json.dumps(content, separators=(",", ":")).encode()
        with Process(folder / str(len(measured)), workers=0).ready() as hub:
            site, *_ = sites = hub.sites(3)
            site.receipt_for(site.answer(hub.open_study(sites)))
            with Peak(hub, workers=False) as peak:
                used = cpu_seconds(hub)
                if content is answer:
                    reply = site.upload(keys.seal(Answer.payload_type(), body, site.key))
                else:
                    reply = hub.call("POST", "/v1/studies", content=body)
                used = cpu_seconds(hub) - used
            assert reply.status_code == 422, name
            measured[name] = grown = peak.megabytes - peak.start
            met = used < 1 and grown < 200
            row(f"Refusing {name}", f"{seconds(used)} of processor, {grown:.0f} MB", "", "1 s, 200 MB", met)


def summary(seed, terms):
    """Two sites in five are off by three standard errors, which makes the searches longest."""
    coef = np.random.default_rng(seed).normal(0.8 if seed % 5 < 2 else 0.5, 0.1, terms)
    cov = np.eye(terms) / 100 + 1.234567890123e-5
    names = [f"x{index}" for index in range(terms)]
    return RegressionSummary(n=2000, events=600, terms=names, coef=coef.tolist(), cov=cov.tolist())


def heaviest(sites, fields):
    """The most terms that the limit allows."""
    allowed = (
        t
        for t in range(limits.TERMS, 0, -1)
        if cost.estimate(make_study(None, t, **fields), sites).is_within(cost.LIMIT)
    )
    return next(allowed)


HEAVY = {
    "longest": (1000, {"resamples": 10_000}),
    "widest": (150, {"targets": ["x0"], "agree_on": "model"}),
    "largest in result": (500, {"resamples": 100}),
}


def fairness(folder):
    with Process(folder, requests_per_minute=10**6).ready() as hub:
        with ThreadPoolExecutor(4) as pool:
            sites = list(pool.map(Site.enrol, [Site(hub) for _ in range(limits.SITES)]))
        hub.client.wait(hub.answered_study(sites[:3]).id)
        for name, (count, fields) in HEAVY.items():
            terms, times = heaviest(count, fields), []
            with Peak(hub) as peak:
                heavy = hub.open_study(sites[-count:], terms=terms, **fields)
                for seed, site in enumerate(sites[-count:]):
                    site.receipt_for(site.answer(heavy, summary=summary(seed, terms)))
                began = time.perf_counter()
                while not times or hub.client.status(heavy.id).state == "analysing":
                    if name == "longest" and len(times) == 20:  # the rest of it is more of the same
                        hub.client.cancel(heavy.id)
                        break
                    start = time.perf_counter()
                    hub.client.wait(hub.answered_study(sites[:3]).id)
                    times.append(time.perf_counter() - start)
                    time.sleep(2)
                took = time.perf_counter() - began
                if name != "longest":
                    assert sites[-1].delivery(heavy) and hub.client.result(heavy.id).targets
            what = (
                f"A 3-site study, from creation to result, beside the {name} ({count} sites, {terms} terms)"
            )
            beside = (
                f"median {seconds(np.median(times))} of {len(times)}; the large one ran for {seconds(took)}"
            )
            row(what, f"at worst {seconds(max(times))}", beside, "2 s", max(times) < 2)
            peak.report("Memory meanwhile")


def analysed(count, terms, fields):
    def job(count, terms, fields):
        sites = [Site(None) for _ in range(count)]
        study, roster = make_study(sites, terms, **fields), {site.name: site.key.public for site in sites}
        plan = Plan(
            id="0" * 16, name="Timed", study=study, roster=roster, seed=1, created_at=datetime.now(UTC)
        )
        frozen = SimpleNamespace(hash="0" * 64)
        answers = (site.answer(frozen, summary=summary(seed, terms)) for seed, site in enumerate(sites))
        return Job(plan=plan, study_hash=frozen.hash, answers=[one.to_bytes().decode() for one in answers])

    compute(job(50, 2, {"agree_on": "model"}))  # it loads the kernels
    before = psutil.Process().memory_info().rss / 2**20
    timed, start = job(count, terms, fields), time.process_time()
    assert compute(timed).payload
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before
    return cost.estimate(timed.plan.study, count), time.process_time() - start, grown


def estimates(_):
    """The rates were set on other sizes than these."""
    for count, terms, fields in [
        (24, 40, {}),
        (80, 150, {"targets": ["x0"], "agree_on": "model"}),
        (120, 30, {"resamples": 5000}),
        (250, 20, {"agree_on": "model"}),
        (700, 5, {"resamples": 2000}),
    ]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            estimate, took, grown = pool.submit(analysed, count, terms, fields).result()
        beside = f"estimated: {seconds(estimate.seconds)}, {estimate.megabytes:.0f} MB"
        row(
            f"Analysing {count} sites and {terms} terms, {fields}", f"{seconds(took)}, {grown:.0f} MB", beside
        )


PARTS = {
    "agents": agents,
    "crowded": partial(agents, files="1024:1024"),
    "bodies": bodies,
    "fairness": fairness,
    "cost": estimates,
}

if __name__ == "__main__":
    heading("The coordinator's limits")
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch))
