"""Simulated hospitals as an analyst meets them: through `rifl-agent fit`, and nothing else.

That lets the same tests run on an earlier release, with `pytest --confcutdir tests/disclosure`.
"""

import json

import numpy as np
import polars as pl
from typer.testing import CliRunner

from rifl_agent.cli import app

DIED = {"column": "died"}
SURVIVAL = {"column": "died", "time": "days"}


def flag(column):
    return {"column": column, "levels": ["0", "1"]}


def model(*covariates, family="logistic", outcome=DIED, **fields):
    covariates = [{"column": given} if isinstance(given, str) else given for given in covariates]
    return {"family": family, "outcome": outcome, "covariates": covariates, **fields}


def hospital(seed, n=200, **first):
    """Simulated columns. `first` gives the first patient's values; a new column is 0 for the rest."""
    rng = np.random.default_rng(seed)
    table = {
        "id": 4_806_000.0 + np.arange(n),
        "age": rng.normal(65, 10, n).clip(30, 89).round(1),
        "pressure": rng.normal(140, 20, n).round(),
        "days": rng.integers(1, 60, n).astype(float),
    }
    shares = {"drug": 0.4, "male": 0.5, "diabetes": 0.3, "psychiatric": 0.25, "died": 0.35}
    table |= {name: 1.0 * (rng.random(n) < share) for name, share in shares.items()}
    for name, value in first.items():
        table.setdefault(name, np.zeros(n))[0] = value
    return table


class Analyst:
    """Asks hospitals that share one folder's settings and secret."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "keys").mkdir(mode=0o700)
        (secret := folder / "keys/noise.secret").write_bytes(bytes(range(32)))
        secret.chmod(0o600)
        self.configure("")

    def configure(self, settings):
        (self.folder / "site.toml").write_text(f'[datasets.default]\npath = "0.csv"\n{settings}')

    def ask(self, tables, model, **fields):
        """Each table's answer."""
        files = [self.folder / f"{at}.csv" for at in range(len(tables))]
        for file, table in zip(files, tables, strict=True):
            pl.DataFrame(table, nan_to_null=True).write_csv(file)
        return self.ask_files(files, model, **fields)

    def ask_files(self, files, model, **fields):
        (study := self.folder / "study.json").write_text(
            json.dumps({"name": "Test", "model": model} | fields)
        )
        done = CliRunner().invoke(
            app, ["fit", *map(str, (study, *files)), "--dir", str(self.folder), "--json"]
        )
        answers = [json.loads(line) for line in done.stdout.splitlines()]
        assert len(answers) == len(files), done.exception
        return [{name: part for name, part in answer.items() if name != "file"} for answer in answers]

    def ask_each(self, table, models, **fields):
        """One table's answer to each model, as the analyses of one study. Each primary one has a Table 1."""
        analyses = [{"name": str(at), "role": "primary", "model": model} for at, model in enumerate(models)]
        return self.ask([table], None, analyses=analyses, **fields)[0]["analyses"]


def status(answer):
    """All of an answer that is not a number."""
    blanks = [row["covariate"] for row in answer.get("baseline", ()) if row["mean"] is None]
    untested = answer.get("proportional_hazards_p") is None
    return answer.get("reason"), answer.get("omitted"), blanks, untested, [*answer.get("information", ())]


def described(answer, covariate):
    return next(row for row in answer["baseline"] if row["covariate"] == covariate)
