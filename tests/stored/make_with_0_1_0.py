"""Run by release 0.1.0, not by today's code: a consortium of simulated patients, stopped mid-work.

Usage: make_with_0_1_0.py FOLDER PORT. `facts.json` in the folder says what that release saw.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import rifl
from rifl_agent.cli import app as agent_app
from rifl_server.cli import app as server_app

SOURCES, TARGET = ["North", "South", "East"], "Registry"
SITES = [*SOURCES, TARGET]
MODEL = {
    "family": "logistic",
    "outcome": {"column": "died"},
    "covariates": [{"column": "drug", "type": "categorical", "levels": ["no", "yes"]}, {"column": "age"}],
}
TATE = {"kind": "tate", "target_site": TARGET, "treatment": "drug"}
SETTINGS = '[datasets.default]\npath = "patients.csv"\n\n[policy]\nanalyses = ["regression", "tate"]\n'

folder, port = Path(sys.argv[1]), sys.argv[2]
home = folder / "coordinator"


def invoke(app, *arguments):
    done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def agent(site, *arguments):
    return invoke(agent_app, *arguments, "--dir", folder / "sites" / site)


def run(sites):
    for site in sites:
        agent(site, "run", "--once")


def approve(study, sites):
    for site in sites:
        agent(site, "approve", study, "--yes")


def make_site(name, seed, invitation):
    rng = np.random.default_rng(seed)
    drug, age = rng.random(600) < 0.5, rng.normal(65, 10, 600).round(3)
    died = rng.random(600) < 1 / (1 + np.exp(0.5 + 0.7 * drug - 0.03 * (age - 65)))
    rows = (f"{'yes' if d else 'no'},{a},{int(y)}\n" for d, a, y in zip(drug, age, died, strict=True))
    site = folder / "sites" / name
    site.mkdir(parents=True)
    (site / "patients.csv").write_text("drug,age,died\n" + "".join(rows))
    (site / "site.toml").write_text(SETTINGS)
    agent(name, "enrol", invitation)


def work(client):
    def create(name, **fields):
        return client.create_study({"name": name, "model": MODEL, "resamples": 100} | fields).id

    for seed, name in enumerate(SITES):
        make_site(name, seed, client.invite(name).text)
    for holder in ("ada", "revoked"):
        invoke(server_app, "token", holder, "--out", folder / f"{holder}.json", "--dir", home)
    client.revoke_token(client.tokens()[-1].id)

    published = create("Published", share_estimates=True)
    run(SITES)
    approve(published, SITES)
    run(SITES)
    client.wait(published)
    run(SITES)
    client.reanalyse(published, "strict", alpha=0.01)
    client.wait(published, label="strict")

    undelivered, regression = create("Published, but not fetched"), create("Half answered")
    after_one, after_two = (create(f"After round {number}", analysis=TATE) for number in (1, 2))
    run(SITES)
    approve(undelivered, SITES)
    approve(regression, ["North", "South"])
    approve(after_one, SOURCES)
    approve(after_two, SOURCES)
    run(SITES)  # the target comes last, and so finds the second rounds open
    approve(after_two, [TARGET])
    run([TARGET])
    client.wait(undelivered)
    approve(regression, ["East"])
    agent("South", "rotate-key")
    invoke(server_app, "rotate-key", "--dir", home)

    open_studies = {regression: 1, after_one: 2, after_two: 3}
    assert {id: client.status(id).round for id in open_studies} == open_studies
    assert client.status(regression).waiting_for == ["East", TARGET]
    results = [(published, None), (published, "strict"), (undelivered, None)]
    return {
        "source": rifl.__file__,
        "invitation": client.invite("Newcomer").text,
        "published": published,
        "undelivered": undelivered,
        "open": {"regression": regression, "tate after one": after_one, "tate after two": after_two},
        "results": [
            {
                "id": id,
                "label": label,
                "targets": json.loads(client.result(id, label=label).to_bytes())["targets"],
                "bundle": json.loads(client.bundle(id, label=label).to_bytes()),
            }
            for id, label in results
        ],
        "ledgers": {site: json.loads(agent(site, "ledger", "verify", "--json")) for site in SITES},
        "audit_head": list(client.audit())[-1].hash,
    }


command = [sys.executable, "-m", "rifl_server", "run", "--dir", home, "--port", port]
with subprocess.Popen(command) as server:
    try:
        while not (home / "operator.json").exists():
            assert server.poll() is None
            time.sleep(0.05)
        with rifl.Client.from_profile(home / "operator.json") as operator:
            (folder / "facts.json").write_text(json.dumps(work(operator)))
        invoke(server_app, "backup", folder / "backup", "--dir", home)
    finally:
        server.terminate()
