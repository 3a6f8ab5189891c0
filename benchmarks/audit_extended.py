"""Can a tate, highdim or maximin answer tell about one patient? `python -m benchmarks.audit_extended`.

As in `benchmarks.audit`, a coin picks one of two simulated tables that differ in one patient, and each field
is scored by which table it is nearer to. The figure is the area under the ROC curve, where 0.5 is a guess.
Each round is audited alone. The analyst knows what both tables would send without noise, the notes and
models of earlier rounds, and even the secret order that makes a lasso's folds and halves.
"""

import argparse
import sys
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.stats import mannwhitneyu
from threadpoolctl import threadpool_limits

from benchmarks.audit import MOST_AUC, lean
from rifl.analyses import lasso
from rifl.analyses.exchange import from_triangle
from rifl.analyses.kind import SiteRound
from rifl.analyses.table import kind_of
from rifl.disclosure.noise import Noise
from rifl.disclosure.protection import Protection
from rifl.errors import FitError
from rifl.models.sample import Sample
from rifl.pipeline.prepared import Prepared
from rifl.simulation.extended import TARGET, HighdimDesign, MaximinDesign, TreatmentDesign
from rifl.simulation.in_memory import simulated_protection

SOURCE = "Hospital 01"
EXACT = "terms kept"  # scored, to show what it tells, but not held to the limit
UNUSUAL = 2.5  # standard deviations, in the first two covariates


class Silent(Noise):
    """Takes every protected path, and adds nothing."""

    def about(self, *facts):
        return self

    def normals(self, *shape):
        return np.zeros(shape)


class Known(Protection):
    @property
    def own_noise(self):
        return self.noise


class Case(NamedTuple):
    design: object
    site: str
    round: int


def cases(n):
    tate = TreatmentDesign(patients=n, sites=3, agreeing=3, target_patients=n, varies=1)
    highdim = HighdimDesign(patients=n, sites=3, agreeing=3, terms=80)
    squares = MaximinDesign(patients=n, terms=12, sites=3, spread=0.3, target_patients=n)
    binary, logistic, sparse = (
        replace(tate, logistic=True),
        replace(highdim, logistic=True),
        replace(squares, terms=80),
    )
    return {
        "tate, target": Case(tate, TARGET, 1),
        "tate, effect": Case(tate, SOURCE, 2),
        "binary tate, models": Case(binary, SOURCE, 1),
        "binary tate, target": Case(binary, TARGET, 2),
        "binary tate, effect": Case(binary, SOURCE, 3),
        "highdim, estimates": Case(highdim, SOURCE, 1),
        "highdim, distances": Case(highdim, SOURCE, 2),
        "logistic highdim, estimates": Case(logistic, SOURCE, 1),
        "logistic highdim, distances": Case(logistic, SOURCE, 2),
        "maximin, least squares": Case(squares, SOURCE, 1),
        "maximin, population": Case(squares, TARGET, 2),
        "lasso maximin, model": Case(sparse, SOURCE, 1),
        "lasso maximin, population": Case(sparse, TARGET, 2),
        "lasso maximin, corrections": Case(sparse, SOURCE, 3),
    }


def opening(case, samples):
    """The request of the audited round, after protected answers to the earlier ones."""
    study, notes, memories = case.design.study, {}, {}
    (analysis,) = study.analyses
    for round in range(1, case.round):
        received, notes = notes, {}
        for site, sample in samples.items():
            if (study.schedule[round - 1] == "target") == (site == TARGET):
                protection = simulated_protection(analysis, site, 0)
                request = SiteRound(analysis, site, round, 0, protection, received, memories.get(site, {}))
                release = kind_of(analysis.kind).answer(request, Prepared.of(sample))
                notes[site], memories[site] = release.shared, release.memory
    return SiteRound(analysis, case.site, case.round, notes=notes, memory=memories.get(case.site, {}))


