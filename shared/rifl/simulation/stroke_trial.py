"""A simulated trial of aspirin after stroke, with a whole protocol. No real patient is in it."""

from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rifl.study.study import Study

SIZES = (3000, 2400, 2000, 1600, 1300, 1100, 900, 700)
EFFECT = float(np.log(0.7))  # on the odds of death or dependency
DEPARTURES = {3: 0.6}  # at one hospital, aspirin does harm
TRUTH = {("Dead or dependent", "arm=aspirin"): EFFECT, ("Earlier fracture", "arm=aspirin"): 0.0}

Columns = dict[str, NDArray[Any]]


def protocol(seed: int) -> Study:
    text = (files(__package__) / "stroke_trial.toml").read_text("utf-8")
    return Study.from_text(f"seed = {seed}\n{text}")


def hospitals(seed: int) -> dict[str, Columns]:
    rng = np.random.default_rng(seed)
    return {
        f"Hospital {number}": _hospital(rng, size, DEPARTURES.get(number, EFFECT))
        for number, size in enumerate(SIZES, start=1)
    }


def _hospital(rng: np.random.Generator, n: int, effect: float) -> Columns:
    aspirin, age = rng.random(n) < 0.5, rng.normal(rng.uniform(68, 74), 11, n).clip(17, 99).round()
    gcs = rng.choice(["alert", "drowsy", "coma"], n, p=[0.7, 0.25, 0.05])
    eta = rng.uniform(-0.7, -0.1) + effect * aspirin + 0.04 * (age - 70) + 0.0008 * (age - 70) ** 2
    poor = rng.logistic(size=n) < eta + 0.9 * (gcs != "alert")
    death = np.where(poor, 500 * rng.weibull(0.6, n), np.inf)
    days = np.ceil(np.minimum(death, np.minimum(rng.exponential(3000, n), 180)))
    recurrence = np.ceil(rng.exponential(np.where(aspirin, 2600, 2000)))
    mrs = np.where(death <= 180, 6, rng.integers(3, size=n) + 3 * poor)
    pressure = rng.normal(158, 26, n).round()
    return {
        "arm": np.where(aspirin, "aspirin", "placebo"),
        "age": age,
        "sex": rng.choice(["F", "M"], n),
        "gcs": gcs,
        "pressure": np.where(rng.random(n) < 0.06, np.nan, pressure),
        "hours": rng.gamma(2, 10, n).round(),
        "fracture": (rng.random(n) < 0.12).astype(int),
        "mrs": np.where((days < 180) & (death > days), 9, mrs),
        "died": (death <= days).astype(int),
        "days": days,
        "recurred": (recurrence <= days).astype(int),
        "recurred_day": np.where(recurrence <= days, recurrence, np.nan),
    }
