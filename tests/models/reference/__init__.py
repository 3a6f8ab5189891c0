"""Simulated patients, and what R gives for them. `survival.R` writes both."""

import json
from pathlib import Path

import numpy as np

from rifl.models.sample import Sample

HERE = Path(__file__).parent
PATIENTS = np.genfromtxt(HERE / "survival.csv", delimiter=",", names=True)
R = json.loads((HERE / "survival.json").read_text())


def sample(time="day", **roles):
    x = np.column_stack([PATIENTS[name] for name in ("arm", "age", "score")])
    status = PATIENTS["status"]
    fields = {"time": PATIENTS[time].copy(), "competing": status == 2} | roles
    return Sample(x, (status == 1).astype(float), **fields)


def codes(column):
    return PATIENTS[column].astype(int)