def neighbour(case, sample, change, rng):
    binary = case.design.study.analyses[0].model.family == "logistic"
    if change == "one outcome changes":
        y, at = sample.y.copy(), 2 * rng.integers(len(sample.y) // 2) + (case.round == 2)
        y[at] = 1 - y[at] if binary else y[at] - 3 * np.sign(y[at] - y.mean())
        return Sample(sample.x, y)
    x = sample.x[rng.integers(len(sample.y))].copy()
    x[:2] = sample.x[:, :2].mean(axis=0) + UNUSUAL * sample.x[:, :2].std(axis=0) * [-1, -1]
    design = np.column_stack([np.ones(len(sample.y)), sample.x])
    y = 1 if binary else np.r_[1, x] @ np.linalg.lstsq(design, sample.y)[0] + 3 * (case.site != TARGET)
    return Sample(np.vstack([sample.x, x]), np.append(sample.y, y))


def numbers(value):
    if isinstance(value, dict):
        return [number for key in sorted(value) for number in numbers(value[key])]
    return [n for part in value for n in numbers(part)] if isinstance(value, tuple | list) else [value]


def fields(release):
    found = release.summary.model_dump() | (release.shared.model_dump() if release.shared else {})
    for name in {"estimates", "halves", "estimate"} & found.keys():
        pairs = np.reshape(numbers(found.pop(name)), (-1, 2))
        found |= {f"{name}' se": np.log(pairs[:, 0]).tolist(), name: pairs[:, 1].tolist()}
    if triangle := found.get("covariance"):  # a common factor must not be all that hides it
        matrix = from_triangle(triangle)
        found["covariance's shape"] = (matrix / np.trace(matrix)).tolist()
    if "slopes" in found and not triangle:
        found[EXACT] = [slope != 0 for slope in found["slopes"]]
    for name in ("kind", "omitted", "withheld"):
        found.pop(name, None)
    return {name: np.array(listed, float) for name, value in found.items() if (listed := numbers(value))}


@patch.object(lasso, "shuffled", lambda sample, request: (sample.x.copy(), sample.y))
def audit(case, change, hospitals, rng, *, draws=1, noisy=True):
    """Each field's area. `draws` repeats each hospital with other secrets and coins."""
    scores = defaultdict(lambda: ([], []))
    for _ in range(hospitals):
        samples = case.design.draw(rng)
        sample = samples[case.site]
        if case.round == 2:  # so that the one who joins is in the half that this round reads
            sample = sample.take(np.arange(len(sample.y) // 2 * 2 - 1))
        pair = sample, neighbour(case, sample, change, rng)
        try:
            request = opening(case, samples)

            def sent(sample, noise, request=request):
                asked = replace(request, protection=Known(noise=noise))
                return fields(kind_of(request.analysis.kind).answer(asked, Prepared.of(sample)))

            first, second = (sent(sample, Silent((b"",))) for sample in pair)
            for coin in rng.integers(2, size=draws):
                released = sent(pair[coin], (Noise if noisy else Silent)((rng.bytes(32),)))
                for name, value in released.items():
                    known = first[name], second[name]
                    if name == "slopes":  # of the terms that both keep, or this would score the exact part
                        both = (known[0] != 0) & (known[1] != 0)
                        value, known = value[both], [slopes[both] for slopes in known]
                    if (
                        len(value) == len(known[0]) == len(known[1])
                    ):  # else a threshold's blur left out a peer
                        scores[name][coin].append(lean(value, *known))
        except FitError:
            continue
    return {f: mannwhitneyu(b, a).statistic / len(a) / len(b) for f, (a, b) in scores.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="words in the names of the cases to run; by default, all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--patients", type=int, default=400)
    parser.add_argument("--hospitals", type=int, default=60)
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    print("| Round | Change | Most telling field | Next | Terms kept (exact) | Met |\n" + "|---" * 6 + "|")
    failures = 0
    for name, case in cases(options.patients).items():
        if options.cases and not any(word in name for word in options.cases):
            continue
        for change, limit in MOST_AUC.items():
            if case.site == TARGET and change == "one outcome changes":
                continue
            rng = np.random.default_rng(options.seed)
            areas = audit(case, change, options.hospitals, rng, draws=options.draws)
            exact = f"{areas.pop(EXACT):.2f}" if EXACT in areas else ""
            worst = " | ".join(f"{f} {areas[f]:.2f}" for f in sorted(areas, key=areas.get, reverse=True)[:2])
            failures += not (met := max(areas.values()) <= limit)
            print(f"| {name} | {change} | {worst} | {exact} | {'yes' if met else '**no**'} |", flush=True)
    return failures > 0


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
