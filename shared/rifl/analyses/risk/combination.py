"""The coordinator's step: infer each difference between arms, and pool the curves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from rifl.analyses.exchange import assumption_of, expect, ineligible, require, require_covariance, summaries
from rifl.analyses.kind import Conclusion, Transcript
from rifl.disclosure.refusals import INELIGIBLE
from rifl.disclosure.summaries import RiskSummary, Shared, Summary
from rifl.inference.inputs import Evidence, Outputs
from rifl.results.analyses import RiskResult
from rifl.study.analysis import Analysis
from rifl.study.risk import Risk, arms_of, differences


def check(
    analysis: Analysis, site: str, summary: Summary, shared: Shared | None, earlier: Transcript
) -> None:
    given, grid = expect(summary, RiskSummary), cast(Risk, analysis.options).grid
    require(shared is None, "no note")
    require(len(given.arms) == len(arms_of(analysis)), "an entry for each arm")
    for arm in filter(None, given.arms):
        times = len(arm.risks)
        require(len(arm.at_risk) == len(grid.times) + 1, "a number at risk at zero and at each time")
        require(times == len(arm.followed) <= len(grid.times), "risks and follow-up on the study's grid")
        has_mean = bool(grid.horizon) and times > grid.at_horizon
        require((arm.time_lost is not None) == has_mean, "a time lost just where an arm reaches the horizon")
        require_covariance(arm.covariance, times)
    targets = differences(analysis)
    stated = sorted([*given.estimates, *given.omitted])
    require(stated == sorted(target.name for target in targets), "each target once, estimated or omitted")
    reaching = [arm is not None and len(arm.risks) > grid.at_horizon for arm in given.arms]
    supported = all(reaching[0] and reaching[t.arm] for t in targets if t.name in given.estimates)
    require(supported, "both arms' risks at the horizon, for each difference")


def combine(
    analysis: Analysis,
    roster: Sequence[str],
    transcript: Transcript,
    seed: int,
    outputs: Outputs | None = None,
) -> Conclusion:
    from rifl.analyses.risk.curves import pooled_curves  # a site needs neither
    from rifl.inference.engine import infer

    given = summaries(transcript[0] if transcript else {}, RiskSummary)
    curves = pooled_curves(analysis, cast(Risk, analysis.options).grid, [*given.values()])
    conclusion = Conclusion("difference", (), shape=RiskResult, particulars={"curves": curves})
    if not analysis.arm:
        return conclusion
    # Sites do not state how their targets covary, so each is screened on its own.
    assumption = replace(assumption_of(analysis), agree_on="target")
    outputs = outputs or Outputs(resamples=analysis.resamples)
    targets = infer(gather(analysis, roster, transcript), None, assumption, seed, outputs)
    return replace(conclusion, targets=targets)


def gather(analysis: Analysis, roster: Sequence[str], transcript: Transcript) -> Evidence:
    targets, grid = differences(analysis), cast(Risk, analysis.options).grid
    given = summaries(transcript[0] if transcript else {}, RiskSummary)
    values, errors = np.zeros((2, len(roster), len(targets)))
    weights, excused = np.ones_like(values), np.zeros(values.shape, bool)
    for row, site in enumerate(roster):
        if (summary := given.get(site)) is None:
            excused[row] = ineligible(site, transcript)
            continue
        for column, (name, arm, _) in enumerate(targets):
            if (estimate := summary.estimates.get(name)) is None:
                excused[row, column] = summary.omitted[name] in INELIGIBLE
                continue
            values[row, column], errors[row, column] = estimate.value, estimate.se
            # Close to the information, but from sizes and follow-up alone.
            both = filter(None, (summary.arms[0], summary.arms[arm]))
            weights[row, column] = 1 / sum(
                np.mean(np.reciprocal(a.followed[: grid.at_horizon + 1])) for a in both
            )
    return Evidence(
        sites=roster,
        terms=[target.name for target in targets],
        estimates=values,
        covariances=errors[:, :, None] ** 2 * np.eye(len(targets)),
        available=errors > 0,
        ineligible=excused,
        sizes=np.array([given[site].n if site in given else np.nan for site in roster]),
        weights={target.name: column for target, column in zip(targets, weights.T, strict=True)},
    )
