"""What each assumption of the ladder would buy, from the sites' sizes alone, before any estimate exists.

Sites are simulated to agree, with variances v / n_l. Every interval moves with the estimates, so an end's
distance D from the inverse-variance pool is independent of that pool (Basu's theorem). With the pool's
standard error SE, the chance of showing an effect delta is then

    power(delta) = mean over runs and ends of Phi((delta - D) / SE),

in which only D is simulated, so that few runs are needed. A run with no interval shows nothing.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from rifl import limits
from rifl.arrays import Floats
from rifl.errors import InputError
from rifl.inference import checks, comparators, ladder, majority
from rifl.inference.guaranteed import PlausibleSets
from rifl.inference.inputs import Assumption, Evidence
from rifl.inference.middle import middle
from rifl.inference.sites import SiteSummaries
from rifl.models.family import Measure
from rifl.results.targets import Record, RungName

PlannedMeasure = Measure

POWER = 0.8
_SITE_RUNS, _FEWEST_RUNS, _MOST_RUNS = 2000, 12, 200  # sites x runs, which the time follows
_EFFECTS = 4001  # on the grid that finds the power


class RungForecast(Record):
    """One assumption, if all the sites in fact agree."""

    name: RungName
    length: float
    """The interval's expected length."""
    times_pooling: float
    """That, as a multiple of the length of plain pooling's."""
    detectable_effect: float
    """The smallest effect that the interval shows with 80% power. For a ratio, its log."""


class Forecast(Record):
    sites: int
    patients: int
    alpha: float
    measure: PlannedMeasure | None
    """The scale of lengths and effects, in logs for a ratio. Null: the unit is pooling's standard error."""
    pooled_se: float
    rungs: tuple[RungForecast, ...]
    """In the order of a result's ladder."""
    runs: int
    """How many consortia were simulated."""


def forecast(
    sizes: Sequence[int],
    *,
    event_rate: float | None = None,
    sd: float | None = None,
    exposed_share: float = 0.5,
    measure: PlannedMeasure | None = None,
    alpha: float = 0.05,
) -> Forecast:
    """For the effect of a two-level exposure. The same input always gives the same forecast.

    Args:
        sizes: each site's patients.
        event_rate: the share of patients with the event. The measure is then an odds ratio, unless given.
        sd: in its place, the residual standard deviation of a numeric outcome, for a difference.
        exposed_share: the share of patients who are exposed.
    """
    if not majority.FEWEST_SITES <= len(sizes) <= limits.SITES:
        raise InputError(f"There are {len(sizes)} site sizes; give from 3 to {limits.SITES}.")
    if faults := [size for size in sizes if not (1 <= size <= 10**12 and size == int(size))]:
        raise InputError(f"A site's size is {faults[0]}; give a whole number of patients, from 1 to 10^12.")
    checks.check_options(Assumption(alpha=alpha), len(sizes), 0, 0)
    patients = np.sort(np.array(sizes, float))
    measure, variance = _variance_per_patient(measure, event_rate, sd, exposed_share)
    se = 1.0 if measure is None else float(np.sqrt(variance / patients.sum()))

    runs = min(max(_SITE_RUNS // len(sizes), _FEWEST_RUNS), _MOST_RUNS)
    random = np.random.default_rng(0)
    reaches = np.array([list(_reaches(patients, alpha, random)) for _ in range(runs)])  # (runs, rungs, 2)
    lengths = np.nanmean(reaches.sum(axis=2), axis=0)
    rungs = tuple(
        RungForecast(
            name=name,
            length=se * length,
            times_pooling=length / (-2 * ndtri(alpha / 2)),
            detectable_effect=se * _detectable(reaches[:, place].ravel()),
        )
        for place, (name, length) in enumerate(zip(ladder.FIXED, lengths, strict=True))
    )
    return Forecast(
        sites=len(sizes),
        patients=int(patients.sum()),
        alpha=alpha,
        measure=measure,
        pooled_se=se,
        rungs=rungs,
        runs=runs,
    )


def _variance_per_patient(
    measure: PlannedMeasure | None, event_rate: float | None, sd: float | None, exposed_share: float
) -> tuple[PlannedMeasure | None, float]:
    """v, the inverse of one patient's information under no effect."""
    for name, share in (("event_rate", event_rate), ("exposed_share", exposed_share)):
        if share is not None and not 1e-9 <= share < 1:
            raise InputError(f"{name} is {share}; give a share between 0 and 1, such as 0.2.")
    balance = exposed_share * (1 - exposed_share)
    if event_rate is None and sd is None and measure is None:
        return None, 1.0
    if event_rate is None and sd is not None and measure in (None, "difference"):
        if not 1 / checks.LARGEST <= sd <= checks.LARGEST:
            raise InputError(f"sd is {sd}; give a positive standard deviation.")
        return "difference", sd**2 / balance
    if event_rate is None or sd is not None:
        raise InputError(
            "Give event_rate for an outcome that is an event, or sd for a difference in means; not both."
        )
    information = {
        "odds ratio": event_rate * (1 - event_rate),
        "hazard ratio": event_rate,
        "subdistribution hazard ratio": event_rate,
        "rate ratio": event_rate,
        "risk ratio": event_rate / (1 - event_rate),
        "difference": 1 / (event_rate * (1 - event_rate)),
    }
    measure = measure or "odds ratio"
    if measure not in information:
        raise InputError(f"The measure is {measure!r}; give one of: {', '.join(information)}.")
    return measure, 1 / (information[measure] * balance)


def _reaches(patients: Floats, alpha: float, random: np.random.Generator) -> Iterator[tuple[float, float]]:
    """D below and above, in the pool's standard errors, for each rung of one simulated consortium."""
    variances = patients.sum() / patients
    values = np.sqrt(variances) * random.standard_normal(len(patients))
    values -= np.average(values, weights=patients)
    names = [str(site) for site in range(len(patients))]
    summaries = SiteSummaries(
        Evidence(
            names, ["effect"], values[:, None], variances[:, None, None], sizes=patients, weights=patients
        )
    )
    estimates = summaries.estimate("effect")
    plausible = PlausibleSets(estimates, None, summaries.calibrated, alpha)
    for name in ladder.FIXED:
        if name == "no_agreement":
            median = middle(estimates, 0, alpha)
            lower, upper = median.lower, median.upper
        elif name == "random_effects":
            lower, upper = comparators.hartung_knapp(estimates, alpha)[1]
        else:
            required = majority.count(summaries, estimates, ladder.RULES[name])[1]
            hull = required and plausible.hull(required)
            lower, upper = hull[:2] if hull else (np.nan, np.nan)
        yield -lower, upper


def _detectable(reaches: Floats) -> float:
    """The delta at which the power is POWER."""
    effects = np.linspace(0, np.nanmax(reaches) + 6, _EFFECTS)
    power = np.nan_to_num(ndtr(effects[:, None] - reaches)).mean(axis=1)
    return float(np.interp(POWER, power, effects))
