"""A consortium as its planner describes it."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from rifl import limits
from rifl.errors import InputError
from rifl.models.families import FAMILIES
from rifl.models.propensity import Weighting
from rifl.schema import Message
from rifl.simulation.hospital import SimulatedPopulation
from rifl.simulation.observational import ObservationalDesign
from rifl.simulation.regression import RegressionDesign
from rifl.study.model import FamilyName

ADJUSTERS = (0.3, -0.3, 0.1, 0.0)  # their slopes, repeated as needed
MOST_VALUES = 10**8  # patients times terms in one replication
_SIZE = r"[1-9][0-9]{0,7}"


class PlannedConsortium(Message):
    """The fields are the options of `rifl simulate`."""

    family: FamilyName = "logistic"
    sites: int | None = Field(default=None, ge=3, le=limits.SITES)
    agreeing: int | None = Field(default=None, ge=1)
    patients: str = "1000"
    terms: int = Field(default=5, ge=1, le=limits.TERMS)
    effect: float = Field(default=0.5, ge=-10, le=10)
    exposed: float | None = Field(default=None, gt=0, lt=1)
    event_rate: float = Field(default=0.2, gt=0, le=1000)
    dispersion: float = Field(default=0, ge=0, le=10)
    scatter: float = Field(default=0, ge=0, le=10)
    adjuster_scatter: float = Field(default=0, ge=0, le=10)
    exact: bool = False
    silent: int = Field(default=0, ge=0)
    majority: float | None = None
    patient_majority: float | None = None
    agree_on: Literal["model", "target"] = "target"
    estimator: Literal["bias_reduced", "ml"] = "bias_reduced"
    squared_norm: bool = False
    alpha: float = 0.05
    bootstraps: int = 0
    confounding: float | None = Field(default=None, ge=-5, le=5)
    weights: Weighting | None = None
    missing: float = Field(default=0, ge=0, le=0.9)
    gaps_in: Literal["adjusters", "exposure"] = "adjusters"
    complete_cases: bool = False

    def design(self, shift: float) -> RegressionDesign:
        """The sites that differ all move the exposure's effect by `shift`, which is the hardest case."""
        sizes = self._sizes()
        agreeing = self.agreeing or len(sizes) // 2 + 1
        if not self.silent <= agreeing <= len(sizes):
            raise InputError(
                f"Of {len(sizes)} sites, {agreeing} cannot agree with {self.silent} of them silent."
            )
        is_a_number = FAMILIES[self.family].outcome in ("count", "continuous")
        if self.event_rate >= 1 and not is_a_number:
            raise InputError("--event-rate is a share of patients here. Give one below 1.")
        if self.dispersion and not is_a_number:
            raise InputError("--dispersion applies only to the Poisson and Gaussian families.")
        if self.scatter and self.squared_norm:
            raise InputError("--scatter is of the exposure's effect. Leave out --squared-norm.")
        majority: dict[str, object] = {"patients": self.patient_majority}
        majority["sites" if (self.majority or 0) > 1 else "share"] = self.majority
        exposed = self.exposed or (0.5 if self.weights else None)
        design = RegressionDesign(
            f"{agreeing} of {len(sizes)} agree, shift {shift:g}",
            sizes,
            slopes=(self.effect, *np.resize(ADJUSTERS, self.terms - 1).tolist()),
            shifts=(shift,) * (len(sizes) - agreeing),
            population=SimulatedPopulation(self.family, exposed, self.event_rate, 0.3, self.dispersion),
            scatter=self.scatter,
            adjuster_scatter=self.adjuster_scatter,
            exact=self.exact,
            silent=self.silent,
            squared_norm=self.squared_norm,
            model_options={"estimator": self.estimator},
            study_options={"majority": majority, "agree_on": self.agree_on, "alpha": self.alpha},
            bootstraps=self.bootstraps,
        )
        return self._observational(design)

    def _observational(self, design: RegressionDesign) -> RegressionDesign:
        if not self.missing and (self.complete_cases or self.gaps_in != "adjusters"):
            raise InputError("Give the share of values that are missing, as in --missing 0.2.")
        if not (self.missing or self.weights or self.confounding is not None):
            return design
        if self.terms < 2:
            raise InputError("Confounding and gaps need adjusters. Give --terms of 2 or more.")
        if self.squared_norm or self.bootstraps or (self.weights and (self.scatter or self.adjuster_scatter)):
            raise InputError(
                "Confounding and gaps take no --squared-norm or --bootstraps, and --weights no scatter. "
                "Leave it out."
            )
        own = self.model_dump(
            include={"confounding", "weights", "missing", "gaps_in", "complete_cases"}, exclude_none=True
        )
        return ObservationalDesign(**vars(design), **own)

    def _sizes(self) -> tuple[int | tuple[int, int], ...]:
        sizes: list[int | tuple[int, int]] = []
        for part in self.patients.replace(" ", "").split(","):
            if not re.fullmatch(f"{_SIZE}(-{_SIZE})?", part):
                raise InputError(
                    "--patients takes a size, a range such as 30-300, or a list such as 900,400,80."
                )
            ends = sorted(map(int, part.split("-")))
            sizes.append(ends[0] if len(ends) == 1 else (ends[0], ends[1]))
        if len(sizes) == 1:
            sizes *= self.sites or 10
        if len(sizes) != (self.sites or len(sizes)) or not 3 <= len(sizes) <= limits.SITES:
            raise InputError(f"--patients lists {len(sizes)} sizes. Give one for each of 3 or more sites.")
        if sum(np.max(size) for size in sizes) * self.terms > MOST_VALUES:
            raise InputError(f"Patients times terms may be at most {MOST_VALUES:,}. Simulate fewer.")
        return tuple(sizes)


def one_size(patients: str | None) -> int | None:
    if patients is not None and not (re.fullmatch(_SIZE, patients) and 20 <= int(patients) <= 100_000):
        raise InputError("For that design, --patients takes one size from 20 to 100000.")
    return int(patients) if patients else None


def checked(shifts: Sequence[float]) -> Sequence[float]:
    if not all(abs(shift) <= 20 for shift in shifts):
        raise InputError("--shift must lie between -20 and 20.")
    return shifts
