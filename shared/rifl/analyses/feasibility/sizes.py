"""From the sites' counts to what a forecast needs."""

import math
from collections.abc import Mapping
from typing import Any, get_args

from rifl.disclosure.summaries import FeasibilitySummary
from rifl.inference.planning import PlannedMeasure
from rifl.results.analyses import FeasibilityResult
from rifl.study.analysis import Analysis
from rifl.study.feasibility import Feasibility


def able(result: FeasibilityResult, analysis: Analysis, *, mended: bool) -> dict[str, FeasibilitySummary]:
    """The sites that could answer: as their data stand, or once their columns are `mended`."""
    options, model = analysis.options, analysis.model
    factor = options.compared(model) if isinstance(options, Feasibility) else None

    def could(site: FeasibilitySummary) -> bool:
        unfit = {name for name, column in site.columns.items() if column.verdict != "fits"}
        has_events = site.events or site.variance or unfit & {use.column for use in model.outcome.uses}
        has_arms = factor is None or site.compared or factor.covariate.column in unfit
        return bool((site.complete or 0) > 0 and has_events and has_arms and (mended or not unfit))

    return {name: site for name, site in result.by_site.items() if could(site)}


def forecast_inputs(result: FeasibilityResult, sites: Mapping[str, FeasibilitySummary]) -> dict[str, Any]:
    """The arguments of `rifl.inference.planning.forecast`. Rates are those of the sites that gave them."""
    given = [(site.complete or 0, site) for site in sites.values()]
    inputs: dict[str, Any] = {"sizes": [n for n, _ in given], "alpha": result.alpha}
    if counted := [(n, site.events) for n, site in given if site.events]:
        rate = sum(events for _, events in counted) / sum(n for n, _ in counted)
        inputs["event_rate"] = min(max(rate, 1e-6), 1 - 1e-6)
        inputs["measure"] = result.measure if result.measure in get_args(PlannedMeasure) else "hazard ratio"
    elif spread := [(n, site.variance) for n, site in given if site.variance and site.variance > 0]:
        inputs["sd"] = math.sqrt(sum(n * variance for n, variance in spread) / sum(n for n, _ in spread))
    if arms := [(n, *site.compared) for n, site in given if site.compared]:
        total, reference, exposed = (max(sum(column), 1) for column in zip(*arms, strict=True))
        # The share s of a two-level exposure with the same information: s (1 - s) = p q / (p + q).
        balance = min(reference * exposed / (reference + exposed) / total, 0.25)
        inputs["exposed_share"] = max(0.5 - math.sqrt(0.25 - balance), 1e-6)
    return inputs
