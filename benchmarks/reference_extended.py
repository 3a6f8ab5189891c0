"""Compare with the outputs of the method authors' R code: `python -m benchmarks.reference_extended FOLDER`.

FOLDER holds `highdim`, `tate` and `maximin`, each with its input tables and an `expected.json`.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.timing import heading, row
from rifl.inference.maximin import estimate_gamma, symmetric, union
from rifl.models.debiasing import debias, project, usable_rows
from rifl.models.lasso import Lasso, fit_lasso
from rifl.models.population import describe_population
from rifl.models.treatment import augment, describe_target, outcome_models


def table(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)


def lasso(given, logistic=False):
    return Lasso(given["intercept"], np.array(given["slopes"]), logistic)


def published(x, y, fit, loadings):
    """Debiasing as the authors do it: in the covariates' own units, with the model's standard errors."""
    return project(*usable_rows(x, y, fit), fit, loadings)


def highdim(folder, expected):
    """Each comparison is (what, ours, theirs, tolerance)."""
    for family in ("linear", "logistic"):
        logistic, halves = family == "logistic", {}
        for site in expected[family]["sites"]:
            rows = table(folder / f"{family}_site{site['site']}.csv")
            x, y, half = rows[:, 1:], rows[:, 0], len(rows) // 2
            for given, count in ((site["lasso_all_rows"], len(y)), (site["lasso_first_half"], half)):
                ours = fit_lasso(x[:count], y[:count], logistic=logistic, penalty=given["lambda"])
                yield "lasso", [ours.intercept, *ours.slopes], [given["intercept"], *given["slopes"]], 1e-4
            halves[site["site"]] = x[half:], y[half:], lasso(site["lasso_first_half"], logistic)
            loadings = np.zeros((2, x.shape[1]))
            loadings[0, 10], loadings[1, 6:11] = 1, 0.2
            theirs = {
                key: np.array([site["functionals"][name][key] for name in ("x11", "mean_x7_to_x11")])
                for key in ("correction", "se", "estimate", "rows_used")
            }
            ours = published(x, y, lasso(site["lasso_all_rows"], logistic), loadings)
            yield "corrections", ours.values, theirs["correction"], 1e-4
            yield "standard errors", ours.std_errors, theirs["se"], 1e-4
            yield "rows used", ours.weights.shape[1], theirs["rows_used"], 0
            own = fit_lasso(x, y, logistic=logistic)
            ours = debias(x, y, own, loadings)
            gap = loadings @ own.slopes + ours.values - theirs["estimate"]
            yield "estimates under our defaults, in SEs", gap / theirs["se"], 0, 0.5
            yield "standard errors under our defaults, ratio", ours.std_errors / theirs["se"], 1, 0.2
        for pair in expected[family]["pairs"]:
            first, second = (halves[site] for site in pair["sites"])
            gap = first[2].slopes - second[2].slopes
            a, b = (published(*side, gap[None]) for side in (first, second))
            yield "distances", gap @ gap + 2 * a.values - 2 * b.values, pair["untruncated"], 5e-4
            variance = 4 * a.std_errors**2 + 4 * b.std_errors**2 + 1 / len(first[1])
            yield "standard errors of distances", np.sqrt(variance), pair["se"], 5e-4
    exact, rows = expected["exact_inverse_branch"], table(folder / "linear_site1.csv")
    ours = published(rows[:, 1:21], rows[:, 0], lasso(exact["lasso"]), np.eye(20)[[10]])
    yield "exact inverse", [*ours.values, *ours.std_errors], [exact["correction"], exact["se"]], 1e-8


def tate(folder, expected):
    population, sites = table(folder / "target.csv"), [table(folder / f"site{k}.csv") for k in range(1, 6)]
    for column, outcome in enumerate(("continuous", "binary")):
        theirs = expected["independent_calculation"][outcome]
        sources = [(rows[:, 3:], rows[:, 2] == 1, rows[:, column]) for rows in sites]
        models = np.array([outcome_models(*source, logistic=bool(column)) for source in sources])
        target, loadings = describe_target(population, models if column else models[:0]), []
        for k, (site, authors) in enumerate(
            zip(theirs["sites"], expected["authors_code"][outcome], strict=True)
        ):
            ours = augment(
                *sources[k],
                models[k],
                target_means=target.means,
                gradients=target.gradients[k] if column else None,
                confounders=np.arange(5) < 2,
            )
            effect = models[k, 0] - models[k, 1]
            mean = target.differences[k] if column else effect[0] + effect[1:] @ target.means
            loadings.append(
                np.r_[np.eye(5)[k], ours.sensitivity] if column else effect[1:] + ours.sensitivity
            )
            yield "outcome models", models[k], [site["beta_1"], site["beta_0"]], 1e-6
            yield "estimates", mean + ours.value, authors["estimate"], 1e-6
            yield (
                "standard errors",
                ours.influence.std(ddof=1) * len(ours.influence) ** 0.5,
                authors["se_source"],
                1e-6,
            )
            yield "h", ours.sensitivity, site["h"][1:], 1e-6
            yield "effective sizes", ours.effective_sizes[0], site["effective_sample_size"], 1e-3
        yield "shared covariance", loadings @ target.covariance @ np.transpose(loadings), theirs["C"], 1e-8


def maximin(folder, expected):
    for case, close, closer in (("lowdim", 1e-7, 1e-7), ("highdim", 1e-4, 1e-5)):
        theirs = expected[case]
        slopes, targets = np.array([fit["slopes"] for fit in theirs["lasso"]]), np.array(theirs["loadings"])
        loadings, products = describe_population(table(folder / f"{case}_target.csv"), slopes)
        own, along = [], []
        for k, b in enumerate(slopes):
            rows = table(folder / f"{case}_site{k + 1}.csv")
            rows -= rows.mean(axis=0)
            for found, vectors in ((own, targets), (along, loadings)):
                found.append(published(rows[:, 1:], rows[:, 0], Lasso(0, b, False), vectors))
        estimates = slopes @ targets.T + [site.values for site in own]
        errors = np.array([site.std_errors for site in own])
        yield f"{case} site values", [estimates, errors], [theirs["site_estimates"], theirs["site_se"]], close
        parts = slopes @ loadings.T, np.array([c.values for c in along]), [c.covariance for c in along]
        gamma, known = (estimate_gamma(*parts, v, smallest_site=min(theirs["n"])) for v in (products, 0))
        yield f"{case} Gamma", gamma.matrix, theirs["gamma"], close
        yield f"{case} covariance", gamma.covariance, theirs["gamma_covariance_inflated"], closer
        if_known = theirs["gamma_covariance_inflated_if_target_covariance_known"]
        yield f"{case} covariance", known.covariance, if_known, closer
        draws = symmetric(table(folder / f"{case}_draws.csv"), len(slopes))
        for given in theirs["by_delta"]:
            ridge = given["delta"]
            weights = gamma.weights(ridge)
            yield "weights", weights, given["weights"], 1e-3
            yield "rewards", gamma.reward(weights), given["reward"], 1e-3
            yield "estimates", weights @ estimates, given["estimates"], 1e-3
            yield "instability, ratio", gamma.instability(ridge, draws) / given["instability"], 1, 0.01
            for b, s, pieces in zip(estimates.T, errors.T, given["intervals"], strict=True):
                yield "intervals", union(gamma.weights(ridge, draws), b, s, 0.05), pieces, 1e-3
        yield "chosen ridge", gamma.choose_ridge(draws), theirs["chosen"]["delta"], 1e-9
        yield "chosen ridge", gamma.largest_ridge(), theirs["delta_search_if_forced"]["delta"], 1e-9
        fresh = gamma.perturbations(500, 0.01, np.random.default_rng(1))
        for given in theirs["independent_500_fresh_draws_40_repeats"]:
            weights = gamma.weights(given["delta"], fresh)
            pieces = [union(weights, b, s, 0.05) for b, s in zip(estimates.T, errors.T, strict=True)]
            gaps = np.array([(ends[0][0], ends[-1][1]) for ends in pieces]) - given["interval_ends_mean"]
            allowed = 4 * np.array(given["interval_ends_sd"]) + 0.005
            yield "intervals from fresh draws, over their allowance", gaps / allowed, 0, 1


def main(folder: Path) -> bool:
    matched = True
    for method in (highdim, tate, maximin):
        here, gaps = folder / method.__name__, defaultdict(list)
        for what, ours, theirs, tolerance in method(here, json.loads((here / "expected.json").read_text())):
            gaps[what, tolerance].append(np.abs(np.subtract(ours, theirs)).max())
        heading(f"Largest differences from the reference: {method.__name__}")
        for (what, tolerance), found in gaps.items():
            met = bool(np.max(found) <= tolerance)
            row(what, f"{np.max(found):.2g}", target=f"{tolerance:g}", met=met)
            matched &= met
    return matched


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
