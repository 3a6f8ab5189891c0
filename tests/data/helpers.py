"""A small simulated hospital, and the shortest way to its cohort."""

import datetime
from pathlib import Path

import numpy as np
import polars as pl

from rifl.disclosure.noise import Noise
from rifl.study.study import Study
from rifl_agent.data.cohort import SiteData, prepare
from rifl_agent.data.patients import identified_rows
from rifl_agent.data.reading import read
from rifl_agent.release.drafting import Drafter
from rifl_agent.storage.config import Config
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.source import Source

N = 60
_rng = np.random.default_rng(4)
AGE = _rng.normal(70, 10, N).round(1)
COST = _rng.uniform(900, 9000, N).round(2)
MALE = _rng.integers(2, size=N)
DIED = _rng.integers(2, size=N)
DAYS = _rng.integers(1, 400, N)
_START = [datetime.date(2020, 1, 1) + datetime.timedelta(int(day)) for day in _rng.integers(300, size=N)]
PATIENTS = pl.DataFrame(
    {
        "id": np.arange(N) + 1001,
        "age": AGE,
        "cost": COST,
        "sex": np.array(["Féminin", "Masculin"])[MALE],
        "admitted": _START,
        "seen": [start + datetime.timedelta(int(days)) for start, days in zip(_START, DAYS, strict=True)],
        "died": DIED,
    }
)
SEX = {"column": "sex", "levels": ["Féminin", "Masculin"]}


def study_of(*covariates, family="gaussian", outcome=None, study=None, **model):
    covariates = [{"column": given} if isinstance(given, str) else given for given in covariates]
    model |= {"family": family, "outcome": outcome or {"column": "y"}, "covariates": covariates}
    return Study.parse({"name": "Test", "model": model, **(study or {})}, "The study")


SURVIVAL = study_of(
    "age", "cost", SEX, family="cox", outcome={"column": "died", "start_date": "admitted", "end_date": "seen"}
)


def cohort_of(study, path=None, site="here", **settings):
    """Without noise."""
    (analysis,), source = study.analyses, Source(path=path, **settings)
    table = read(analysis.uses_at(site), source, Path())
    data = SiteData(
        table, source, source.physical(study.columns_at(site)), identified_rows(table, source.identifier)
    )
    return prepare(analysis, site, data, Policy(exact=True), Noise((b"secret",)), seed=0)


def refusal(study, path=None, reason="bad_data", **settings):
    config = Config(datasets={"default": Source(path=path, **settings)})
    (draft,) = Drafter(study, "here", config, Path(), b"secret").drafts()
    assert draft.reply.refusal == reason
    return draft.detail


def assert_is_the_hospital(cohort):
    np.testing.assert_array_equal(cohort.sample.x, np.column_stack([AGE, COST, MALE]))
    np.testing.assert_array_equal(cohort.sample.y, DIED)
    np.testing.assert_array_equal(cohort.sample.time, DAYS)
    assert (cohort.flow.eligible, cohort.flow.missing) == (N, 0)
