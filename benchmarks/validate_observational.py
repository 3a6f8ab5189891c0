"""Coverage with imputation and propensity weights: `python -m benchmarks.validate_observational`.

Patients are simulated, sites add their noise, and exactly a bare majority agrees. The others are far off, so
the interval cannot lean on them. An imputed answer is slow, so each of ten independent batches answers for
many sites once, and draws consortia from them. The error of a coverage is that between the batches.
"""

import argparse
import sys
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from rifl.analyses.table import kind_of
from rifl.inference.inputs import Outputs
from rifl.simulation.in_memory import answer_in_memory
from rifl.simulation.observational import ObservationalDesign
from rifl.simulation.planning import PlannedConsortium

BATCHES, CONSORTIA, FAR = 10, 60, 2.5
ADJUSTERS = (0.5, -0.4, 0.3, 0.2)
OUTPUTS = Outputs(0, curve=False, comparators=False, diagnostics=False, ladder=False)
LARGE, SMALL = {"sites": 9, "patients": "600"}, {"sites": 30, "patients": "60-200"}
FAMILIES = ("logistic", "cox")


def planned(label, adjusters=ADJUSTERS, model=None, **options):
    options = {
        "event_rate": 0.3,
        "exposed": 0.4,
    } | options
    plan = PlannedConsortium(**options)
    size = f"{plan.sites} of {plan.patients}".replace("-", " to ")
    design = replace(
        plan.design(FAR), label=f"{plan.family} | {size} | {label}", slopes=(plan.effect, *adjusters)
    )
    return replace(design, model_options={**design.model_options, **(model or {})})


def gaps():
    for family, sites in product(FAMILIES, (LARGE, SMALL)):
        options = {"family": family, "missing": 0.3, **sites}
        yield planned("30% of two confounders imputed", **options)
        if sites is LARGE:
            yield planned("the same, complete cases", complete_cases=True, **options)
        yield planned(
            "30% of a continuous exposure imputed",
            gaps_in="exposure",
            exposed=None,
            confounding=0.5,
            **options,
        )


def weights():
    for family, sites, (overlap, confounding), kind in product(
        FAMILIES, (LARGE, SMALL), (("fair", 0.8), ("poor", 2)), ("overlap", "ate", "att")
    ):
        yield planned(
            f"{kind}, {overlap} overlap", family=family, weights=kind, confounding=confounding, **sites
        )

    yield planned(
        "att, poor overlap", family="poisson", weights="att", confounding=1.6, event_rate=1, **SMALL
    )


def both():
    for family, kind in zip(FAMILIES, ("overlap", "ate"), strict=True):
        yield planned(
            f"{kind}, 30% of two confounders imputed", family=family, weights=kind, missing=0.3, **SMALL
        )


def lasso():
    for name, adjusters in (("10 of 300", (0.25, -0.25) * 5 + (0,) * 290), ("all 150", (0.06, -0.06) * 75)):
        size = "600" if len(adjusters) > 200 else "1500"
        yield planned(f"overlap, {name} terms confound", adjusters, weights="overlap", sites=9, patients=size)


class RiskDesign(ObservationalDesign):
    """The same patients, and the difference in their risks by the end of follow-up."""

    def study_fields(self):
        return super().study_fields() | {
            "analysis": {"kind": "risk", "times": [1]},
            "arm": "x1",
            "targets": None,
        }

    @cached_property
    def truth(self):
        eta, weights = self.target.patients()
        risks = [
            np.average(-np.expm1(-np.exp(eta + effect)), weights=weights) for effect in (0, self.slopes[0])
        ]
        return risks[1] - risks[0]


def risks():
    for kind, confounding, missing in (
        ("overlap", 2, 0),
        ("ate", 0.8, 0),
        ("ate", 2, 0),
        ("overlap", 0.8, 0.3),
    ):
        label = f"risk difference; {kind}, {'poor' if confounding > 1 else 'fair'} overlap"
        label += ", 30% of two confounders imputed" if missing else ""
        design = planned(label, family="cox", weights=kind, confounding=confounding, missing=missing, **SMALL)
        yield RiskDesign(**vars(design))


