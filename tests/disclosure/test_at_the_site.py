"""What a site keeps, and what its gate lets through."""

import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from rifl.disclosure.summaries import RegressionSummary
from rifl.errors import TrustError
from rifl.wire.outbound import Answer
from rifl_agent.storage.site import Site
from rifl_agent.storage.store import Store
from rifl_agent.sync import serving
from tests.disclosure.analyst import SURVIVAL, flag, hospital, model

STORED = Path(__file__).parents[1] / "stored/0.1.0/site/site.sql"


def protocol():
    """Four adjustments, three other outcomes, three horizons and six subgroups."""
    drug, male, diabetes = map(flag, ("drug", "male", "diabetes"))
    adjusters = ["age", male, diabetes, "pressure"]
    models = [model(drug, *adjusters[:count]) for count in (0, 1, 2, 4)]
    for family, column in ("logistic", "psychiatric"), ("gaussian", "pressure"), ("poisson", "days"):
        models.append(model(drug, "age", male, family=family, outcome={"column": column}))
    models += [model(drug, *adjusters, family="cox", outcome=SURVIVAL | {"horizon": h}) for h in (28, 30, 90)]
    groups = [{"column": column, "one_of": [value]} for column in ("male", "diabetes") for value in "01"]
    groups += [{"column": "age", "max": 64.9}, {"column": "age", "min": 65}]
    subgroups = [{"model": model(drug, "age"), "include": [group]} for group in groups]
    analyses = [*({"model": one} for one in models), *subgroups]
    return [{"name": f"Analysis {at}", **analysis} for at, analysis in enumerate(analyses)]


def with_gaps(seed, n):
    rng, table = np.random.default_rng(seed), hospital(seed, n)
    gapped = {name: np.where(rng.random(n) < 0.01, np.nan, column) for name, column in table.items()}
    return pl.DataFrame(gapped, nan_to_null=True)


@pytest.mark.parametrize("together", [True, False], ids=["one study", "sixteen studies"])
def test_an_ordinary_protocol_is_never_held(hospitals, together):
    sites = [hospitals.add(table=with_gaps(n, n)) for n in (150, 420)]
    hospitals.add("")  # it does not answer, so nothing is combined
    for fields in [{"analyses": protocol()}] if together else protocol():
        hospitals.create(targets=["drug=1"], **fields)
    for site in sites:
        serving.run_once(site)
        replies = [
            r for entry in site.ledger.find("answer") for r in entry.envelope.unverified(Answer).replies
        ]
        assert [reply.refusal for reply in replies] == [None] * 16
        assert all(reply.protected for reply in replies)


def test_the_gate_refuses_a_field_that_declares_no_rule(hospitals, monkeypatch):
    class Wider(RegressionSummary):
        oldest: float = 104

    monkeypatch.setattr("rifl.analyses.regression.site.RegressionSummary", Wider)
    site, *_ = (hospitals.add() for _ in range(3))
    hospitals.create()
    with pytest.raises(TrustError, match="oldest declares no rule"):
        serving.run_once(site)
    assert not site.ledger.find("answer")


@pytest.mark.parametrize("existed", [False, True])
def test_a_sites_folder_ends_up_private(tmp_path, existed):
    folder = tmp_path / "site"
    if existed:
        folder.mkdir()
        (folder / "site.toml").touch()
        folder.chmod(0o755), (folder / "site.toml").chmod(0o644)
    with Site.create(folder) as site:
        site.noise_secret()
    paths = folder, *folder.rglob("*")
    assert {path.name: stat.S_IMODE(path.stat().st_mode) for path in paths} == {
        **dict.fromkeys(["site", "keys"], 0o700),
        **dict.fromkeys(["site.toml", "site.sqlite", "noise.secret"], 0o600),
    }


def test_a_migrated_store_keeps_no_trace_of_the_hashes_of_identifiers(tmp_path):
    path, rng = tmp_path / "site.sqlite", np.random.default_rng(0)
    overwritten, current = rng.bytes(8 * 9000), rng.bytes(8 * 3000)
    with closing(sqlite3.connect(path, isolation_level=None)) as old:
        old.executescript(STORED.read_text() + "PRAGMA user_version = 1; PRAGMA secure_delete = OFF;")
        for members in (overwritten, current):  # the first stay behind in free pages
            old.execute("UPDATE cohorts SET members = ?", [members])

    def traces(hashes):
        kept = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        return sum(hashes[at : at + 8] in kept for at in range(0, len(hashes), 80))

    assert traces(overwritten) and traces(current)
    with closing(Store(path)) as store:
        assert store.releases()
        assert traces(overwritten) == traces(current) == 0
