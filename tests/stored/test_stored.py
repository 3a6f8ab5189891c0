"""What each release wrote, from simulated patients, must open whole. No private key is kept here."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from rifl.verification import check, verify
from rifl.wire import keys
from rifl.wire.messages import Bundle
from rifl_agent.storage.site import Site
from rifl_agent.sync import history

LEDGER_HEADS = {"0.1.0": (6, "9e85edc94356d4c151d1256cccd9ef0971070feb1fe9819429d615d0f014643b")}


@pytest.mark.parametrize("release", LEDGER_HEADS)
def test_a_sites_folder_and_the_bundle_of_its_study(release, tmp_path):
    stored = Path(__file__).with_name(release)
    shutil.copy(stored / "site/site.toml", tmp_path)
    with closing(sqlite3.connect(tmp_path / "site.sqlite")) as database:
        database.executescript((stored / "site/site.sql").read_text())
    bundle = Bundle.parse((stored / "bundle.json").read_bytes(), "The stored bundle")

    with Site(tmp_path) as site:
        assert site.config.policy.approve
        assert site.ledger.verify() == LEDGER_HEADS[release]
        (study,) = history.studies(site)
        assert study.state == "result stored"
        assert [(past.question, past.outcome) for past in site.store.releases()] == [(study.hash, "died")]
        assert keys.follow(bundle.keys) == list(site.identity.coordinator_keys)
        receipts = [entry.envelope for entry in site.ledger.find("receipt")]
        result = verify(bundle, key=site.identity.coordinator_keys[-1], receipts=receipts)
        assert history.result(site, study.id).findings.targets[0].interval == result.targets[0].interval


@pytest.mark.parametrize("name", ["regression", "reanalysis", "highdim", "tate", "maximin"])
def test_the_first_releases_numbers_recompute(name):
    bundle = Bundle.parse(
        Path(__file__).with_name("0.1.0").joinpath(f"bundles/{name}.json").read_bytes(), name
    )
    result, not_recomputed = check(bundle, key=keys.follow(bundle.keys)[-1])
    assert result.targets[0].interval
    votes = ("comparators.vmc", "pairs", "resampled", "sites.score")
    assert not_recomputed == (votes if result.agree_on == "target" else ())
