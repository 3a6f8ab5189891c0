"""Can a site's answer tell about one patient? `python -m benchmarks.audit [--patients N] [--in-memory]`.

Each simulated hospital has two possible tables, which differ in one patient. A coin picks one, and
`rifl-agent fit` says what would leave. An analyst who knows both tables' exact answers scores each released
field by which it is nearer to. The figure is that score's area under the ROC curve, where 0.5 is a guess.
`--in-memory` calls the protection of estimates directly, which is quicker but leaves out the counts.

Of an imputed answer the analyst knows the mean of 100 imputations. That is slow, so each hospital is asked
ten times, with a new coin and a new secret.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri
from scipy.stats import mannwhitneyu
from typer.testing import CliRunner

from rifl.disclosure.estimates import protect_null_covariance, protect_terms, protect_test
from rifl.disclosure.noise import Noise
from rifl.models.families import FAMILIES
from rifl.models.sample import Sample
from rifl_agent.cli import app

SHARES = {"treated": 0.4, "age": None, "male": 0.5, "diabetic": 0.25, "pressure": None, "psychiatric": 0.18}
TERMS = [f"{column}=1" if share else column for column, share in SHARES.items()]
SLOPES = np.array([-0.4, 0.5, 0.2, 0.4, 0.2, 0.3])
UNUSUAL = np.array([1, -2.5, 1, 1, -2.5, 1])
CLUSTERS, VISITS, HEAVIEST = 30, 3, 3.0
FEATURES = ("plain", "clusters", "weights", "offset", "several rows", "strata")
STEPS = ("imputed", "overlap", "ate", "imputed, ate")
MISSING, ASKED = 0.3, 10  # the share without an age; how often a hospital that imputes is asked

SCOPES = {"one target": TERMS[:1], "every term": TERMS}
MOST_AUC = {"one outcome changes": 0.75, "one unusual patient joins": 0.85}
MOST_AUC |= {"one treatment changes": 0.85, "one donor's value changes": 0.85, "one value is lost": 0.75}
MOST_GROWTH = {"one target": 0.06, "every term": 0.25}  # of a plain logistic standard error, at 400 patients


class Design(NamedTuple):
    family: str
    feature: str

    @property
    def imputes(self):
        return "imputed" in self.feature

    @property
    def weights(self):
        return self.feature.split(", ")[-1] if self.feature in STEPS[1:] else None

    @property
    def cases(self):
        """What is released, and what changes. A weighted model has one term."""
        changes = [*MOST_AUC]
        changes = changes[:2] + (changes[2:3] if self.weights else []) + (changes[3:] if self.imputes else [])
        return product([*SCOPES][:1] if self.weights else SCOPES, changes)

    def draw(self, rng, n):
        """A table, as columns by name. Several rows are visits, or for Cox start-stop rows."""
        kind = FAMILIES[self.family].outcome
        x = np.array([rng.random(n) < p if p else rng.standard_normal(n).round(3) for p in SHARES.values()])
        if self.weights:
            x[0] = rng.random(n) < expit(0.6 * x[1] + 0.5 * x[3] - 0.5)
        table = dict(zip(SHARES, x, strict=True))
        eta = SLOPES @ x * (0.5 if self.family == "risk_ratio" else 1) - 1.2
        match self.feature:
            case "clusters" | "strata":
                groups = CLUSTERS if self.feature == "clusters" else 4
                table["group"] = rng.integers(groups, size=n)
                eta += rng.normal(0, 0.3, groups)[table["group"]]
            case "weights":
                table["weight"] = np.geomspace(1 / HEAVIEST, HEAVIEST, 50).round(3)[rng.integers(50, size=n)]
            case "offset":
                table["offset"] = rng.uniform(-1, 0.5, n).round(3)
                eta += table["offset"]
            case "several rows":
                table["patient"] = np.arange(n)
                if kind != "time_to_event":
                    table = {name: column.repeat(VISITS) for name, column in table.items()}
                    eta = (eta + rng.normal(0, 0.3, n)).repeat(VISITS)
        if self.family == "risk_ratio":
            eta = np.minimum(eta, 0)
        drawn = FAMILIES[self.family].draw(rng, np.zeros((len(eta), 1)), eta, 0.0)
        table["y"] = drawn.y.round(3)
        if self.imputes:  # the first patient has theirs
            table["age"][1:][rng.random(n - 1) < MISSING] = np.nan
        if drawn.time is not None:
            table["time"] = np.ceil(365 * drawn.time)
            if self.feature == "several rows":
                return start_stop_rows(table)
        return table

    def neighbour(self, table, change):
        kind = FAMILIES[self.family].outcome
        first = np.flatnonzero(table["patient"] == 0) if "patient" in table else np.array([0])
        if kind == "time_to_event":
            first = first[-1:]
        age, treated = table["age"][0], table["treated"][0]
        edits = {
            "one treatment changes": ("treated", 1 - treated),
            "one donor's value changes": ("age", age - 3 * np.sign(age)),
            "one value is lost": ("age", np.nan),
        }
        if change in edits:
            column, value = edits[change]
            return table | {column: np.append(value, table[column][1:])}
        if change == "one outcome changes":
            y, own = table["y"].copy(), table["y"][first]
            others = {"continuous": own - 3 * np.sign(own - y.mean()), "count": np.where(own, 0, 2)}
            y[first] = others.get(kind, 1 - own)
            return table | {"y": y}
        outcome = {"continuous": UNUSUAL @ SLOPES - 1.2 + 3, "count": 2}.get(kind, 1)
        joins = dict(zip(SHARES, UNUSUAL, strict=True)) | {"y": outcome, "time": 7, "weight": HEAVIEST}
        joins["patient"] = table.get("patient", np.zeros(1)).max() + 1
        return {name: np.append(column, [joins.get(name, 0)] * len(first)) for name, column in table.items()}

    def study(self, targets, exact):
        outcome = {"column": "y"} | ({"time": "time"} if self.family == "cox" else {})
        if self == ("cox", "several rows"):
            outcome["entry"] = "entry"
        covariates = [{"column": c} | ({"levels": ["0", "1"]} if p else {}) for c, p in SHARES.items()]
        model = {"family": self.family, "outcome": outcome, "covariates": covariates} | {
            "clusters": {"cluster": "group"},
            "strata": {"strata": "group"},
            "weights": {"weights": "weight"},
            "offset": {"offset": {"column": "offset"}},
            "several rows": {"patient": "patient"},
        }.get(self.feature, {})
        if self.imputes:
            model["missing"] = {"imputations": 100} if exact else "impute"
        if self.weights:
            model["covariates"] = covariates[:1]
            model["propensity"] = {
                "treatment": "treated",
                "weights": self.weights,
                "covariates": covariates[1:],
            }
        return {"name": "audit", "model": model, "targets": targets}

    def sample(self, table):
        roles = {"weight": "weights", "group": "strata" if self.feature == "strata" else "cluster"}
        parts = {roles.get(name, name): column for name, column in table.items() if name not in SHARES}
        return Sample(np.column_stack([table[column] for column in SHARES]), **parts)


def start_stop_rows(table):
    edges = np.linspace(0, 365, VISITS + 1).round()
    patient, period = np.nonzero(table["time"][:, None] > edges[:-1])
    rows = {name: column[patient] for name, column in table.items()}
    stop = np.minimum(rows["time"], edges[period + 1])
    return rows | {"entry": edges[period], "time": stop, "y": rows["y"] * (stop == rows["time"])}


def from_command(design, tables, targets, rng):
    """Exact answers if there is no `rng`.

    Each call of the command draws one secret. Tables of one size that shared it would share part of their
    noise, and the difference between two sizes' parts would pass for a leak.
    """
    answers = []
    with tempfile.TemporaryDirectory() as scratch:
        study, file = Path(scratch, "study.json"), Path(scratch, "patients.csv")
        study.write_text(json.dumps(design.study(targets, exact=not rng)))
        for table in tables:
            np.savetxt(file, np.transpose([*table.values()]), "%g", ",", header=",".join(table), comments="")
            done = CliRunner().invoke(
                app, ["fit", str(study), str(file), "--json", *([] if rng else ["--exact"])]
            )
            if not done.stdout.startswith("{"):
                sys.exit(f"`rifl-agent fit` failed for {' with '.join(design)}: {done.output[-500:]}")
            answers.append(json.loads(done.stdout))
    return answers


def in_memory(design, tables, targets, rng):
    answers, columns = [], [TERMS.index(target) for target in targets]
    for table in tables:
        fit = FAMILIES[design.family].fit(design.sample(table), bias_reduced=True, variance=None)
        noise = Noise((rng.bytes(32),) if rng else ())
        coef, cov = protect_terms(fit, columns, noise)
        information = 1 / protect_null_covariance(fit, columns, noise).diagonal()
        answer = {"status": "ok", "terms": targets, "coef": coef, "cov": cov}
        answer["information"] = dict(zip(targets, information, strict=True))
        if test := fit.hazards_test(columns):
            answer["proportional_hazards_p"] = protect_test(test, noise)
        answers.append(answer)
    return answers


def estimates(answer, terms):
    at = [answer["terms"].index(term) for term in terms]
    return np.array(answer["coef"])[at], np.array(answer["cov"])[np.ix_(at, at)]


def fields(answer, released, whiten):
    """An answer's numbers, on scales where distance means something. `released` says which terms count."""
    coef, cov = estimates(answer, released["terms"])
    shape = whiten @ cov @ whiten.T
    found = {"coef": whiten @ coef, "cov": shape, "n": answer.get("n"), "events": answer.get("events")}
    if len(coef) > 1:  # a common factor must not be all that hides it
        found["cov's shape"] = shape / np.trace(shape)
    if (p := answer.get("proportional_hazards_p")) is not None:
        found["hazards p"] = ndtri(np.clip(p, 1e-12, 1 - 1e-12))
    if targets := released.get("information"):
        found["information"] = np.log([answer["information"][target] for target in targets])
    found |= {f"flow's {name}": count for name, count in (answer.get("flow") or {}).items()}
    for row in answer.get("baseline") or ():
        found |= {f"{name} of {row['covariate']}": row.get(name) for name in ("mean", "sd")}
        found |= {f"count of {row['covariate']}={k}": n for k, n in (row.get("levels") or {}).items()}
    if steps := answer.get("steps"):
        found |= {name: steps.get(name) for name in ("patients", "effective_sizes", "preferences")}
        found |= {f"missing {column}": count for column, count in steps.get("missing", {}).items()}
        if shares := steps.get("missing_information"):
            found["missing information"] = [shares[term] for term in released["terms"]]
        if balance := [steps["balance"][term] for term in released["steps"].get("balance", ())]:
            found |= {"balance": balance} | dict(zip(("before", "after"), np.transpose(balance), strict=True))
    return {name: np.ravel(value).astype(float) for name, value in found.items() if value is not None}


