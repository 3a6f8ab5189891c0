"""The simulations of docs/validation.md. Fails if an interval that should cover misses its level."""

import argparse
import sys
from dataclasses import replace
from functools import partial

from rifl.simulation.engine import simulate, workers
from rifl.simulation.planning import PlannedConsortium
from rifl.simulation.regression import published

SMALL_SITES = ((0.5, 1, 5), (0.2, -1, 5), (0.1, 0, 1), (None, 1, 10))  # exposed, effect, terms


def planned(label, shift, **options):
    return replace(PlannedConsortium(**options).design(shift), label=label)


def small_sites(name, rows=SMALL_SITES, **options):
    """31 of 60 hospitals agree. The others are large and far off, so the interval cannot lean on them."""
    for exposed, effect, terms in rows:
        label = (
            f"{name}; {f'{exposed:.0%} exposed' if exposed else 'continuous'}, effect {effect}, {terms} terms"
        )
        design = planned(
            label, 0, sites=60, patients="30-300", exposed=exposed, effect=effect, terms=terms, **options
        )
        far, sizes = 4 if exposed else 2.5, design.sizes[:31] + (1000,) * 29
        shifts = (far, -far) * 14 + (far,)
        yield replace(design, sizes=sizes, shifts=shifts, eligible_only=True, comparators=False)


def binary():
    yield from small_sites("Logistic", event_rate=0.1)
    yield from small_sites("Cox", family="cox", event_rate=0.1)


def robust():
    yield from small_sites("Counts", family="poisson", event_rate=1, dispersion=1)
    yield from small_sites("Gaussian", SMALL_SITES[:3], family="gaussian", dispersion=0.7)
    yield from small_sites("Gaussian", SMALL_SITES[3:], family="gaussian", dispersion=0.35)


def consortia():
    for shift in (0.2, 0.3, 0.5, 1):
        yield planned(f"Cox, 16 sites, 7 off by {shift}", shift, family="cox", sites=16, patients="500")
    yield planned("Risk ratio, 10 sites, 4 off by -1", -1, family="risk_ratio", exposed=0.5, event_rate=0.1)
    for shift in (0.3, 1):
        yield planned(f"9 of 16 agree, 3 of them silent, 7 off by {shift}", shift, sites=16, silent=3)
    for effect, shift in ((0, 0.3), (0, 1), (0.5, 0.3), (0.5, 1)):
        label = f"Squared norm {3 * effect**2:g}, 4 of 10 off by {shift}"
        yield replace(planned(label, shift, squared_norm=True), slopes=(effect, -effect, effect, 0, 0))
    for shift in (0.4, 1.5):
        label = f"Majority of patients: 4 large sites agree, 8 small are off by {shift}"
        yield planned(
            label, shift, patients="2000,1500,1000,500" + ",500" * 8, agreeing=4, patient_majority=0.5
        )


def realistic():
    """Fifteen unequal sites, unless a row says otherwise."""
    unequal = partial(planned, sites=15, patients="200-4000", exposed=0.5, effect=-0.3)
    for family in ("logistic", "cox"):
        for scatter in (0.15, 0.5):
            label = f"{family.capitalize()}, effects scatter by SD {scatter}"
            yield unequal(label, 0, family=family, agreeing=15, scatter=scatter)
    yield unequal("Gaussian, effects scatter by SD 0.5", 0, family="gaussian", agreeing=15, scatter=0.5)
    for shift in (0.4, 2):
        yield unequal(f"Adjusters vary by SD 0.2, 7 off by {shift}", shift, adjuster_scatter=0.2)
    for family in ("logistic", "cox"):
        design = unequal(
            f"{family.capitalize()}, confounded exposure, 7 off by 2", 2, family=family, exposed=0.3
        )
        confounded = replace(design.population, correlation=0.7)
        yield replace(design, population=confounded, slopes=(-0.3, 0.8, 0.3, -0.3, 0), adjuster_scatter=0.1)
        design = unequal(f"{family.capitalize()}, 3 to 60% exposed, all agree", 0, family=family, agreeing=15)
        yield replace(design, exposed_range=(0.03, 0.6))
        design = unequal(f"{family.capitalize()}, 3 to 60% exposed, 7 off by 2", 2, family=family)
        yield replace(design, exposed_range=(0.03, 0.6), eligible_only=True)


def authors():
    for agreeing in (6, 8):
        for n in (500, 1000, 2000):
            for step in (0.1, 0.2, 0.3, 0.4, 0.5):
                yield replace(published(n, agreeing, step), label=f"{agreeing}, {n}, {step}")


TABLES = {
    "authors": (authors, ("guaranteed", "resampled", "vmc", "median", "oba", "oracle")),
    "mnb": (lambda: (replace(d, bootstraps=100) for d in authors() if d.sizes[0] == 1000), ("mnb",)),
    "binary": (binary, ("guaranteed", "oracle")),
    "robust": (robust, ("guaranteed", "oracle")),
    "consortia": (consortia, ("guaranteed", "resampled", "vmc", "pooled", "oracle")),
    "realistic": (realistic, ("headline", "guaranteed", "middle", "pooled", "oracle")),
}


def holds(design, cell):
    """95% coverage within 2.5 standard errors and, where a majority exists, "no majority" in under 2%."""
    judged = cell.replications * (1 - cell.too_few_sites)
    floor = 0.95 - 2.5 * (0.95 * 0.05 / max(judged, 1)) ** 0.5
    if not cell.methods or cell["headline"].coverage < floor:
        return False
    return bool(design.scatter) or (cell["guaranteed"].coverage >= floor and cell.no_majority < 0.02)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--replications", type=int, default=500)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--seed", type=int, default=1)
    options, failures = parser.parse_args(), 0
    with workers(options.workers) as executor:
        for table in options.tables:
            designs, methods = TABLES[table]
            headers = ("Design", "Sites", "No majority", "Too few sites", *methods)
            print(f"\n| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
            for number, design in enumerate(designs()):
                cell = simulate(
                    design, options.replications, seed=100 * options.seed + number, executor=executor
                )
                found = {m.method: f"{100 * m.coverage:.1f} ({m.length:.3g})" for m in cell.methods}
                shares = (f"{100 * share:.1f}" for share in (cell.no_majority, cell.too_few_sites))
                row = (cell.design, f"{cell.contributors:.0f}", *shares, *(found.get(m, "") for m in methods))
                failed = "guaranteed" in methods and not holds(design, cell)
                print(f"| {' | '.join(row)} |{' FAILS' * failed}", flush=True)
                failures += failed
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
