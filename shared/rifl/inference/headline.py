"""Which interval a finding leads with.

When sites differ by degrees, few sets stay plausible, and the guaranteed interval shrinks just as its
assumption fails. So the majority is in doubt when the sites near it disagree:

    Cochran's Q over the sites within 6 SE of the majority's estimate has p < 0.01.

That test is weak among few sites, so its level starts at 0.25 for three, and halves with each further site.

The headline is then the hull of the guaranteed and middle intervals, which keeps the coverage of each.
"""

import numpy as np
from scipy.special import chdtrc

from rifl.arrays import Bools, Floats
from rifl.inference.comparators import cochran_q
from rifl.inference.sites import TargetEstimates
from rifl.method import DOUBT, DOUBT_OF_THREE, NEAR_MAJORITY
from rifl.results.targets import Headline, Interval, Middle


def with_majority(
    guaranteed: Interval, estimate: float, middle: Middle, agreement_p: float, contributors: int
) -> Headline:
    clear = agreement_p >= max(DOUBT, DOUBT_OF_THREE * 0.5 ** (contributors - 3))
    held = [guaranteed] if clear else [guaranteed, middle]
    return Headline(
        lower=min(interval.lower for interval in held),
        upper=max(interval.upper for interval in held),
        basis="guaranteed" if clear else "both",
        estimate=estimate,
        agreement_p=agreement_p,
    )


def without_majority(middle: Middle) -> Headline:
    return Headline(basis="middle", **middle.model_dump(exclude={"rests_on"}))


def agreement_p(estimates: TargetEstimates, weights: Floats, among: Bools) -> float:
    """The p of Q over those of `among` that are near the pool with these (n,) weights."""
    shares, shared = weights / weights.sum(), estimates.shared
    variances = estimates.own_variances
    if shared is not None:  # what a site shares with the pool does not part it from the pool
        variances = variances + np.maximum(
            shared.diagonal() - 2 * shared @ shares + shares @ shared @ shares, 0
        )
    near = among & ((estimates.values - shares @ estimates.values) ** 2 <= NEAR_MAJORITY**2 * variances)
    if near.sum() < 2:
        return 1.0
    values, own = estimates.values[near], estimates.own_variances[near]
    q = cochran_q(values, own) if shared is None else _generalised_q(values, own, shared[np.ix_(near, near)])
    return float(chdtrc(len(values) - 1, q))


def _generalised_q(values: Floats, own_variances: Floats, shared: Floats) -> float:
    """The least (b - x)'(diag(s^2) + C)^-1 (b - x) over x."""
    errors = np.sqrt(own_variances)
    scales, axes = np.linalg.eigh(shared / np.outer(errors, errors))
    whiten = axes.T / errors / np.sqrt(1 + np.maximum(scales, 0))[:, None]
    gaps, ones = whiten @ (values - values[errors.argmin()]), whiten.sum(axis=1)
    return float(((gaps - ones * (ones @ gaps) / (ones @ ones)) ** 2).sum())
