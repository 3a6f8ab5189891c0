"""Each feature as users meet it: through the commands, Python and REST, on simulated data.

No peer installs here that runs a federated study, so the baselines are the plain scripts named in each row.
"""

import os
import shutil
import ssl
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import polars as pl

import rifl
import rifl_agent
import rifl_server
from benchmarks.timing import best_of, command, heading, row, seconds
from rifl.rehearsal import Consortium, site_files
from rifl.verification import verify
from tests.harness import patients, study

META_ANALYSIS = """
import pandas, sys
from statsmodels.stats.meta_analysis import combine_effects
table = pandas.read_csv(sys.argv[1])
print(combine_effects(table.estimate, table.se**2).summary_frame())
"""
POOLED_FITS = """
import pandas, pathlib, sys
import statsmodels.formula.api as smf
for path in pathlib.Path(sys.argv[1]).iterdir():
    print(smf.logit("died ~ drug + age", pandas.read_csv(path)).fit(disp=0).params)
"""


def timed(what, *arguments, beside="", limit=None, repeats=2, **options):
    wall, peak = min(command(arguments, **options) for _ in range(repeats))
    row(
        what,
        f"{seconds(wall)}, {peak:.0f} MB",
        beside,
        f"{limit} s" if limit else "",
        wall < limit if limit else None,
    )


def baseline(name, script, argument):
    wall, peak = min(command([sys.executable, "-c", script, argument]) for _ in range(2))
    return f"{name}: {seconds(wall)}, {peak:.0f} MB"


def start_up(folder):
    heading("Start-up and the demo")
    for program in ("rifl", "rifl-agent", "rifl-server"):
        timed(f"`{program} --help`", program, "--help", limit=0.3, repeats=5)

    # A copy that cannot be written to: a file stands where each cache folder would go.
    for package in (rifl, rifl_agent, rifl_server):
        source = Path(package.__file__).parent
        copy = shutil.copytree(source, folder / "install" / source.name, ignore=lambda *_: ["__pycache__"])
        for inner in [copy, *(path for path in copy.rglob("*") if path.is_dir())]:
            (inner / "__pycache__").touch()
    home = {"PYTHONPATH": str(folder / "install"), "XDG_CACHE_HOME": str(folder / "cache")}
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | home
    timed("`rifl demo`, first run of a read-only install", "rifl", "demo", repeats=1, env=environment)
    assert list((folder / "cache").rglob("*.nbc")), "nothing was cached"
    timed("`rifl demo`, its second run", "rifl", "demo", limit=20, repeats=1, env=environment)
    timed("`rifl demo`", "rifl", "demo", limit=20)
    for analysis in ("highdim", "tate", "maximin"):
        timed(f"`rifl demo --analysis {analysis}`", "rifl", "demo", "--analysis", analysis)


def without_a_server(folder):
    heading("Commands without a server")
    for count in (12, 400):
        rng = np.random.default_rng(count)
        errors = rng.uniform(0.05, 0.3, count)
        estimates = rng.normal(0, errors) + 0.5 * (np.arange(count) < count // 4)
        table = folder / f"{count}.csv"
        pl.DataFrame({"site": np.arange(count), "estimate": estimates, "se": errors}).write_csv(table)
        in_python = best_of(partial(rifl.combine, estimates, std_errors=errors))
        row(f"`rifl.combine`, {count} sites", seconds(in_python))
        beside = baseline("statsmodels' pooling alone", META_ANALYSIS, table)
        timed(f"`rifl combine`, {count} sites", "rifl", "combine", table, beside=beside)
        timed("The same with `--report`", "rifl", "combine", table, "--report", folder / "report.html")
    timed("`rifl simulate`, 200 studies of 10 sites", "rifl", "simulate", "--replications", 200, repeats=1)


def a_study(folder, count, size):
    heading(f"A logistic study of {count} sites with {size:,} patients each")
    (folder / "data").mkdir(parents=True)
    for site in range(count):
        patients(site, size).write_csv(folder / "data" / f"site {site}.csv")
    spec, file = study(), folder / "study.json"
    file.write_bytes(spec.to_bytes())
    files = site_files(folder / "data")
    beside = baseline("the same fits in pandas and statsmodels", POOLED_FITS, folder / "data")
    timed("`rifl-agent fit`, every file", "rifl-agent", "fit", file, *files.values(), "--json", beside=beside)
    timed("`rifl rehearse`", "rifl", "rehearse", file, folder / "data", repeats=1)

    with Consortium(folder) as consortium:
        consortium.start_coordinator()
        consortium.start_agents(files, spec)
        client = consortium.client
        client.wait(client.create_study(spec).id)  # the agent and the worker load their code
        start = time.perf_counter()
        study_id = client.create_study(study()).id
        client.wait(study_id)
        row("Python: from creating the study to its verified result", seconds(time.perf_counter() - start))
        consortium.until(lambda: all(site.acknowledged for site in client.status(study_id).sites))
        bundle = client.bundle(study_id)
        row("Python: `verify`", seconds(best_of(partial(verify, bundle, key=client.profile.coordinator_key))))
        rest(client.profile, study_id)

        profile = ("--profile", folder / "coordinator/operator.json")
        (folder / "bundle.json").write_bytes(bundle.to_bytes())
        timed("`rifl study result`", "rifl", "study", "result", study_id, *profile)
        timed("`rifl verify`", "rifl", "verify", folder / "bundle.json", *profile)
        timed("`rifl-agent result`", "rifl-agent", "result", "--dir", folder / "sites/site 0")
        timed(
            "`rifl-server backup`",
            "rifl-server",
            "backup",
            folder / "copy",
            "--dir",
            folder / "coordinator",
            repeats=1,
        )


def rest(profile, study_id):
    options = {"headers": {"authorization": f"Bearer {profile.token}"}, "trust_env": False}
    with httpx.Client(verify=ssl.create_default_context(cadata=profile.authority), **options) as web:
        for path in ("", "/result", "/result.csv", "/report.html", "/bundle"):
            url = f"{profile.url}/v1/studies/{study_id}{path}"
            row(
                f"REST: `GET /v1/studies/ID{path}`",
                seconds(best_of(lambda url=url: web.get(url).raise_for_status())),
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        start_up(Path(scratch))
        without_a_server(Path(scratch))
        a_study(Path(scratch, "small"), 5, 300)
        a_study(Path(scratch, "large"), 150, 5000)
