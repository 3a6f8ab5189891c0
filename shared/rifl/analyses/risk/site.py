"""The site's step: estimate each arm's risks, and release them as far as its follow-up reaches."""

from typing import cast

import numpy as np

from rifl.analyses.exchange import require_one_row_each
from rifl.analyses.kind import Release, SiteRound
from rifl.disclosure.curves import protect_arm, protect_difference, reach
from rifl.disclosure.dominance import require_spread
from rifl.disclosure.minimums import require_clusters, require_size
from rifl.disclosure.refusals import Omission
from rifl.disclosure.summaries import Estimate, RiskSummary
from rifl.errors import FitError
from rifl.models.risks import Risks, estimate_risks
from rifl.models.sample import Sample
from rifl.study.risk import Risk, arms_of, differences


def answer(request: SiteRound, sample: Sample) -> Release:
    arms, grid = len(arms_of(request.analysis)), cast(Risk, request.analysis.options).grid
    arm = (sample.x @ np.arange(1, arms)).astype(np.int64)
    _screen(request, sample)
    return Release(_summary(request, estimate_risks(sample, arm, arms, grid)))


def _screen(request: SiteRound, sample: Sample) -> None:
    """As in a description, events have no minimum. One would leave out the sites of lowest risk."""
    protection = request.protection
    require_one_row_each(sample)
    require_size(sample, protection.minimums, family=None, terms=0)
    require_clusters(sample, protection.own_noise, terms=len(arms_of(request.analysis)))
    require_spread(sample, None, protection)


def _summary(request: SiteRound, risks: Risks) -> RiskSummary:
    analysis, protection, noise = request.analysis, request.protection, request.protection.own_noise
    grid = cast(Risk, analysis.options).grid
    times = [reach(follow_up, protection.minimums) for follow_up in risks.arms]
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
        at = grid.at_horizon if quantity == "risk" else grid.size - 1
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