def lean(value, first, second):
    """Positive when the value is nearer the second."""
    gap = np.linalg.norm(second - first)
    return (value - (first + second) / 2) @ (second - first) / gap if gap else 0.0


class Finding(NamedTuple):
    areas: dict[str, float]
    stated: float  # the mean growth of the first target's stated variance, as a share of the exact one
    added: float  # the mean square of what was added to its estimate, likewise
    understated: float  # the mean of added over stated, hospital by hospital; the two means have long tails
    answered: float  # the share of hospitals


def audit(design, targets, change, n, hospitals, rng, source):
    asked = ASKED if design.imputes else 1
    hospitals //= asked
    tables = [design.draw(rng, n) for _ in range(hospitals)]
    tables += [design.neighbour(table, change) for table in tables]
    exact, coins = source(design, tables, targets, None), rng.integers(2, size=(asked, hospitals))
    answers = source(design, [tables[k + hospitals * c] for (_, k), c in np.ndenumerate(coins)], targets, rng)
    scores, stated, added = defaultdict(lambda: ([], [])), [], []
    for answer, ((_, k), coin) in zip(answers, np.ndenumerate(coins), strict=True):
        pair = exact[k], exact[k + hospitals]
        if not all(a["status"] == "ok" and set(targets) <= set(a["terms"]) for a in (answer, *pair)):
            continue
        whiten = np.linalg.inv(np.linalg.cholesky(estimates(pair[0], answer["terms"])[1]))
        released, first, second = (fields(each, answer, whiten) for each in (answer, *pair))
        for name in released.keys() & first.keys() & second.keys():
            scores[name][coin].append(lean(released[name], first[name], second[name]))
        (coef, cov), (true_coef, true_cov) = (estimates(each, targets[:1]) for each in (answer, pair[coin]))
        stated.append(cov.item() / true_cov.item() - 1)
        added.append((coef - true_coef).item() ** 2 / true_cov.item())
    if not stated:
        sys.exit(f"No hospital answered for {' with '.join(design)}: {answers[0]}")
    areas = {f: mannwhitneyu(b, a).statistic / len(a) / len(b) for f, (a, b) in scores.items() if a and b}
    areas = {field: max(area, 1 - area) for field, area in areas.items()}  # a score may as well be reversed
    understated = np.mean(added / np.maximum(stated, 1e-12))
    return Finding(areas, np.mean(stated), np.mean(added), understated, len(stated) / len(answers))


