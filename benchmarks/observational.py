"""Imputation beside R's mice, and a weighted Cox study beside scikit-learn with lifelines, in CPU time."""

import subprocess
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from benchmarks.timing import heading, row, seconds
from rifl.study.study import Study
from rifl_agent.release.drafting import Drafter
from rifl_agent.storage.config import Config
from rifl_agent.storage.source import Source

MICE = """d <- read.csv(commandArgs(TRUE)[1])
cat(sum(system.time(mice::mice(d, m = 10, maxit = 10, method = "pmm", printFlag = FALSE))[1:2]))"""


def cpu(work, repeats=3):
    """The least CPU seconds, over all threads."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def site(file, model, **fields):
    """All that a site does: read its file, run the steps, fit, and protect the answer."""
    study = Study.parse({"name": "Benchmark", "model": model, **fields}, "The study")
    config = Config(datasets={"default": Source(path=file)})
    (draft,) = Drafter(study, "site", config, Path(), b"secret").drafts()
    assert draft.reply.summary, draft.detail
    return draft.reply.summary


def with_gaps(folder, n):
    """An outcome and 14 covariates, of which nine are 20% missing."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 14)) + 0.7 * rng.standard_normal((n, 1))
    frame = (
        pd.DataFrame(x.round(4))
        .add_prefix("x")
        .assign(y=1 * (rng.logistic(size=n) < x[:, :3].sum(1) / 3 - 1))
    )
    frame.iloc[:, :9] = frame.iloc[:, :9].mask(rng.random((n, 9)) < 0.2)
    frame.to_csv(file := folder / f"{n}.csv", index=False)
    return file


def imputing(file, imputations=10):
    covariates = [{"column": f"x{j}"} for j in range(14)]
    model = {"family": "logistic", "outcome": {"column": "y"}, "covariates": covariates}
    return site(file, model | {"missing": {"imputations": imputations, "sweeps": 10}})


def peak(work):
    tracemalloc.start()
    work()
    megabytes = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return megabytes


def imputation(folder):
    small, large = with_gaps(folder, 20_000), with_gaps(folder, 200_000)
    ours, tenfold = cpu(lambda: imputing(small), 4), cpu(lambda: imputing(large), 2)
    theirs = float(subprocess.run(["Rscript", "-e", MICE, small], capture_output=True, check=True).stdout)
    what = "10 imputations of 10 sweeps, 20,000 rows by 15; with reading, 10 fits and noise"
    beside = f"mice, imputing alone: {seconds(theirs)}; {theirs / ours:.0f}x"
    row(what, seconds(ours), beside, "20x", theirs >= 20 * ours)
    row(
        "The same, 200,000 rows",
        seconds(tenfold),
        f"{tenfold / ours:.1f}x as long",
        "12x",
        tenfold <= 12 * ours,
    )
    few, many = (peak(lambda m=m: imputing(small, m)) for m in (5, 20))
    beside = f"{few:.1f} MB for 5; one copy is {20_000 * 15 * 8 / 2**20:.1f} MB"
    row(
        "Peak of arrays, 20 imputations of 20,000 rows",
        f"{many:.1f} MB",
        beside,
        "no growth",
        many < 1.05 * few,
    )


def weighted_cox(folder, n=1_000_000):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 14)).round(4)
    x[:, :5] = x[:, :5] > 0.5
    severity = x @ np.linspace(-0.3, 0.3, 14)
    treated = rng.random(n) < expit(severity)
    failure, censoring = rng.exponential(np.exp(0.3 * treated - severity)), rng.exponential(0.5, n)
    frame = pd.DataFrame(x).add_prefix("x")
    confounders = [*frame]
    frame = frame.assign(
        a=1 * treated, time=np.ceil(365 * np.minimum(failure, censoring)), y=1 * (failure < censoring)
    )
    frame.to_parquet(file := folder / "cohort.parquet")
    model = {
        "family": "cox",
        "outcome": {"column": "y", "time": "time"},
        "covariates": [{"column": "a", "levels": ["0", "1"]}],
        "propensity": {"treatment": "a", "covariates": [{"column": name} for name in confounders]},
    }
    found = {}

    def ours():
        found["ours"] = site(file, model).coef[0]

    def theirs():
        """With no robust variance, which lifelines finds in quadratic time, and no diagnostics."""
        data = pd.read_parquet(file)
        scores = (
            LogisticRegression(C=np.inf).fit(data[confounders], data["a"]).predict_proba(data[confounders])
        )
        data["w"] = np.where(data["a"], scores[:, 0], scores[:, 1])
        with warnings.catch_warnings(action="ignore"):
            fitted = CoxPHFitter().fit(data[["a", "time", "y", "w"]], "time", "y", weights_col="w")
        found["theirs"] = fitted.params_["a"]

    own, peers = cpu(ours), cpu(theirs, 1)
    assert abs(found["ours"] - found["theirs"]) < 2e-3, found
    beside = f"scikit-learn and lifelines: {seconds(peers)}; {peers / own:.1f}x"
    row(
        f"Overlap-weighted Cox study, {n:,} rows, 14 confounders",
        seconds(own),
        beside,
        "5x",
        peers >= 5 * own,
    )


if __name__ == "__main__":
    heading("Imputation and propensity weights")
    with tempfile.TemporaryDirectory() as scratch:
        weighted_cox(Path(scratch))
        imputation(Path(scratch))
