"""Can curves, or a Fine-Gray fit, tell about one patient? `python -m benchmarks.audit_survival`.

Each simulated hospital has two possible tables, which differ in one patient. An analyst who knows both draws
many protected answers from each, learns from half which number tells them apart best and which linear
combination of all the numbers does, and is scored on the other half. The figure is the area under the ROC
curve, where 0.5 is a guess, averaged over hospitals. The flow's and Table 1's counts are left out.
"""

import argparse
import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import mannwhitneyu

from benchmarks.validate_survival import HORIZON, TIMES, RiskDesign
from rifl.models.sample import Sample
from rifl.simulation.hospital import SimulatedPopulation
from rifl.simulation.in_memory import answer_in_memory
from rifl.simulation.regression import RegressionDesign

PLAIN = RiskDesign("", competing=0.3)
SLOPES = (-0.4, 0.5, 0.2, 0.4, 0.2, 0.3)
MOST_AUC = {"outcome": 0.75, "joins": 0.85}  # of one number, as in benchmarks/audit.py


def changed(sample, **values):
    """With these values in the first row."""
    columns = {name: getattr(sample, name).copy() for name in values if getattr(sample, name) is not None}
    for name, column in columns.items():
        column[0] = values[name]
    return replace(sample, **columns)


def dies(on, or_seen_until=HORIZON):
    def tables(sample):
        alive = changed(sample, y=0, competing=False, time=or_seen_until)
        return alive, changed(alive, y=1, time=on)

    return tables


def other_cause(on):
    def tables(sample):
        event = changed(sample, y=1, competing=False, time=on)
        return event, changed(event, y=0, competing=True)

    return tables


def moves(first, second):
    return lambda sample: tuple(changed(sample, y=1, competing=False, time=on) for on in (first, second))


def joins(on, x=1):
    def tables(sample):
        heaviest = 1 if sample.weights is None else 1.5 * sample.weights.max()
        joined = changed(sample, x=x, y=1, competing=False, time=on, weights=heaviest)
        return joined.take(np.s_[1:]), joined

    return tables


def changes_arm(sample):
    """Only this patient has a weight other than 1."""
    marked = changed(replace(sample, weights=np.ones(len(sample.y))), weights=4)
    return changed(marked, x=0), changed(marked, x=1)


class Case(NamedTuple):
    label: str
    change: str
    studies: list
    draw: object
    tables: object
    bound: str = "outcome"


def risks(label, change, tables, *others, bound="outcome", **fields):
    design = replace(PLAIN, **fields)
    studies = [design.study, *(replace(design, times=times).study for times in others)]
    return Case(label, change, studies, lambda rng, n: design.hospital(rng, n, 0.25, -0.05), tables, bound)


def fine_gray(targets, change, tables, bound="outcome"):
    population = SimulatedPopulation("fine_gray", exposed=0.4, event_rate=0.25, correlation=0)
    design = RegressionDesign(
        "",
        sizes=(),
        slopes=SLOPES,
        population=population,
        model_options={"outcome": {"column": "y", "time": "time", "competing_value": "2"}},
        study_options={"targets": [f"x{at + 1}" for at in range(targets)]},
    )
    label = f"Fine-Gray, {targets} of {len(SLOPES)} terms"
    return Case(
        label, change, [design.study], lambda rng, n: population.draw(rng, n, np.array(SLOPES)), tables, bound
    )


