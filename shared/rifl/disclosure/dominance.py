"""The (n, k) dominance rule: noise that is scaled to a patient cannot hide one who outweighs all the rest."""

import numpy as np

from rifl.arrays import Bools, Floats
from rifl.disclosure.minimums import patients
from rifl.disclosure.noise import Noise
from rifl.disclosure.protection import Protection
from rifl.errors import FitError
from rifl.models.blocks import centre_of
from rifl.models.family import Family
from rifl.models.fit import Fit
from rifl.models.sample import Sample

SHARE = 0.8  # of a sum, held by two patients
BLURRED_SHARE = (0.75, 0.95)
OFFSET_SPAN = (20.0, 25.0)  # past it, whether a fit converges can turn on one patient's outcome


def dominated(contributions: Floats, share: float = SHARE) -> Bools:
    """For each row of non-negative terms: whether two patients make most of its sum, or it is undefined."""
    most = share * contributions.sum(axis=-1)
    clear = 2 * contributions.max(axis=-1) <= most
    if clear.all():
        return np.asarray(~clear)
    return np.asarray(~(np.partition(contributions, -2, axis=-1)[..., -2:].sum(axis=-1) <= most))


def rests_on_few(contributions: Floats, fewest: int, noise: Noise) -> bool:
    """Whether too few patients add to a sum, or two make most of it."""
    share = noise.about("dominance").between(*BLURRED_SHARE)
    return bool(np.count_nonzero(contributions) < max(fewest, 2) or dominated(contributions, share))


def squared_deviations(values: Floats) -> Floats:
    deviations = values - centre_of(values)
    return np.square(deviations, out=deviations)


def require_spread(sample: Sample, family: Family | None, protection: Protection) -> None:
    """Decline an outcome, weight or offset that a few patients dominate."""
    if protection.exact:
        return
    sums: dict[str, Floats] = {}
    if sample.weights is not None:
        sums["weights"] = sample.weights**2
    if family and family.outcome == "continuous":
        if patients(sample, sample.y != centre_of(sample.y)) < protection.minimums.events:
            # The code of an outcome with two values, lest it tell one exception from two.
            raise FitError("too_few_events", "All but a few patients have one value of the outcome.")
        sums["outcome"] = squared_deviations(sample.y if sample.offset is None else sample.y - sample.offset)
    elif sample.offset is not None:
        if np.ptp(sample.offset) > protection.noise.about("offset's span").between(*OFFSET_SPAN):
            raise FitError("dominated", "The offset's values are too far apart. Is it on the log scale?")
        sums["offset"] = np.exp(sample.offset - sample.offset.max())
    if family and family.outcome == "count":
        sums["outcome"] = sample.y**2
    for name, terms in sums.items():
        if rests_on_few(sample.by_patient(terms), protection.minimums.events, protection.noise.about(name)):
            raise FitError(
                "dominated", f"A few patients make most of the {name}. Transform it, or set a range."
            )


def require_residual_spread(sample: Sample, fit: Fit, noise: Noise) -> None:
    """Of a linear model. Where the terms give all outcomes but one, the fit is that patient's alone."""
    residuals = sample.y - sample.x @ fit.coef - fit.intercept
    if sample.offset is not None:
        residuals -= sample.offset
    squares = residuals**2 if sample.weights is None else sample.weights * residuals**2
    if rests_on_few(sample.by_patient(squares), 0, noise.about("residuals")):
        raise too_well_explained()


def too_well_explained() -> FitError:
    return FitError("dominated", "The terms give the outcome of all, or all but a few. Check the columns.")
