"""What inference is given: the sites' evidence, the targets, and what is assumed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rifl.arrays import Bools, Floats


@dataclass(frozen=True)
class Evidence:
    """Summaries of a whole roster of L sites, absent ones included, on d terms."""

    sites: Sequence[str]
    terms: Sequence[str]
    estimates: Floats
    """(L, d)."""
    covariances: Floats
    """(L, d, d)."""
    available: Bools | None = None
    """(L, d): what each site gave; by default, everything. Other entries are never read."""
    ineligible: Bools | None = None
    """(L, d): absences that follow from a site's margins. Any other absence counts as missing."""
    sizes: Floats | None = None
    """(L,) patients; NaN where unknown."""
    weights: Floats | Mapping[str, Floats] | None = None
    """(L,) pooling weights that do not move with the estimates, for all targets or by the target's name.

    Only contributors' entries are read. A target with none is pooled by its variances."""
    calibrated: bool | Bools = True
    """Whether a Wald test of a site's whole vector holds its level, for all or by site (L,).

    Where it does not, the site is screened on the target alone."""
    distances: tuple[Floats, Floats] | None = None
    """(L, L) squared distances between models and their standard errors, to vote on in place of ours.

    Only variances are then read from `covariances`, and the headline screens on the target alone."""
    shared: Floats | None = None
    """(L, L), for one term: the estimates' covariance is diag(variances) + shared."""


@dataclass(frozen=True)
class LinearEstimand:
    """A weighted sum of terms. A target that is one coefficient is given by the term's name."""

    name: str
    weights: Mapping[str, float]


@dataclass(frozen=True)
class SquaredNormEstimand:
    name: str = "squared norm"
    terms: Sequence[str] | None = None
    """By default, every term."""


Estimand = str | LinearEstimand | SquaredNormEstimand


@dataclass(frozen=True)
class MajorityRule:
    """With nothing set, more than half of the eligible sites agree."""

    sites: int | None = None
    share: float | None = None
    patients: float | None = None
    """Three or more agreeing sites hold more than this share of the patients."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Declared sizes, which take the place of reported ones in that share."""


@dataclass(frozen=True)
class Assumption:
    majority: MajorityRule = field(default_factory=MajorityRule)
    agree_on: Literal["model", "target"] | Sequence[str] = "target"
    alpha: float = 0.05
    simultaneous: bool = False


@dataclass(frozen=True)
class Outputs:
    """What to work out besides the headline. Simulations leave out what they do not need."""

    resamples: int = 1000
    """Zero for no resampled interval."""
    curve: bool = True
    comparators: bool = True
    diagnostics: bool = True
    ladder: bool = True
    """With it, the tipping point in patients and the smallest majority."""
