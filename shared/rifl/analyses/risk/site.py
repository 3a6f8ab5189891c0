"""The site's step: estimate each arm's risks, and release them as far as its follow-up reaches."""

from dataclasses import replace
from itertools import chain
from typing import cast

import numpy as np

from rifl.analyses.exchange import require_one_row_each
from rifl.analyses.kind import Release, SiteRound
from rifl.arrays import Ints
from rifl.disclosure.curves import protect_arm, protect_difference, reach
from rifl.disclosure.dominance import require_spread
from rifl.disclosure.minimums import require_clusters, require_size
from rifl.disclosure.refusals import Omission
from rifl.disclosure.summaries import Estimate, RiskSummary
from rifl.errors import FitError
from rifl.models.grid import Grid
from rifl.models.risks import FollowUp, Risks, estimate_risks
from rifl.models.sample import Sample
from rifl.pipeline import pooling
from rifl.pipeline.completion import completions, observed_parts
from rifl.pipeline.pooling import Pool
from rifl.pipeline.prepared import Prepared
from rifl.study.risk import Quantity, Risk, arms_of, differences


def answer(request: SiteRound, prepared: Prepared) -> Release:
    analysis, protection = request.analysis, request.protection
    arms, grid = len(arms_of(analysis)), cast(Risk, analysis.options).grid

    def arm_of(sample: Sample) -> Ints:
        return (sample.x @ np.arange(1, arms)).astype(np.int64)

    samples = completions(prepared, protection, None)
    first = next(samples)
    *_, observed = observed_parts(first, analysis.model)  # without the rows whose arm was imputed
    _screen(request, observed)
    pool, follow_ups = Pool(prepared, first, protection), []
    for completed in chain([first], samples):
        risks = estimate_risks(completed.sample, arm_of(completed.sample), arms, grid)
        pool.add(completed, pooling.Estimate(risks.values, risks.cov, risks.influence))
        follow_ups.append(risks.arms)
    known = (
        follow_ups[0]
        if observed is first.sample
        else estimate_risks(observed, arm_of(observed), arms, grid).arms
    )
    if analysis.model.steps:
        risks = _pooled(risks, pool, follow_ups, grid)
    summary = _summary(request, risks, [reach(follow_up, protection.minimums) for follow_up in known])
    unit = np.eye(len(risks.values))
    targets = {
        name: unit[arm * grid.size + _place(quantity, grid)] - unit[_place(quantity, grid)]
        for name, arm, quantity in differences(analysis)
        if name in summary.estimates
    }
    return Release(summary, steps=pool.diagnostics(targets))


def _pooled(last: Risks, pool: Pool, follow_ups: list[tuple[FollowUp, ...]], grid: Grid) -> Risks:
    """Through the propensity model, or as a donor, a patient may pull by more than their weight."""
    largest = np.abs(pool.moves).max(axis=0).reshape(-1, grid.size)[:, : len(grid.times)]
    arms, factor = [], 1.0  # one for all arms, or it would show the arm of the patient who pulls most
    for each, moves in zip(zip(*follow_ups, strict=True), largest, strict=True):
        at_risk, uncensored, size, heaviest = (np.mean(part, axis=0) for part in zip(*each, strict=True))
        arms.append(FollowUp(at_risk.round().astype(np.int64), uncensored, size, heaviest))
        factor = max(factor, (moves * uncensored[1:]).max() / heaviest)
    values, cov = pool.estimate
    pulling = tuple(arm._replace(heaviest=factor * arm.heaviest) for arm in arms)
    return replace(last, values=values, cov=cov, arms=pulling, weighted=True)


def _place(quantity: Quantity, grid: Grid) -> int:
    """Among an arm's values."""
    return grid.at_horizon if quantity == "risk" else grid.size - 1


def _screen(request: SiteRound, sample: Sample) -> None:
    """As in a description, events have no minimum. One would leave out the sites of lowest risk."""
    protection = request.protection
    require_one_row_each(sample)
    require_size(sample, protection.minimums, family=None, terms=0)
    require_clusters(sample, protection.own_noise, terms=len(arms_of(request.analysis)))
    require_spread(sample, None, protection)


def _summary(request: SiteRound, risks: Risks, times: list[int]) -> RiskSummary:
    """`times` says how many of the grid's each arm may give."""
    analysis, protection, noise = request.analysis, request.protection, request.protection.own_noise
    grid = cast(Risk, analysis.options).grid
    if np.count_nonzero(times) < min(len(times), 2):
        least = protection.minimums.term_support
        raise FitError("rare_terms", f"Risks need {least} patients in an arm, followed to the first time.")
    arms = {arm: protect_arm(risks, arm, grid, noise) for arm in range(len(times)) if times[arm]}

    estimates: dict[str, Estimate] = {}
    omitted: dict[str, Omission] = {}
    for name, arm, quantity in differences(analysis):
        if min(times[0], times[arm]) <= grid.at_horizon:
            omitted[name] = "too_few_patients"
            continue
        at = _place(quantity, grid)
        covariance = risks.cov[at, arm * grid.size + at]
        found = protect_difference(arms[arm], arms[0], at, covariance, noise.about("difference", arm, at))
        sign = -1 if quantity == "restricted mean survival" else 1
        estimates[name] = Estimate(value=sign * found.value, se=found.se)
    return RiskSummary(
        n=protection.patients(sum(int(follow_up.at_risk[0]) for follow_up in risks.arms)),
        arms=tuple(arms[arm].curve(grid, count) if count else None for arm, count in enumerate(times)),
        estimates=estimates,
        omitted=omitted,
    )
