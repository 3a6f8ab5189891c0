"""Coverage and length by simulation: `python -m benchmarks.validate_extended [highdim|tate|maximin|bias]`.

These are the tables of docs/extended.md. The high-dimensional one takes about 15 s a replication.
"""

import argparse
from dataclasses import replace

import numpy as np

from rifl.analyses.tate.combination import gather
from rifl.models.debiasing import debias
from rifl.models.lasso import fit_lasso
from rifl.simulation.engine import simulate, workers
from rifl.simulation.extended import HighdimDesign, MaximinDesign, TreatmentDesign
from rifl.simulation.in_memory import answer_in_memory

# When exactly a majority agrees and the rest stand clear, the guaranteed interval has no slack to spare.
HIGHDIM = [
    HighdimDesign("Authors', n = 1000, t = 5"),
    HighdimDesign("Logistic, covariate means 1, n = 1000, t = 20", logistic=True, mean=1, shift=20),
    HighdimDesign("n = 1000, t = 20", shift=20),
    HighdimDesign("Authors', n = 1000, t = 2", shift=2),
    HighdimDesign("Authors', n = 500, t = 7, 8 agree", patients=500, shift=7, agreeing=8),
]
SMALL_TARGET = TreatmentDesign(
    "Target of 500, effect -1 + x3, t = 10", target_patients=500, varies=1, shift=10
)
TATE = [
    *(TreatmentDesign(f"Authors', n = 1000, t = {t}", shift=t) for t in (1, 3, 5)),
    TreatmentDesign("Authors', n = 500, t = 5", patients=500, shift=5),
    TreatmentDesign("Authors', n = 2000, t = 3, 8 agree", patients=2000, agreeing=8),
    TreatmentDesign("n = 500, t = 20", patients=500, shift=20),
    TreatmentDesign("Poor overlap (means differ by 1), t = 20", offset=1, shift=20),
    TreatmentDesign("Target of 500, effect -1 + x3, t = 3", target_patients=500, varies=1),
    SMALL_TARGET,
    TreatmentDesign("Binary, target of 500, t = 15", target_patients=500, varies=1, logistic=True, shift=15),
    TreatmentDesign("Binary, n = 400, t = 25", patients=400, varies=1, logistic=True, shift=25),
]
ALIKE = {"patients": 1000, "sites": 4, "shifted": False}
MAXIMIN = [
    *(MaximinDesign(f"Authors' shift, n = {n}", patients=n) for n in (100, 200, 500)),
    MaximinDesign("Authors' shift, n = 500, 30 terms", terms=30),
    MaximinDesign("Five sites, shift, SD 0.1, 100 terms", terms=100, sites=5, spread=0.1),
    MaximinDesign("Authors' instability, SD 0.05", spread=0.05, **ALIKE),
    MaximinDesign("Identical sites, 30 terms", terms=30, spread=0, **ALIKE),
    *(
        MaximinDesign(
            f"SD {sd}, 30 terms, ridge {ridge}", terms=30, spread=sd, options={"ridge": ridge}, **ALIKE
        )
        for sd in (0.05, 0.25)
        for ridge in (0, "auto")
    ),
]
TABLES = {
    "highdim": (HIGHDIM, 200, ("guaranteed", "resampled", "pooled", "oracle")),
    "tate": (TATE, 1000, ("guaranteed", "resampled", "pooled", "oracle")),
    "maximin": (MAXIMIN, 300, ("resampled",)),
}


def line(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def coverage(name, replications, executor, exact):
    designs, default, methods = TABLES[name]
    print(f"\n{name}: coverage (mean length), {replications or default} replications\n")
    line("Design", *(method.capitalize() for method in methods), "Sites used")
    line(*["---"] * (len(methods) + 2))
    for design in designs:
        cell = simulate(replace(design, exact=exact), replications or default, seed=1, executor=executor)
        found = (f"{cell[method].coverage:.3f} ({cell[method].length:.3f})" for method in methods)
        line(design.label, *found, f"{cell.contributors:.1f}")


def pooling_without_the_target(replications):
    """How often the authors' pooling covers, even when it is told which sites agree."""
    design, covered = SMALL_TARGET, 0
    for number in range(replications):
        samples = design.draw(np.random.default_rng([1, number]))
        evidence = gather(
            design.study.analyses[0], sorted(samples), answer_in_memory(design.study, samples, number)
        )
        precisions = 1 / evidence.covariances.ravel()[: design.agreeing]
        error = precisions @ (evidence.estimates.ravel()[: design.agreeing] - design.truth)
        covered += abs(error) <= 1.96 * precisions.sum() ** 0.5
    print(f"\n{design.label}: pooling the true majority without C covers {covered / replications:.3f}")


def bias(replications):
    """One site's errors, in standard errors, on the eleven slopes of the design and the next two."""
    print(f"\nThe debiased lasso at one site, {replications} replications\n")
    line("Design", "Root mean square bias", "Largest bias", "Largest SD")
    line(*["---"] * 4)
    for design in (
        HighdimDesign("Linear, n = 1000", sites=1),
        HighdimDesign("Linear, n = 250", sites=1, patients=250),
        HighdimDesign("Logistic, n = 1000", sites=1, logistic=True),
        HighdimDesign("Logistic, n = 400", sites=1, logistic=True, patients=400),
        HighdimDesign(
            "Logistic, n = 2000, rare outcome", sites=1, logistic=True, patients=2000, baseline=-4.5
        ),
    ):
        scores, loadings = [], np.eye(13, design.terms)
        for number in range(replications):
            (site,) = design.draw(np.random.default_rng([2, number])).values()
            fit = fit_lasso(site.x, site.y, logistic=design.logistic)
            found = debias(site.x, site.y, fit, loadings)
            scores.append((loadings @ (fit.slopes - design.slopes()) + found.values) / found.std_errors)
        means = np.mean(scores, axis=0)
        figures = np.mean(means**2) ** 0.5, np.abs(means).max(), np.std(scores, axis=0).max()
        line(design.label, *(f"{figure:.2f}" for figure in figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=[*TABLES, "bias"])
    parser.add_argument("--replications", type=int)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--exact", action="store_true", help="without protection")
    arguments = parser.parse_args()
    with workers(arguments.workers) as executor:
        for name in arguments.tables:
            if name == "bias":
                bias(arguments.replications or 200)
            else:
                coverage(name, arguments.replications, executor, arguments.exact)
            if name == "tate":
                pooling_without_the_target(arguments.replications or 1000)
