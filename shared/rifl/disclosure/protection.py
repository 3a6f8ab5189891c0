"""All that protects one answer at one site."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rifl.arrays import Floats
from rifl.disclosure.minimums import Minimums
from rifl.disclosure.noise import Noise
from rifl.study.covariates.covariate import Term


@dataclass(frozen=True)
class Protection:
    """`noise` has two layers. All questions about one cohort share the first, so that asking with other
    adjusters cannot average away the noise on counts and means. The second is this question's own."""

    minimums: Minimums = field(default_factory=Minimums)  # blurred
    noise: Noise = field(default_factory=Noise)
    outcome: str = ""  # what it is, whatever the study calls it
    covariates: Mapping[str, str] = field(default_factory=dict)  # likewise, by label
    unmeasured: frozenset[str] = frozenset()  # covariates that are constant in the site's whole table
    criteria: tuple[str, ...] = ()  # what each is, in the study's order

    @property
    def exact(self) -> bool:
        return self.noise.exact

    @property
    def own_noise(self) -> Noise:
        """For estimates. Those of two questions differ, so they may share none of their noise."""
        return Noise(self.noise.keys[-1:])

    def identity(self, label: str) -> str:
        return self.covariates.get(label, label)

    def term_identity(self, term: Term) -> tuple[tuple[str, int], ...]:
        return tuple(sorted((self.identity(covariate.label), at) for covariate, at in term.factors))

    def patients(self, count: int) -> int:
        """The number analysed, as it may leave."""
        return count if self.exact else max(self.count("patients", count), 2)

    def count(self, what: str, value: int) -> int:
        return self.noise.about(what, self.outcome).count(value)

    def events(self, by_patient: Floats) -> int:
        noise = self.noise.about("events", self.outcome)
        return max(noise.count(float(by_patient.sum()), sensitivity=float(by_patient.max())), 1)
