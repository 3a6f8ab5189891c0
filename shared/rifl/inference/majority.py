"""From what a study assumes of its roster to what the contributors must then satisfy."""

import math
from dataclasses import dataclass

import numpy as np

from rifl.arrays import Floats
from rifl.errors import InputError
from rifl.inference.inputs import MajorityRule
from rifl.inference.sites import SiteSummaries, TargetEstimates
from rifl.results.targets import Counts

FEWEST_SITES = 3
_ROUNDING = 1e-12  # 0.7 x 10 must not round up to 8


@dataclass(frozen=True)
class RequiredMajority:
    """A set of contributors is a majority if it has `sites` members and their `masses` sum to `mass`.

    A site's mass is what the majority is counted in: 1 for a majority of sites, else its patients.
    """

    sites: int
    mass: float
    masses: Floats

    @classmethod
    def of_sites(cls, sites: int, contributors: int) -> "RequiredMajority":
        return cls(sites, float(sites), np.ones(contributors))

    def set_sizes(self) -> range:
        """How many members a majority can have when it has none to spare."""
        rising = np.sort(self.masses)
        fewest, most = (int(np.searchsorted(np.cumsum(m), self.mass)) + 1 for m in (rising[::-1], rising))
        return range(max(fewest, self.sites), min(max(most, self.sites), len(rising)) + 1)


def bare(sites: int) -> int:
    return sites // 2 + 1


def agreeing(majority: MajorityRule, sites: int, left_out: int) -> int:
    """How many of `sites` agree. A stated count is of the roster, so those left out may be among it."""
    if majority.sites is not None:
        return max(majority.sites - left_out, min(majority.sites, bare(sites)))
    return max(bare(sites), math.ceil((majority.share or 0) * sites * (1 - _ROUNDING)))


def patients_by_site(summaries: SiteSummaries, majority: MajorityRule) -> Floats:
    """(L,): as the study declared, or else as the site reported; NaN where unknown."""
    return np.array(
        [majority.sizes.get(*known) for known in zip(summaries.sites, summaries.sizes, strict=True)], float
    )


def count(
    summaries: SiteSummaries, estimates: TargetEstimates, majority: MajorityRule
) -> tuple[Counts, RequiredMajority | None]:
    """The majority is None when too few sites contribute to say anything."""
    eligible = ~summaries.outside_count(estimates.columns)
    roster, contributing = len(eligible), len(estimates.rows)
    ineligible = roster - int(eligible.sum())
    missing = roster - ineligible - contributing
    counts = {"roster": roster, "contributing": contributing, "ineligible": ineligible, "missing": missing}
    enough = contributing >= FEWEST_SITES
    if majority.patients is None:
        assumed = agreeing(majority, roster - ineligible, ineligible)
        sites = max(assumed - missing, 0)
        required = RequiredMajority.of_sites(sites, contributing) if enough and sites else None
        return Counts(**counts, assumed=assumed, required=sites), required

    sizes = patients_by_site(summaries, majority)
    masses = sizes[estimates.rows]
    if np.isnan(masses).any():
        site = summaries.sites[estimates.rows[np.isnan(masses).argmax()]]
        raise InputError(f"A majority of patients needs the size of site {site!r}; give its n.")
    total, present = sizes[eligible].sum(), masses.sum()
    if np.isnan(total):  # A missing site of unknown size could hold nearly all the patients.
        return Counts(**counts, patients=round(present)), None
    mass = max(math.floor(majority.patients * total * (1 + _ROUNDING)) + 1 - (total - present), 0)
    mass, sites = min(mass, present), max(FEWEST_SITES - missing, 1)
    required = RequiredMajority(sites, float(mass), masses) if enough and mass else None
    return Counts(**counts, required=sites, patients=round(present), required_patients=round(mass)), required
