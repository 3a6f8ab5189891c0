"""A simulated comparison of two antibiotics, which doctors chose for themselves. No real patient is in it.

The sicker patients get the broad-spectrum drug, so it seems to harm them though it helps. Risks are
log-linear, so a risk ratio is the same in every population that weights may pick out.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from rifl.study.study import Study

SIZES = (5200, 4400, 3900, 3500, 3100, 2800, 2500, 2300, 2000, 1800, 1500, 1200)
BY_FRAILTY = (1, 4)  # these hospitals also choose by frailty, which nobody records
BY_PROTOCOL = 9  # and this one by a rule that leaves its doctors almost no choice
EFFECT = math.log(0.7)
CONTROLS = {"fall": "a fall", "pressure_ulcer": "a pressure ulcer", "dental_visit": "a dental visit"}

_TARGET, _PRIMARY, _UNADJUSTED = "antibiotic=broad", "Death within 30 days", "Death, unadjusted"
_NAMES = {column: words.removeprefix("a ").capitalize() for column, words in CONTROLS.items()}
TRUTH = {(_PRIMARY, _TARGET): EFFECT, (_UNADJUSTED, _TARGET): EFFECT} | {
    (name, _TARGET): 0.0 for name in _NAMES.values()
}


def protocol(seed: int) -> Study:
    confounders = [
        {"column": "age"},
        {"column": "sex", "levels": ["female", "male"]},
        {"column": "Charlson"},
        {"column": "ventilated", "levels": ["no", "yes"]},
        {"column": "lactate", "transform": "log"},
        {"column": "creatinine", "transform": "log"},
    ]
    missing = {"imputations": 10, "sweeps": 5}
    beside_death = missing | {"auxiliary": [{"column": "died"}]}  # which predicts who had a blood test
    model = {
        "family": "risk_ratio",
        "outcome": {"column": "died"},
        "covariates": [{"column": "antibiotic", "levels": ["narrow", "broad"]}],
        "missing": missing,
        "propensity": {
            "treatment": "antibiotic",
            "weights": "overlap",
            "covariates": confounders,
            "limits": {"standardised_difference": 0.1, "equipoise": 0.3},
        },
    }
    analyses = [
        {"name": _PRIMARY, "role": "primary"},
        {"name": _UNADJUSTED, "role": "sensitivity", "model": {"missing": "drop", "propensity": False}},
        *(
            {
                "name": name,
                "role": "negative_control",
                "model": {"outcome": {"column": column}, "missing": beside_death},
            }
            for column, name in _NAMES.items()
        ),
    ]
    labels = {
        "antibiotic": {
            "label": "Antibiotic",
            "levels": {"broad": "Broad spectrum", "narrow": "narrow spectrum"},
        },
        "died": "death within 30 days",
        **CONTROLS,
        **{column: column.capitalize() for column in ("age", "sex", "ventilated", "lactate", "creatinine")},
        "Charlson": "Charlson index",
    }
    study = {
        "name": "Broad- or narrow-spectrum antibiotics for pneumonia (simulated)",
        "description": "Sicker patients got the broad-spectrum drug. Two hospitals also chose by frailty, "
        "which is not recorded, and one by a strict rule.",
        "labels": labels,
        "majority": {"share": 0.75},
        "seed": seed,
        "model": model,
        "analyses": analyses,
    }
    return Study.parse(study, "The demonstration")


def hospitals(seed: int) -> dict[str, dict[str, NDArray[Any]]]:
    rng = np.random.default_rng(seed)
    return {f"Hospital {at:02}": _hospital(rng, at, size) for at, size in enumerate(SIZES, start=1)}


def _hospital(rng: np.random.Generator, number: int, n: int) -> dict[str, NDArray[Any]]:
    illness, frail = rng.standard_normal(n), rng.random(n) < 0.35
    age = rng.normal(rng.uniform(66, 74), 11, n).clip(18, 100).round()
    charlson, ventilated = rng.poisson(2, n), rng.random(n) < expit(illness - 2)
    lactate, creatinine = (0.6 * illness + 0.8 * rng.standard_normal(n) for _ in range(2))
    severity = (
        0.02 * (age - 70) + 0.12 * (charlson - 2) + 0.6 * ventilated + 0.4 * lactate + 0.25 * creatinine
    )
    choice = rng.uniform(-0.7, 0.1) + severity * (9 if number == BY_PROTOCOL else 1.2)
    broad = rng.random(n) < expit(choice + (3 * frail - 1 if number in BY_FRAILTY else 0))

    def events(rate: float, log_ratio: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(rng.random(n) < rate * np.exp(log_ratio)).astype(int)

    died = events(0.08, 0.6 * severity + 1.3 * frail + EFFECT * broad)

    def measured(values: NDArray[Any]) -> NDArray[Any]:
        """Blood is seldom taken from the least ill."""
        skipped = rng.random(n) < expit(rng.uniform(-1.2, -0.4) - died - 0.5 * broad - ventilated)
        return np.where(skipped, np.nan, values)

    return {
        "age": age,
        "sex": rng.choice(["female", "male"], n),
        "Charlson": charlson,
        "ventilated": np.where(ventilated, "yes", "no"),
        "lactate": measured((1.8 * np.exp(0.4 * lactate)).round(1)),
        "creatinine": measured((95 * np.exp(0.3 * creatinine)).round()),
        "antibiotic": np.where(broad, "broad", "narrow"),
        "died": died,
        "fall": events(0.07, 0.3 * severity + 1.3 * frail),
        "pressure_ulcer": events(0.05, 0.6 * severity + 1.2 * frail),
        "dental_visit": events(0.2, -0.4 * severity - 1.5 * frail),
    }
