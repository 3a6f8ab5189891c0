"""Coverage of Fine-Gray effects, of differences in risk and restricted means, and of the pooled curves.

`python -m benchmarks.validate_survival [--only fine_gray|risks] [--replications N]`. Patients are simulated,
sites protect their answers, and a bare majority agrees. The others lie all on one side: near it, where they
are hard to tell apart, or far, where the interval is shortest.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from rifl.analyses.risk.combination import combine
from rifl.inference.inputs import Outputs
from rifl.models.sample import Sample
from rifl.simulation.hospital import SimulatedPopulation
from rifl.simulation.in_memory import answer_in_memory
from rifl.simulation.regression import RegressionDesign
from rifl.study.study import Study

HORIZON = 180
TIMES = (14, 30, 90, HORIZON)
SHIFTS = {"near": 2, "far": 8}  # about so many of a site's standard errors
TARGETS = "risk difference", "restricted mean"
HEADLINE_ALONE = Outputs(0, curve=False, comparators=False, diagnostics=False, ladder=False)


@dataclass(frozen=True)
class RiskDesign:
    """A site's risk by time t is (its base + its effect if treated) times the root of t / HORIZON."""

    label: str
    sites: int = 9
    sizes: tuple[int, int] = (100, 1000)  # the ends of a log-uniform draw
    bases: tuple[float, float] = (0.15, 0.4)  # the sites' risks are spread evenly between these
    effect: float = -0.05
    treated: tuple[float, float] = (0.5, 0.5)  # likewise, so that the sickest sites may treat the most
    lost: float = 0.3  # the share that would be censored by the horizon
    ending: int = 0  # this many sites, the sickest, end their follow-up at 100
    competing: float = 0  # the share of those without the event who have a competing one
    weights: float = 0  # the SD of the log of case weights, which say nothing of the outcome
    clusters: int = 0  # randomised as wholes, and each with a risk of its own
    binary: bool = False
    times: tuple[float, ...] = TIMES
    exact: bool = False

    @property
    def study(self):
        outcome = {"column": "y"} | ({} if self.binary else {"time": "time"})
        outcome |= {"competing_value": "2"} if self.competing else {}
        fields = {
            "name": "Simulated consortium",
            "analysis": {"kind": "risk", "times": () if self.binary else self.times},
            "arm": {"column": "arm", "levels": ["0", "1"]},
            "model": {"family": "logistic" if self.binary else "cox", "outcome": outcome},
        }
        return Study.parse(fields, "The simulated study")

    def hospital(self, rng, n, base, effect, treated=0.5, end=HORIZON):
        arm, cluster = rng.random(n) < treated, None
        risk = np.full(n, base)
        if self.clusters:
            cluster = rng.integers(self.clusters, size=n)
            arm, risk = cluster % 2 == 1, base * rng.uniform(0.5, 1.5, self.clusters)[cluster]
        time = HORIZON * (rng.random(n) / (risk + effect * arm)) ** 2
        event = time <= HORIZON
        roles = {"weights": rng.lognormal(0, self.weights, n) if self.weights else None, "cluster": cluster}
        if self.binary:
            return Sample(1.0 * arm[:, None], 1.0 * event, **roles)
        other = ~event & (rng.random(n) < self.competing)
        time[other] = rng.uniform(0, HORIZON, other.sum())
        censoring = np.minimum(rng.uniform(0, HORIZON / self.lost, n), end)
        seen = time <= censoring
        competing = other & seen if self.competing else None
        time = np.minimum(time, censoring)
        return Sample(1.0 * arm[:, None], 1.0 * (event & seen), time=time, competing=competing, **roles)

    def trial(self, rng, shift):
        """For each quantity, the error of its estimate and whether its interval covers."""
        sizes = np.exp(rng.uniform(*np.log(self.sizes), self.sites)).round().astype(int)
        bases, treated = np.linspace(*self.bases, self.sites), np.linspace(*self.treated, self.sites)
        ends = np.where(np.arange(self.sites) < self.sites - self.ending, HORIZON, 100)
        reaching = self.sites - self.ending  # the others are outside the majority's count
        differs = rng.permutation(reaching)[: (reaching - 1) // 2]
        effects = np.full(self.sites, self.effect)
        effects[differs] += shift * np.sqrt(bases * (1 - bases) / (sizes * treated * (1 - treated)))[differs]
        effects = np.minimum(effects, 1 - 1.5 * bases)
        drawn = zip(sizes, bases, effects, treated, ends, strict=True)
        samples = {f"site {at:03}": self.hospital(rng, *site) for at, site in enumerate(drawn)}
        study, seed = self.study, int(rng.integers(2**53))
        transcript = answer_in_memory(study, samples, seed, exact=self.exact)
        result = combine(study.analyses[0], list(samples), transcript, seed, HEADLINE_ALONE)

        lost = self.effect * HORIZON * 2 / 3
        truths = self.effect, lost if self.competing else -lost
        found = {}
        for name, target, truth in zip(TARGETS, result.targets, truths, strict=False):
            found[name] = np.nan, target.headline is not None and truth in target.headline
            agreeing = [s for at, s in enumerate(target.sites) if s.se and at not in differs]
            found[name, "by site"] = (
                np.nan,
                np.mean([abs(s.estimate - truth) < 1.96 * s.se for s in agreeing]),
            )
        answered = np.array([reply.summary is not None for reply in transcript[0].values()])
        for arm, curve in enumerate(result.particulars["curves"]):
            risks = (bases + arm * effects)[answered]
            for point in curve.points:
                # After some sites have ended, the curve is right only if they would have fared as the rest.
                if point.risk and not (self.ending and point.time > 100 and np.ptp(risks)):
                    truth = (
                        np.average(risks, weights=sizes[answered])
                        * ((point.time or HORIZON) / HORIZON) ** 0.5
                    )
                    found[arm, point.time] = point.risk.estimate - truth, truth in point.risk
        return found


RISKS = (
    RiskDesign("Sites of 100 to 1,000"),
    RiskDesign("21 sites of 40 to 200", sites=21, sizes=(40, 200)),
    RiskDesign("Five sites", sites=5),
    RiskDesign("Risks of 2 to 5%", sites=15, sizes=(80, 400), bases=(0.02, 0.05), effect=-0.01),
    RiskDesign(
        "Those risks at larger sites, exact",
        sites=15,
        sizes=(200, 800),
        bases=(0.02, 0.05),
        effect=-0.01,
        exact=True,
    ),
    RiskDesign("Competing events", competing=0.5),
    RiskDesign("Sicker sites treat more, 15 to 85%", treated=(0.15, 0.85)),
    RiskDesign("80% lost, and two sites end early", sites=11, lost=0.8, ending=2),
    RiskDesign("Equal risks, and six sites end early", sites=13, bases=(0.3, 0.3), ending=6),
    RiskDesign("Case weights", weights=0.6),
    RiskDesign("20 randomised clusters a site", sizes=(400, 2000), clusters=20),
    RiskDesign("24 times", times=tuple(np.linspace(7.5, HORIZON, 24))),
    RiskDesign("Binary outcome", sites=15, sizes=(40, 400), binary=True),
)


def fine_gray(label, sizes, agreeing, shift, rate, exposed=0.5, terms=3):
    return RegressionDesign(
        label,
        sizes=(sizes,) * (2 * agreeing - 1),
        slopes=(0.5, *[-0.3] * (terms - 1)),
        shifts=(shift,) * (agreeing - 1),
        population=SimulatedPopulation("fine_gray", exposed=exposed, event_rate=rate),
        baselines=(-0.3, 0, 0.3),
        model_options={"outcome": {"column": "y", "time": "time", "competing_value": "2"}},
        eligible_only=True,
        comparators=False,
    )


FINE_GRAY = (
    fine_gray("9 sites of 200 to 1,000", (200, 1000), 5, 0.4, 0.25),
    fine_gray("21 sites of 60 to 200", (60, 200), 11, 0.8, 0.25),
    fine_gray("15 sites of 150 to 400, 8% with the event, 25% exposed", (150, 400), 8, 1.0, 0.08, 0.25),
    fine_gray("5 sites of 100 to 300, 8 terms", (100, 300), 3, 0.6, 0.4, terms=8),
)


def risk_table(rng, replications):
    print("\n| Design | Risk difference | Restricted mean | By site | Curves' bands | Curves' bias, points |")
    print("|---" * 6 + "|")
    for design in RISKS:
        trials = defaultdict(list)
        for _, (place, shift) in product(range(replications), SHIFTS.items()):
            for name, found in design.trial(rng, shift).items():
                trials[(name, place) if name in TARGETS else name].append(found)
        means = {name: np.mean(found, axis=0) for name, found in trials.items()}
        errors, bands = np.transpose([mean for mean in means.values() if np.isfinite(mean[0])])
        names = TARGETS[: 1 if design.binary else 2]
        cells = [", ".join(f"{means[name, place][1]:.1%}" for place in SHIFTS) for name in names]
        sites = ", ".join(f"{means[name, 'by site'][1]:.1%}" for name in names)
        curves = f"{bands.min():.1%} to {bands.max():.1%} | {100 * max(errors, key=abs):+.2f}"
        print(f"| {design.label} | {' | '.join([*cells, '-'][:2])} | {sites} | {curves} |", flush=True)


def fine_gray_table(rng, replications):
    def coverage(trials, name):
        ends = [(trial.truth, trial.intervals.get(name)) for trial in trials]
        return f"{np.mean([bool(both) and both[0] <= truth <= both[1] for truth, both in ends]):.1%}"

    print("\n| Design | Headline | The agreeing sites' pool |\n|---|---|---|")
    for design in FINE_GRAY:
        shifted = (replace(design, shifts=tuple(np.multiply(design.shifts, k / 2))) for k in SHIFTS.values())
        near, far = ([each.trial(rng) for _ in range(replications)] for each in shifted)
        headline = f"{coverage(near, 'headline')}, {coverage(far, 'headline')}"
        print(f"| {design.label} | {headline} | {coverage(near + far, 'oracle')} |", flush=True)


if __name__ == "__main__":
    tables = {"risks": risk_table, "fine_gray": fine_gray_table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--replications", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print("Coverage of headline intervals is with the other sites near, and then far.")
    for name in options.only:
        tables[name](np.random.default_rng(options.seed), options.replications)