FINE = tuple(np.linspace(7.5, HORIZON, 24))
CASES = [
    risks("Four times", "an event on day 5, or none", dies(5)),
    risks("Four times", "an event on day 5, or on day 170", moves(5, 170)),
    risks("Four times", "an event, or a competing one", other_cause(20)),
    risks("Four times", "a patient joins", joins(20), bound="joins"),
    risks("24 times", "an event on day 5, or none", dies(5), times=FINE),
    risks("24 times", "an event on day 29, or on day 31", moves(29, 31), times=FINE),
    risks("Horizons of 28 and 30", "an event on day 29, or none", dies(29), (30,), times=(28,)),
    risks(
        "Two grids a day apart",
        "an event on day 30, or 31",
        moves(30, 31),
        (14, 31, 90, HORIZON),
        times=TIMES,
    ),
    risks("About 10 left at risk", "an event on day 179, or none", dies(179), lost=0.92),
    risks("About 10 left at risk", "an event on day 179, or censored then", dies(179, 179), lost=0.92),
    risks("Case weights", "the heaviest patient joins", joins(20), bound="joins", weights=0.6),
    risks("Weights of 1 for all but one", "that patient's arm", changes_arm, bound="joins"),
    risks("Clusters", "an event on day 5, or none", dies(5), clusters=20),
    risks("Binary outcome", "an event, or none", dies(0), binary=True, competing=0),
    *(
        fine_gray(targets, *rest)
        for targets in (1, len(SLOPES))
        for rest in (
            ("an early event, or none", dies(0.05, 1)),
            ("an event, or a competing one", other_cause(0.3)),
            ("an unusual patient joins", joins(0.02, [1, -2.5, 1, 1, -2.5, 1]), "joins"),
        )
    ),
]


def numbers(value, name=""):
    """Every number of a summary, by its path. A large covariance gives its diagonal and first column."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from numbers(part, f"{name}.{key}")
    elif isinstance(value, tuple):
        for at, part in enumerate(value):
            yield from numbers((part[0], part[-1]) if name.endswith("covariance") else part, f"{name}[{at}]")
    elif isinstance(value, int | float):
        yield name[1:], ndtri(np.clip(value, 1e-9, 1 - 1e-9)) if name.endswith("_p") else value


def released(studies, sample: Sample, rng, exact=False):
    found = {}
    for at, study in enumerate(studies):
        reply = answer_in_memory(study, {"site": sample}, int(rng.integers(2**53)), exact=exact)[0]["site"]
        found |= {(at, name): value for name, value in numbers(reply.summary and reply.summary.model_dump())}
    return found


def area(scores):
    return mannwhitneyu(scores[1], scores[0]).statistic / len(scores[0]) ** 2


def audit(case, rng, patients, draws, exact=False):
    """At one hospital, the areas of the best number and the best combination. What is withheld is 0."""
    tables = case.tables(case.draw(rng, patients))
    answers = [[released(case.studies, table, rng, exact) for _ in range(draws)] for table in tables]
    names = sorted({name for own in answers for answer in own for name in answer})
    values = np.array([[[answer.get(name, 0) for name in names] for answer in own] for own in answers])
    learn, test = np.split(values / (values.std(axis=(0, 1)) + 1e-300), 2, axis=1)
    gap, centred = (
        learn[1].mean(axis=0) - learn[0].mean(axis=0),
        np.vstack(learn - learn.mean(axis=1, keepdims=True)),
    )
    best = np.abs(gap).argmax()
    direction = np.linalg.solve(centred.T @ centred / len(centred) + 1e-3 * np.eye(len(names)), gap)
    return area(test[..., best] * gap[best]), area(test @ direction)


def growth(case, rng, patients, draws=50):
    """Of the first target's standard error, in the median answer."""
    table, found = case.tables(case.draw(rng, patients))[0], []
    for exact in True, *[False] * draws:
        answer = {name: value for (at, name), value in released(case.studies[:1], table, rng, exact).items()}
        found.append(answer.get("estimates.arm=1: risk.se") or answer.get("cov[0][0]", np.nan) ** 0.5)
    return np.nan if np.isnan(found[1:]).all() else np.nanmedian(found[1:]) / found[0] - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--patients", type=int, default=400)
    parser.add_argument("--hospitals", type=int, default=5)
    parser.add_argument("--draws", type=int, default=600)
    options = parser.parse_args()
    rng, failures = np.random.default_rng(options.seed), 0
    print("| Released | The two tables | Best number | All together | SE grows | Met |\n" + "|---" * 6 + "|")
    for case in CASES:
        found = [audit(case, rng, options.patients, options.draws) for _ in range(options.hospitals)]
        single, joint = np.mean(found, axis=0)
        failures += not (met := single <= MOST_AUC[case.bound])
        verdict = "yes" if met else "**no**"
        grown = np.nanmedian([growth(case, rng, options.patients) for _ in range(options.hospitals)])
        figures = f"{single:.2f} | {joint:.2f} | {grown:.0%}"
        print(f"| {case.label} | {case.change} | {figures} | {verdict} |", flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
