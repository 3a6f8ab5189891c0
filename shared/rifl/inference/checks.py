"""Input is refused here, before any work, with the name of the site at fault."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rifl import limits
from rifl.arrays import Floats
from rifl.errors import InputError
from rifl.inference.inputs import Assumption, Evidence

LARGEST = 1e30  # of an estimate, a standard error or its inverse: their products must stay finite
_ASYMMETRY = 1e-6  # as a correlation
_SINGULAR = 1e-13  # the least eigenvalue of a correlation matrix


def check_site(site: str, estimates: Floats, covariance: Floats) -> None:
    """Raise unless inference accepts one site's (d,) estimates and (d, d) covariance."""
    check_summaries([site], estimates[None], covariance[None])


def check_summaries(sites: Sequence[str], estimates: Floats, covariances: Floats) -> None:
    def require(holds: object, fault: str) -> None:
        by_site = np.reshape(np.asarray(holds), (len(sites), -1)).all(axis=1)
        if not by_site.all():
            raise InputError(f"Site {sites[int(by_site.argmin())]!r} {fault}.")

    variances = np.diagonal(covariances, axis1=1, axis2=2)
    require(np.isfinite(estimates), "has an estimate that is not finite; correct it or leave the site out")
    require(np.isfinite(covariances), "has a variance or covariance that is not finite; correct it")
    require(variances > 0, "has a variance that is zero or negative; every variance must be positive")
    beyond = f"beyond {1 / LARGEST:g} to {LARGEST:g}; check it, or change the units"
    require(np.abs(estimates) <= LARGEST, f"has an estimate {beyond}")
    require((variances >= LARGEST**-2) & (variances <= LARGEST**2), f"has a standard error {beyond}")
    errors = np.sqrt(variances)
    products = errors[:, :, None] * errors[:, None, :]
    singular = "has a covariance matrix that is singular or not positive definite; drop the redundant term"
    require(np.abs(covariances) <= 2 * products, singular)
    correlations = covariances / products
    require(
        np.abs(correlations - correlations.transpose(0, 2, 1)) <= _ASYMMETRY,
        "has a covariance matrix that is not symmetric; give the full matrix",
    )
    require(np.linalg.eigvalsh(correlations)[:, 0] > _SINGULAR, singular)


def check_names(kind: str, names: Sequence[str], most: int) -> None:
    if not 0 < len(names) <= most:
        raise InputError(f"There are {len(names)} {kind}s; give between 1 and {most}.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"The {kind} name {name!r} appears {count} times; give each {kind} its own name.")


def check_layout(evidence: Evidence) -> None:
    check_names("site", evidence.sites, limits.SITES)
    check_names("term", evidence.terms, limits.TERMS)
    sites, terms = len(evidence.sites), len(evidence.terms)
    distances, distance_errors = evidence.distances or (None, None)
    weights = evidence.weights.values() if isinstance(evidence.weights, Mapping) else [evidence.weights]
    for name, array, shape in (
        ("estimates", evidence.estimates, (sites, terms)),
        ("covariances", evidence.covariances, (sites, terms, terms)),
        ("available", evidence.available, (sites, terms)),
        ("ineligible", evidence.ineligible, (sites, terms)),
        ("sizes", evidence.sizes, (sites,)),
        *(("weights", array, (sites,)) for array in weights),
        ("distances", distances, (sites, sites)),
        ("distance errors", distance_errors, (sites, sites)),
        ("shared", evidence.shared, (sites, sites)),
    ):
        if array is not None and array.shape != shape:
            raise InputError(
                f"With {sites} sites and {terms} terms, {name} needs shape {shape}, not {array.shape}."
            )
    if evidence.shared is not None and terms > 1:
        raise InputError("Estimates that are correlated between sites must have one term.")


def check_positive(sites: Sequence[str], what: str, values: Floats) -> None:
    valid = (values >= 1 / LARGEST) & (values <= LARGEST)
    if not valid.all():
        site = int(valid.argmin())
        raise InputError(
            f"Site {sites[site]!r} has {what} {values[site]:g}; it must be positive and finite, "
            f"from {1 / LARGEST:g} to {LARGEST:g}."
        )


def check_between_sites(sites: Sequence[str], matrix: Floats) -> None:
    if len(faults := np.argwhere(~(np.abs(matrix) <= LARGEST**2))):
        site, other = faults[0]
        raise InputError(f"Sites {sites[site]!r} and {sites[other]!r} share a statistic that is not finite.")


def check_options(assumption: Assumption, sites: int, resamples: int, seed: int) -> None:
    majority = assumption.majority
    if not 0 < assumption.alpha <= 0.5:
        raise InputError(f"alpha is {assumption.alpha}; give a level above 0 and at most 0.5, such as 0.05.")
    if not 0 <= resamples <= limits.RESAMPLES:
        raise InputError(f"resamples is {resamples}; give at most {limits.RESAMPLES}, or 0 for none.")
    if not 0 <= seed < 2**64:
        raise InputError(f"The seed is {seed}; give a whole number from 0 to 2^64 - 1.")
    if sum(rule is not None for rule in (majority.sites, majority.share, majority.patients)) > 1:
        raise InputError("The majority is stated twice; give one of sites, share and patients.")
    if majority.sites is not None and not 1 <= majority.sites <= sites:
        raise InputError(f"The majority is {majority.sites} sites, but there are {sites}; give at most that.")
    if majority.share is not None and not 0.5 <= majority.share <= 1:
        raise InputError(f"The majority's share of sites is {majority.share}; give one from 0.5 to 1.")
    if majority.patients is not None and not 0.5 <= majority.patients < 1:
        raise InputError(
            f"The majority's share of patients is {majority.patients}; give one from 0.5 to under 1."
        )
