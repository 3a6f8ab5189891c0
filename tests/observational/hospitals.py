"""A simulated hospital with confounding and gaps, and the models that tests ask of it."""

import numpy as np
from scipy.special import expit

from tests.disclosure.analyst import flag, model
from tests.paper.offline import drafts, study_of

QUICK = {"imputations": 5, "sweeps": 2}
STAGE = {"column": "stage", "levels": ["0", "1", "2"]}


def hospital(seed, n=400, missing=0.25, confounding=0.8):
    rng = np.random.default_rng(seed)
    age, lab = rng.normal(65, 10, n).round(1), rng.standard_normal(n)
    stage, severity = rng.integers(3, size=n), lab + (age - 65) / 20
    drug = rng.random(n) < expit(confounding * severity)
    died = rng.random(n) < expit(0.8 * severity + 0.3 * stage - 0.5 * drug - 0.8)
    table = {
        "age": age,
        "lab": np.exp(lab / 3).round(3),
        "stage": 1.0 * stage,
        "drug": 1.0 * drug,
        "died": 1.0 * died,
    }
    table |= {"earlier": (lab + rng.normal(0, 0.5, n)).round(2), "days": rng.integers(1, 90, n).astype(float)}
    for column in ("lab", "stage"):
        table[column][rng.random(n) < missing] = np.nan
    return table


def propensity(*covariates, **fields):
    listed = model(*covariates or ("age", "lab", STAGE))["covariates"]
    return {"treatment": "drug", "covariates": listed, **fields}


def imputed(*covariates, **fields):
    return model(*covariates or (flag("drug"), "age", "lab", STAGE), **{"missing": QUICK} | fields)


def weighted(*covariates, **fields):
    return model(flag("drug"), propensity=propensity(*covariates, **fields))


def reply(model, table, study=None, **site):
    (draft,) = drafts(study_of(model=model, **study or {}), table, **site)
    assert draft.reply.refusal != "internal_error", draft.detail
    return draft.reply
