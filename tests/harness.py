"""Simulated hospitals around a real coordinator."""

import socket
import subprocess
import uuid

import numpy as np
import polars as pl

from rifl.disclosure.noise import NOISE_SECRET
from rifl.files import write_private
from rifl.study.study import Study
from rifl.wire.messages import Invitation
from rifl_agent.storage.site import Site
from rifl_agent.sync import serving
from rifl_agent.sync.enrolling import enrol

MODEL = {
    "family": "logistic",
    "outcome": {"column": "died"},
    "covariates": [{"column": "drug", "type": "categorical", "levels": ["no", "yes"]}, {"column": "age"}],
}
DRUG_EFFECT = -0.7
STANDING_RULE = "[[policy.approve]]\nshare_estimates = true\n"


def patients(seed, n=400, effect=DRUG_EFFECT):
    """A simulated table that MODEL fits."""
    rng = np.random.default_rng(seed)
    drug, age = rng.random(n) < 0.5, rng.normal(65, 10, n).round(6)
    died = rng.random(n) < 1 / (1 + np.exp(0.5 - effect * drug - 0.03 * (age - 65)))
    columns = {"id": np.arange(n) + 70_000_000, "drug": np.where(drug, "yes", "no"), "age": age}
    return pl.DataFrame(columns | {"died": died.astype(int)})


def study(sites=None, **fields):
    name = f"Study {uuid.uuid4().hex[:8]}"
    return Study.parse({"name": name, "sites": sites, "model": MODEL} | fields, "The test's study")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def command(*arguments, ok=True, **options):
    """Run an installed command. A failure must be one message, never a traceback."""
    done = subprocess.run([*map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done


class Hospitals:
    """Makes site folders, enrolled at the consortium's coordinator."""

    def __init__(self, consortium, folder):
        self.client, self.folder, self.sites = consortium.client, folder, []

    def add(self, settings=STANDING_RULE, *, table=None, file="patients.csv", enrolled=True):
        """`settings` is appended to a site.toml that ends inside [datasets.default]."""
        home = self.folder / f"site-{uuid.uuid4().hex[:8]}"
        home.mkdir()
        (patients(len(self.sites)) if table is None else table).write_csv(home / file)
        (home / "site.toml").write_text(
            f'[datasets.default]\npath = "{file}"\nsettle_seconds = 0\n{settings}'
        )
        (home / NOISE_SECRET).parent.mkdir()
        write_private(home / NOISE_SECRET, bytes([len(self.sites)]) * 32)
        site = Site(home)
        self.sites.append(site)
        if enrolled:
            enrol(site, self.invitation(site))
        return site

    def invitation(self, site):
        return Invitation.from_text(self.client.invite(site.folder.name).text)

    def create(self, **fields):
        """A study of all these hospitals; returns its status."""
        return self.client.create_study(study([site.folder.name for site in self.sites], **fields))

    def run(self):
        for site in self.sites:
            serving.run_once(site)

    def progress(self, created, site):
        return next(s for s in self.client.status(created.id).sites if s.name == site.folder.name)