def held_out():
    """Designs that chose no constant."""
    other = {"sites": 21, "patients": "80-400", "effect": -0.7, "adjusters": (0.3, 0.6, -0.2, 0.2, 0.1, 0.4)}
    yield planned(
        "ate, poor overlap", family="poisson", weights="ate", confounding=1.3, event_rate=2, **other
    )
    yield planned("att, poor overlap", family="gaussian", weights="att", confounding=1.3, **other)
    gaps = {"family": "poisson", "missing": 0.3, "event_rate": 1} | other
    yield planned("30% of two confounders imputed", **gaps)
    yield planned(
        "30% of a continuous exposure imputed", gaps_in="exposure", exposed=None, confounding=0.5, **gaps
    )
    yield planned("overlap", family="fine_gray", weights="overlap", **other)
    yield planned(
        "overlap, 15% treated", family="risk_ratio", weights="overlap", exposed=0.15, event_rate=0.12, **other
    )
    yield planned("45% of a binary exposure imputed", family="cox", missing=0.45, gaps_in="exposure", **other)
    yield planned(
        "40% of a continuous exposure imputed",
        family="gaussian",
        missing=0.4,
        gaps_in="exposure",
        exposed=None,
        confounding=0.5,
        **other,
    )


TABLES = {table.__name__: table for table in (gaps, weights, both, lasso, risks, held_out)}


def answers(design, count, shifts, rng):
    """Of `count` sites like the design's. Those that decline are outside the majority's count."""
    many = replace(design, sizes=design.sizes[:1] * count, shifts=shifts)
    sites = many.as_recorded(many.draw(rng)[0], rng)
    replies = answer_in_memory(design.study, sites, int(rng.integers(2**53)))[0].values()
    return [reply for reply in replies if reply.summary]


def estimate(summary, truth):
    """A site's error, variance and pooling weight."""
    if summary.kind == "risk":
        found = summary.estimates["x1=1: risk"]
        return found.value - truth, found.se**2, summary.n
    return summary.coef[0] - truth, summary.cov[0][0], *summary.information.values()


def batch(design, count, others, rng):
    """Its coverages and mean length, and each agreeing site's estimate."""
    agreeing, roster = len(design.sizes) - len(design.shifts), [f"{at:02}" for at in range(len(design.sizes))]
    (analysis,) = design.study.analyses
    combine = kind_of(analysis.kind).combine
    bank, found = answers(design, count, (), rng), []
    for _ in range(CONSORTIA):
        chosen = [bank[at] for at in rng.choice(len(bank), agreeing, replace=False)]
        replies = dict(zip(roster, chosen + others, strict=False))
        ends = combine(analysis, roster, [replies], 0, OUTPUTS).targets[0].interval
        found.append((bool(ends) and design.truth in ends, ends.upper - ends.lower if ends else np.nan))
    sites = [estimate(reply.summary, design.truth) for reply in bank]
    covered, lengths = np.array(found).T
    return covered.mean(), np.nanmean(lengths), np.array(sites)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--matching", default="", help="Only the rows that hold this text.")
    parser.add_argument("--sites", type=int, default=1000, help="Agreeing sites simulated for each row.")
    parser.add_argument("--seed", type=int, default=1)
    options, failures = parser.parse_args(), 0
    for name in options.only:
        print(
            f"\n### {name}\n\n| Family | Sites | Analysis | Answered | Bias | SE / SD | Length | Coverage |"
        )
        print("|---" * 8 + "|")
        for design in (design for design in TABLES[name]() if options.matching in design.label):
            rng, count = np.random.default_rng(options.seed), len(design.shifts) + 2
            far = (-FAR,) * 2 if design.population.family == "risk_ratio" else (FAR, -FAR)
            if design.population.family == "poisson" and design.population.exposed is None:
                far = (1.4, 1.5)  # with a steeper slope, a few patients would dominate the counts
            large = replace(design, sizes=(2000,), confounding=0.2, missing=design.missing / 10)
            others = answers(large, count, far * (count // 2), rng)[: len(design.shifts)]
            assert len(others) == len(design.shifts)
            batches = [batch(design, options.sites // BATCHES, others, rng) for _ in range(BATCHES)]
            coverages, lengths, sites = zip(*batches, strict=True)
            errors, variances, shares = np.vstack(sites).T
            bias, spread = np.mean(shares * errors), np.std(shares * errors)
            coverage, error = np.mean(coverages), np.std(coverages, ddof=1) / BATCHES**0.5
            missed = coverage + 2 * error < 0.95 and not design.complete_cases
            failures += missed
            print(
                f"| {design.label} | {len(errors) / options.sites:.0%} | {bias / spread:+.2f} "
                f"| {np.mean(shares**2 * variances) ** 0.5 / spread:.2f} | {np.mean(lengths):.2f} "
                f"| {coverage:.1%} ± {error:.1%}{' **missed**' if missed else ''} |",
                flush=True,
            )
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
