"""What a protocol of many analyses costs at a site, and what its report costs. The data are simulated.

Usage: python -m benchmarks.protocols [ROWS]      (default 1,000,000)
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import best_of, heading, row, seconds
from rifl.analyses.kind import SiteRound
from rifl.analyses.table import kind_of
from rifl.pipeline.prepared import Prepared
from rifl.simulation import stroke_trial
from rifl.simulation.in_memory import simulated_protection
from rifl_agent.data.reading import read
from rifl_agent.storage.source import Source
from tests.data.helpers import cohort_of
from tests.paper.offline import drafts, run, study_of

ANALYSES, NUMBERS = 20, 14


def many_analyses(rows, folder):
    """Twenty outcomes, each on an exposure and fourteen adjusters."""
    rng, path = np.random.default_rng(rows), folder / "patients.csv"
    table = {f"x{at}": rng.normal(size=rows).round(3) for at in range(NUMBERS)}
    table |= {f"y{at}": (rng.logistic(size=rows) < table["x0"] - 1).astype(int) for at in range(ANALYSES)}
    pl.DataFrame(table | {"arm": rng.choice(["a", "b"], rows)}).write_csv(path)
    covariates = [{"column": "arm", "levels": ["a", "b"]}, *({"column": f"x{at}"} for at in range(NUMBERS))]
    model = {"family": "logistic", "outcome": {"column": "y0"}, "covariates": covariates}
    analyses = [{"name": f"y{at}", "model": {"outcome": {"column": f"y{at}"}}} for at in range(ANALYSES)]
    study, one = (study_of(model=model, targets=["arm=b"], analyses=own) for own in (analyses, analyses[:1]))

    uses = [use for analysis in study.analyses for use in analysis.uses_at("here")]
    reading = best_of(lambda: read(uses, Source(path=path, settle_seconds=0), folder), 2)
    request = SiteRound(one.analyses[0], "here", protection=simulated_protection(one.analyses[0], "here", 1))
    sample = cohort_of(one, path).sample
    fit = best_of(lambda: kind_of("regression").answer(request, Prepared.of(sample)))
    whole = best_of(lambda: drafts(study, path, settle_seconds=0), 1)
    assert all(draft.reply.summary for draft in drafts(one, path, settle_seconds=0))
    parts = f"one read, {seconds(reading)}, and {ANALYSES} protected fits, {seconds(ANALYSES * fit)}"
    ratio = whole / (reading + ANALYSES * fit)
    row(f"{ANALYSES} analyses of {rows:,} rows", seconds(whole), f"{ratio:.2f} times {parts}")


def worked_example():
    study, tables = stroke_trial.protocol(1), stroke_trial.hospitals(1)
    result = run(study, tables)
    row("The worked example: a site of 3,000", seconds(best_of(lambda: drafts(study, tables["Hospital 1"]))))
    for name in ("report.html", "report.docx", "report.zip"):
        row(f"Its {name}", seconds(best_of(lambda name=name: result.file(name), 1)))


if __name__ == "__main__":
    heading("Protocols")
    with tempfile.TemporaryDirectory() as scratch:
        for size in (5000, int(sys.argv[1]) if sys.argv[1:] else 1_000_000):
            many_analyses(size, Path(scratch))
    worked_example()
