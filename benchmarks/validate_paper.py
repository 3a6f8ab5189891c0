"""Coverage of splines' points and of subgroups, and what a description tells of one patient.

Simulated patients go through the sites' own code, with protection on. Fails if a row misses its bound.
Usage: python -m benchmarks.validate_paper [coverage | presence] [REPLICATIONS]
"""

import sys

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.stats import binom

from rifl.disclosure.description import count_sd
from tests.paper.offline import drafts, run, study_of

ARM, SEX = {"column": "arm", "levels": ["0", "1"]}, {"column": "sex", "levels": ["0", "1"]}
OUTCOMES = {"logistic": {"column": "y"}, "cox": {"column": "y", "time": "time"}}
KNOTS, POINTS = [30, 50, 65, 85], [35, 45, 70, 80]
CURVE = CubicSpline(KNOTS, [0.2, -0.3, 0.1, 1.0], bc_type="natural")
# Five of nine sites agree. Two of those lack one end of the range.
SITES = [(600, 30, 85), (300, 30, 85), (150, 30, 85), (400, 30, 62), (400, 52, 85), *[(800, 30, 85)] * 4]
AGREEING, MOST_AUC = 5, 0.85


def hospital(rng, family, n, low, high, effect):
    table = {"age": rng.uniform(low, high, n), "arm": rng.integers(2, size=n), "sex": rng.integers(2, size=n)}
    eta = effect(table) - 1
    time = rng.exponential(np.exp(-eta))
    y = time < 1 if family == "cox" else rng.logistic(size=n) < eta
    return table | {"y": y.astype(int), "time": np.minimum(time, 1)}


def consortium(rng, family, effect, departure):
    effects = [effect] * AGREEING + [lambda t: effect(t) + departure(t)] * (len(SITES) - AGREEING)
    return {f"S{at}": hospital(rng, family, *site, effects[at]) for at, site in enumerate(SITES)}


def splines(family, shift, seed):
    age = {"column": "age", "knots": KNOTS, "reference": 57, "at": POINTS}
    model = {"family": family, "outcome": OUTCOMES[family], "covariates": [ARM, age]}
    rng = np.random.default_rng(seed)
    tables = consortium(rng, family, lambda t: CURVE(t["age"]), lambda t: shift * (t["age"] - 57) / 25)
    result = run(study_of(model=model, targets=["age"], resamples=100), tables, seed=seed)
    rows = {}
    for x, target in zip(POINTS, result.targets, strict=True):
        truth, name = CURVE(x) - CURVE(57), f"Spline, {family}, {_who(shift)}: age {x}"
        if not shift:  # the sharper test, since robust intervals have room to spare
            rows[f"{name}, pooled"] = truth in target.comparator("fixed")
        elif all(
            site.status == "contributed" for site in target.sites[:AGREEING]
        ):  # or else no majority is left
            rows[name] = truth in target.headline
    return rows


def _who(shift):
    return f"4 of 9 off by {shift}" if shift else "all agree"


def subgroups(family, shift, seed):
    model = {"family": family, "outcome": OUTCOMES[family], "covariates": [ARM, {"column": "age"}]}
    interaction, rng = 0.4 if shift else 0, np.random.default_rng(seed)
    tables = consortium(
        rng,
        family,
        lambda t: t["arm"] * (-0.3 + interaction * t["sex"]) + 0.02 * (t["age"] - 57),
        lambda t: shift * t["arm"] * t["sex"],
    )
    study = study_of(model=model, arm="arm", targets=["arm=1"], subgroups=[SEX], resamples=100)
    whole, _, second = run(study, tables, seed=seed).analyses
    (test,), name = whole.subgroups[0].interactions, f"Subgroups, {family}, {_who(shift)}"
    level, difference = second.targets[0], test.contrasts[0]
    if shift:
        return {
            f"{name}: a level's effect": -0.3 + interaction in level.headline,
            f"{name}: the difference": interaction in difference.headline,
        }
    return {
        f"{name}: a level's effect, pooled": -0.3 in level.comparator("fixed"),
        f"{name}: the test finds no interaction": test.p > 0.05,
    }


def presence(columns, extreme, replications):
    """How well one who knows every other patient tells whether one more is there, by a linear score."""
    names = [f"x{at}" for at in range(columns)]
    listed = [{"column": name} | ({"levels": ["0", "1"]} if at % 2 else {}) for at, name in enumerate(names)]
    model = {"family": "cox", "outcome": OUTCOMES["cox"]}
    study = study_of(analysis={"kind": "description", "columns": listed}, arm=ARM, model=model)
    rng = np.random.default_rng(columns)
    table = hospital(rng, "cox", 151, 30, 85, lambda t: 0 * t["age"])
    table |= {
        name: rng.integers(2, size=151) if at % 2 else rng.normal(size=151) for at, name in enumerate(names)
    }
    if extreme:
        table[names[0]][0] = 3.5
    tables = table, {name: values[1:] for name, values in table.items()}

    def answer(table, **options):
        arms = drafts(study, table, **options)[0].reply.summary.arms
        cells = (cell for arm in arms for cell in (*arm.columns.values(), arm.outcome, arm.follow_up))
        numbers = [x for c in cells for x in (c.missing, *c.counts, c.mean or 0, c.variance or 0)]
        return np.array([arm.n for arm in arms] + numbers)

    answers = [np.array([answer(t, secret=rng.bytes(8)) for _ in range(replications)]) for t in tables]
    move = answer(tables[0], exact=True) - answer(tables[1], exact=True)
    variances = np.concatenate([own - own.mean(axis=0) for own in answers]).var(axis=0)
    there, absent = (own @ (move / np.where(variances > 0, variances, count_sd(1))) for own in answers)
    return (there[:, None] > absent).mean()


def coverage(replications):
    print("| Design | Replications | Covered |\n|---|---|---|")
    failed = False
    for design in (splines, subgroups):
        for family, shift in (("logistic", 0), ("logistic", 0.6), ("cox", 0), ("cox", 2)):
            rows = {}
            for seed in range(replications):
                for name, covered in design(family, shift, seed).items():
                    rows.setdefault(name, []).append(covered)
            for name, covered in rows.items():
                misses = binom.cdf(sum(covered), len(covered), 0.95) < 0.005
                print(
                    f"| {name} | {len(covered)} | {np.mean(covered):.1%}{' **no**' * bool(misses)} |",
                    flush=True,
                )
                failed |= misses
    return failed


def presences(replications):
    print("\n| Columns described | A typical patient | An extreme one |\n|---|---|---|")
    failed = False
    for columns in (2, 5, 8, 16, 40):
        scores = [presence(columns, extreme, replications) for extreme in (False, True)]
        print(f"| {columns} | {scores[0]:.2f} | {scores[1]:.2f} |", flush=True)
        failed |= max(scores) > MOST_AUC
    return failed


if __name__ == "__main__":
    parts = {"coverage": coverage, "presence": presences}
    count = next((int(word) for word in sys.argv[1:] if word.isdigit()), 300)
    chosen = [part for name, part in parts.items() if name in sys.argv] or parts.values()
    sys.exit(int(sum(part(count) for part in chosen)))