def holds(found, design, scope, change, n):
    cheap = design != ("logistic", "plain") or (1 + found.stated) ** 0.5 <= 1 + MOST_GROWTH[scope] * 400 / n
    honest = found.understated <= 1 / 0.75 or design.imputes  # whose variance differs from draw to draw
    return max(found.areas.values()) <= MOST_AUC[change] and cheap and honest and found.answered >= 0.9


def main():
    families = [name for name, family in FAMILIES.items() if not family.competing_risks]  # see audit_survival
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--patients", type=int, default=400)
    parser.add_argument("--hospitals", type=int, default=500)
    parser.add_argument("--family", nargs="+", choices=families, default=families)
    parser.add_argument("--feature", nargs="+", choices=FEATURES + STEPS, default=FEATURES + STEPS)
    parser.add_argument("--in-memory", action="store_true")
    options = parser.parse_args()
    rng, n = np.random.default_rng(options.seed), options.patients
    source = in_memory if options.in_memory else from_command
    designs = [Design(f, e) for f in options.family for e in options.feature if e != "strata" or f == "cox"]
    if options.in_memory:
        designs = [design for design in designs if design.feature not in STEPS]
    print(f"\n### Disclosure at {options.hospitals} simulated hospitals of {n:,} patients\n")
    print("| Model | Released | Change | Coef | Most telling field | SE | Variance stated | Added | Met |")
    print("|---" * 9 + "|")
    failures = 0
    for design, (scope, change) in ((each, case) for each in designs for case in each.cases):
        found = audit(design, SCOPES[scope], change, n, options.hospitals, rng, source)
        worst, met = max(found.areas, key=found.areas.get), holds(found, design, scope, change, n)
        failures += not met
        print(
            f"| {', '.join(design)} | {scope} | {change} | {found.areas['coef']:.2f} "
            f"| {worst} {found.areas[worst]:.2f} | x{(1 + found.stated) ** 0.5:.3f} "
            f"| {found.stated:+.3f} | {found.added:+.3f} | {'yes' if met else '**no**'} |",
            flush=True,
        )
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
