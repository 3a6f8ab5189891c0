"""Simulated consortia for `rifl demo`. No real patient is in them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rifl.study.study import Study

SimulatedTable = Mapping[str, NDArray[Any]]

SIZES = (7600, 5900, 4800, 4100, 3500, 3000, 2600, 2250, 1900, 1650, 1400, 1200, 950, 750, 600, 455)
AGE_GROUPS = {"50-69": 0.0, "18-25": -1.0, "26-49": -0.8, "70-79": 0.45, "80+": 0.9}  # log hazard ratios
LABORATORY = {  # for one standard deviation
    "albumin": -0.30,
    "AST": 0.10,
    "AST_ALT_ratio": 0.12,
    "bilirubin": 0.0,
    "creatinine": 0.22,
    "CRP": 0.30,
    "lymphocytes": -0.15,
    "neutrophils": 0.15,
    "white_cells": 0.0,
}
TRUTH = {
    **{f"age={group}": effect for group, effect in list(AGE_GROUPS.items())[1:]},
    "sex=male": 0.2,
    "Charlson": 0.08,
    **LABORATORY,
}
LABELS = {
    "died": "death",
    "age": "Age",
    "sex": {"label": "Sex", "levels": {"male": "Men", "female": "women"}},
    "Charlson": {"label": "Charlson index", "unit": "points"},
    **{test: {"label": test[0].upper() + test[1:].replace("_", " "), "unit": "SD"} for test in LABORATORY},
    "AST_ALT_ratio": {"label": "AST/ALT ratio", "unit": "SD"},
}
DEPARTURES = {  # three hospitals, the largest among them, have effects of their own
    1: {"CRP": -0.05, "albumin": 0.0},
    4: {"creatinine": 0.65, "bilirubin": 0.35},
    7: {"CRP": -0.1, "Charlson": 0.25},
}


@dataclass(frozen=True)
class Demonstration:
    study: Study
    tables: Mapping[str, SimulatedTable]
    truth: Mapping[str, float] | Mapping[tuple[str, str], float]  # by target, or by analysis and target

    def write(self, folder: Path) -> dict[str, Path]:
        """Save study.json and sites/NAME.csv, as `rifl rehearse` takes them."""
        (folder / "sites").mkdir(parents=True)
        (folder / "study.json").write_text(self.study.model_dump_json(indent=2, exclude_unset=True), "utf-8")
        files = {name: folder / "sites" / f"{name}.csv" for name in self.tables}
        for name, table in self.tables.items():
            pl.DataFrame(dict(table), nan_to_null=True).write_csv(files[name], float_precision=5)
        return files


def demonstration(analysis: str, seed: int) -> Demonstration:
    if analysis == "regression":
        return _covid(seed)
    if analysis == "trial":
        from rifl.simulation import stroke_trial

        return Demonstration(stroke_trial.protocol(seed), stroke_trial.hospitals(seed), stroke_trial.TRUTH)
    if analysis == "observational":
        from rifl.simulation import antibiotics

        return Demonstration(antibiotics.protocol(seed), antibiotics.hospitals(seed), antibiotics.TRUTH)
    from rifl.simulation.extended import consortium

    return Demonstration(*consortium(analysis, seed))


def _covid(seed: int) -> Demonstration:
    """The setting of the COVID-19 study in Guo, Li, Han and Cai: 16 hospitals, 42,655 patients, 15 terms."""
    covariates = [
        {"column": "age", "type": "categorical", "levels": list(AGE_GROUPS)},
        {"column": "sex", "type": "categorical", "levels": ["female", "male"]},
        *({"column": column} for column in ("Charlson", *LABORATORY)),
    ]
    study = {
        "name": "Death within 14 days of admission with COVID-19 (simulated)",
        "description": "As in the paper, missing laboratory values are imputed, and most hospitals are "
        "assumed to share the whole model.",
        "labels": LABELS,
        "majority": {"share": 0.75},
        "agree_on": "model",
        "seed": seed,
        "model": {
            "family": "cox",
            "outcome": {"column": "died", "time": "days"},
            "covariates": covariates,
            "missing": {"imputations": 10, "sweeps": 5},
        },
    }
    rng = np.random.default_rng(seed)
    tables = {
        f"Hospital {number:02}": _hospital(rng, size, TRUTH | DEPARTURES.get(number, {}))
        for number, size in enumerate(SIZES, start=1)
    }
    tables = {name: _with_gaps(rng, table) for name, table in tables.items()}
    return Demonstration(Study.parse(study, "The demonstration"), tables, TRUTH)


def _hospital(rng: np.random.Generator, size: int, effects: Mapping[str, float]) -> SimulatedTable:
    age = rng.choice(list(AGE_GROUPS), size, p=[0.34, 0.08, 0.22, 0.2, 0.16])
    sex = rng.choice(["female", "male"], size)
    severity = rng.standard_normal(size)  # correlates the laboratory values
    numbers = {
        "Charlson": rng.poisson(np.where(np.isin(age, ["70-79", "80+"]), 3.2, 1.6)),
        **{test: 0.5 * severity + 0.75**0.5 * rng.standard_normal(size) for test in LABORATORY},
    }
    terms = numbers | {f"age={group}": age == group for group in AGE_GROUPS} | {"sex=male": sex == "male"}
    hazard = rng.uniform(0.008, 0.016) * np.exp(sum(effect * terms[term] for term, effect in effects.items()))
    death, follow_up = rng.exponential(1 / hazard), np.minimum(rng.exponential(60, size), 14)
    days = np.ceil(np.minimum(death, follow_up) * 24) / 24
    return {"age": age, "sex": sex, **numbers, "days": days, "died": (death <= follow_up).astype(int)}


def _with_gaps(rng: np.random.Generator, table: SimulatedTable) -> SimulatedTable:
    """Each hospital orders each test more or less often, and more often for those who go on to die."""
    chances = {test: rng.uniform(0.05, 0.25) * np.where(table["died"], 0.5, 1) for test in LABORATORY}
    skipped = {test: rng.random(len(chance)) < chance for test, chance in chances.items()}
    return {**table, **{test: np.where(rows, np.nan, table[test]) for test, rows in skipped.items()}}
