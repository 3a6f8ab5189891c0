"""Site fits, covariance included, beside glum, statsmodels and lifelines on the same simulated rows."""

import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from lifelines import CoxPHFitter

from benchmarks.timing import best_of, heading, row, seconds
from rifl.disclosure.estimates import protect_null_covariance, protect_terms, protect_test
from rifl.disclosure.noise import Noise
from rifl.models.families import FAMILIES
from rifl.models.sample import Sample

TERMS = 15


def simulate(family, n):
    rng = np.random.default_rng(0)
    x = np.asfortranarray(rng.normal(size=(n, TERMS)))
    x[:, :5] = x[:, :5] > 0.5
    eta = x @ np.linspace(-0.3, 0.3, TERMS)
    if family == "cox":
        failure, censoring = rng.exponential(np.exp(-eta)), rng.exponential(0.5, n)
        days = np.ceil(365 * np.minimum(failure, censoring))
        return Sample(x, (failure < censoring).astype(float), time=days)
    if family == "poisson":
        offset = rng.uniform(-1, 1, n)
        return Sample(x, rng.poisson(np.exp(eta + offset)).astype(float), offset=offset)
    if family == "gaussian":
        return Sample(x, eta + rng.normal(size=n))
    return Sample(x, (rng.logistic(size=n) < eta - 1).astype(float))


def peers(family, sample):
    """Each returns its slopes, having computed their covariance. Their inputs are prepared untimed."""
    if family == "cox":
        frame = pd.DataFrame(sample.x).assign(time=sample.time, event=sample.y)
        return {"lifelines": lambda: CoxPHFitter().fit(frame, "time", "event").params_.to_numpy()}
    x, y, offset = sm.add_constant(sample.x), sample.y, sample.offset

    def with_glum():
        name = {"logistic": "binomial", "gaussian": "normal"}.get(family, family)
        model = GeneralizedLinearRegressor(family=name, alpha=0, robust=False)
        return model.fit(sample.x, y, offset=offset, store_covariance_matrix=True).coef_

    def with_statsmodels():  # its dedicated classes are faster than its GLM
        if family == "gaussian":
            result = sm.OLS(y, x).fit()
        else:
            result = (sm.Logit if family == "logistic" else sm.Poisson)(y, x, offset=offset).fit(disp=0)
        result.cov_params()
        return result.params[1:]

    return {"glum": with_glum, "statsmodels": with_statsmodels}


def compare(family, n):
    sample, large = simulate(family, n), n > 1000
    ml = partial(FAMILIES[family].fit, sample)
    default = partial(FAMILIES[family].fit, sample, bias_reduced=True, variance=None)
    ours, times = ml(), {}
    for name, peer in peers(family, sample).items():
        answers = []
        times[name] = best_of(lambda: answers.append(peer()), 1 if large else 10)  # noqa: B023
        assert (np.abs(answers[0] - ours.coef) < 0.1 * np.sqrt(np.diag(ours.cov))).all(), name
    fastest = min(times, key=times.get)
    goal = (5 if family == "cox" else 3) if large else 1
    for label, work, target in (("maximum likelihood", ml, goal), ("default", default, 1)):
        took = best_of(work, 3 if large else 30)
        ratio = times[fastest] / took
        beside = f"{fastest} {seconds(times[fastest])} ({ratio:.1f}x)"
        row(f"{family}, {n:,} rows, {label}", seconds(took), beside, f"{target}x", ratio >= target)
    if large:
        tracemalloc.start()
        default()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(
            f"{family}, {n:,} rows, extra memory",
            f"{peak / 1e6:.0f} MB",
            f"x is {sample.x.nbytes / 1e6:.0f} MB",
        )


def protection(family, n):
    """What protection adds to a default fit, which for Cox includes the test of proportional hazards."""
    sample, noise = simulate(family, n), Noise((b"benchmark",))
    for label, count in ("one term", 1), (f"{TERMS} terms", TERMS):
        columns, laps = list(range(count)), []
        for _ in range(6):
            start = time.perf_counter()
            fit = FAMILIES[family].fit(sample, bias_reduced=True, variance=None)
            fitted = time.perf_counter()
            if test := fit.hazards_test(columns):
                protect_test(test, noise)
            tested = time.perf_counter()
            protect_terms(fit, columns, noise)
            protect_null_covariance(fit, columns, noise)
            laps.append((fitted - start, tested - fitted, time.perf_counter() - tested))
        fitting, testing, added = np.min(laps, axis=0)
        share = added / (fitting + testing)
        beside = f"fit {seconds(fitting)}" + (f", protected hazards test {seconds(testing)}" if test else "")
        what = f"{family}, {n:,} rows, protecting {label}"
        row(what, f"{seconds(added)} (+{share:.0%})", beside, "+15%", share <= 0.15)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    heading(f"Site fits of {TERMS} terms")
    for n in (1000, 1_000_000):
        for family in ("logistic", "poisson", "gaussian", "cox"):
            compare(family, n)
    for family in ("logistic", "poisson", "gaussian", "cox"):
        protection(family, 1_000_000)
