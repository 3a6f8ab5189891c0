"""From a CSV file to a signed summary: speed beside pandas and the fastest peer fit, scaling and memory.

Usage: python -m benchmarks.site_data [ROWS]      (default 1,000,000; the data are simulated)
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.timing import best_of, command, heading, row, seconds
from rifl.disclosure.noise import Noise
from rifl.study.study import Study
from rifl.wire.keys import Key, sign
from rifl.wire.outbound import Answer
from rifl_agent.data.cohort import SiteData, prepare
from rifl_agent.data.reading import read
from rifl_agent.release.drafting import Drafter
from rifl_agent.storage.config import Config
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.source import Source

TERMS = 15
NUMBERS = [f"lab{at}" for at in range(11)]
CATEGORIES = {"sex": ["F", "M"], "stage": ["I", "II", "III", "IV"]}
COVARIATES = [{"column": name} for name in NUMBERS]
COVARIATES += [{"column": name, "levels": levels} for name, levels in CATEGORIES.items()]
STUDY = Study.parse(
    {
        "name": "Speed",
        "model": {"family": "logistic", "outcome": {"column": "died"}, "covariates": COVARIATES},
    },
    "The study",
)

# What an analyst would write. It runs both in this process and as a command.
PEER = """
import pandas as pd
frame = pd.read_csv(path, dtype={"sex": "category", "stage": "category"}).dropna()
y = frame.pop("died")
x = pd.get_dummies(frame, drop_first=True, dtype=float).to_numpy()
"""
PEER_FITS = {
    "glum": """
from glum import GeneralizedLinearRegressor
model = GeneralizedLinearRegressor(family="binomial", alpha=0, robust=False)
coef = model.fit(x, y.to_numpy(), store_covariance_matrix=True).coef_
""",
    "statsmodels": """
from statsmodels.discrete.discrete_model import Logit
from statsmodels.tools import add_constant
result = Logit(y.to_numpy(), add_constant(x)).fit(disp=0)
coef, cov = result.params[1:], result.cov_params()
""",
}


def write_patients(path, rows, unused=0):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, len(NUMBERS)))
    columns = dict(zip(NUMBERS, (50 + 10 * x).round(2).T, strict=True))
    for name, levels in CATEGORIES.items():
        columns[name] = pl.Series(levels).gather(rng.integers(len(levels), size=rows))
    columns["died"] = (rng.logistic(size=rows) < 0.2 * x.sum(axis=1) - 1).astype(np.int8)
    columns |= {f"unused{at}": columns[NUMBERS[at % len(NUMBERS)]] for at in range(unused)}
    pl.DataFrame(columns).write_csv(path)
    return path


def drafted(study, path, exact=False):
    config = Config(datasets={"default": Source(path=path)}, policy=Policy(exact=exact))
    (draft,) = Drafter(study, "site", config, Path(), b"secret").drafts()
    return draft


def signed_summary(path, key, exact=False):
    draft = drafted(STUDY, path, exact)
    reply = draft.reply
    assert reply.summary, draft.detail
    sign(Answer(study="0" * 64, round=1, site="site", replies=[reply]), key)
    return reply.summary


def peer(name, path):
    scope = {"path": path}
    exec(PEER + PEER_FITS[name], scope)
    return scope["coef"]


def compare(what, ours, theirs, target):
    name = min(theirs, key=theirs.get)
    ratio = theirs[name] / ours
    beside = f"pandas and {name} {seconds(theirs[name])} ({ratio:.1f}x)"
    row(what, seconds(ours), beside, f"{target}x" if target else "", ratio >= target if target else None)


def in_process(path, rows, target):
    ours = partial(signed_summary, path, Key())
    # The default fit is bias-reduced, so it differs from the peers' by a term in 1/n.
    np.testing.assert_allclose(ours(exact=True).coef, peer("statsmodels", path), atol=30 / rows + 1e-6)
    taken = best_of(ours)
    theirs = {name: best_of(partial(peer, name, path), 1 if rows > 10_000 else 3) for name in PEER_FITS}
    compare(f"{rows:,} rows in process", taken, theirs, target)
    exact = best_of(partial(ours, exact=True))
    row("The same without protection", seconds(exact), f"protection adds {taken / exact - 1:.0%}")
    return taken


def fit_command(study, path):
    return min(command(["rifl-agent", "fit", study, path, "--json"]) for _ in range(2))


def large(folder, rows):
    study = folder / "study.json"
    study.write_bytes(STUDY.to_bytes())
    path = write_patients(folder / "large.csv", rows)
    taken = in_process(path, rows, target=3)
    wall, peak = fit_command(study, path)
    scripts = {name: f"path = {str(path)!r}{PEER}{fit}" for name, fit in PEER_FITS.items()}
    theirs = {name: command([sys.executable, "-c", script])[0] for name, script in scripts.items()}
    compare(f"{rows:,} rows by `rifl-agent fit`, start-up included", wall, theirs, target=3)

    _, wide_peak = fit_command(study, write_patients(folder / "unused.csv", rows, unused=45))
    beside = f"{peak:.0f} MB without them"
    row(
        "Peak memory with 45 unused columns",
        f"{wide_peak:.0f} MB",
        beside,
        "within 10%",
        wide_peak < 1.1 * peak,
    )

    tenfold = write_patients(folder / "tenfold.csv", 10 * rows)
    longer = best_of(partial(signed_summary, tenfold, Key()), 1)
    beside = f"{longer / taken:.1f} times as long"
    row(f"{10 * rows:,} rows in process", seconds(longer), beside, "12 times", longer <= 12 * taken)
    for count, used in (
        (rows, peak),
        (10 * rows, command(["rifl-agent", "fit", study, tenfold, "--json"])[1]),
    ):
        design = count * TERMS * 8 / 2**20
        limit = 2.5 * design + 400
        beside = f"design matrix {design:.0f} MB"
        row(f"Peak memory at {count:,} rows", f"{used:.0f} MB", beside, f"{limit:.0f} MB", used < limit)


def wide(folder, rows=1000, columns=5000):
    names = [f"gene{at}" for at in range(columns)]
    path = folder / "wide.csv"
    pl.DataFrame(np.random.default_rng(1).normal(size=(rows, columns + 1)).round(3), [*names, "y"]).write_csv(
        path
    )
    model = {
        "family": "gaussian",
        "outcome": {"column": "y"},
        "covariates": [{"column": name} for name in names],
    }
    study = Study.parse(
        {"name": "Wide", "analysis": "highdim", "model": model, "targets": names[:1]}, "The study"
    )
    (analysis,), source = study.analyses, Source(path=path)

    def design():
        table = read(analysis.uses_at("site"), source, Path())
        data = SiteData(table, source, source.physical(study.columns_at("site")), None)
        return prepare(analysis, "site", data, Policy(), Noise((b"secret",)), 0, last=True)

    ours = best_of(design)
    theirs = best_of(lambda: pd.read_csv(path).dropna().to_numpy())
    beside = f"pandas {seconds(theirs)} ({theirs / ours:.1f}x)"
    row(f"{rows:,} rows by {columns:,} columns, to the design matrix", seconds(ours), beside)


def main():
    heading(f"From CSV to signed summary, logistic, {TERMS} terms")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        in_process(write_patients(folder / "small.csv", 500), 500, target=None)
        large(folder, int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
        wide(folder)
    taken = min(command(["rifl-agent", "--help"])[0] for _ in range(5))
    row("`rifl-agent --help`", seconds(taken), "", "0.3 s", taken < 0.3)


if __name__ == "__main__":
    main()
