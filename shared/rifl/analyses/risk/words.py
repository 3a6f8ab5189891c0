"""What reports and the approval screen say of absolute risks."""

from typing import cast

from rifl.analyses.kind import Words
from rifl.study.analysis import Analysis
from rifl.study.labels import Naming
from rifl.study.outcomes import Timed
from rifl.study.risk import Risk, differences, quantities
from rifl.text import listing


def estimator(analysis: Analysis) -> str:
    outcome = analysis.model.outcome
    if not isinstance(outcome, Timed):
        return "as a proportion"
    if outcome.competes:
        return "by the Aalen-Johansen estimator, allowing for competing events"
    return "by the Kaplan-Meier estimator"


def pooling(analysis: Analysis) -> str:
    """How the consortium's risks follow from the sites'."""
    alike = ", the same in every arm" if analysis.arm else ""
    text = f"Pooled risks average the sites' own with weights in proportion to their patients{alike}"
    if isinstance(analysis.model.outcome, Timed):
        text += "; after a site's follow-up ends, its patients are taken to fare as those still followed"
    return f"{text}. Their intervals are pointwise, and take every site at its word."


def _at_sites(analysis: Analysis, naming: Naming) -> str:
    grid, model = cast(Risk, analysis.options).grid, analysis.model
    what = f"the risk of {naming.outcome}"
    if grid.horizon:
        what += f" by {listing([f'{time:g}' for time in grid.times], len(grid.times))}"
    parts = [f"Each contributing site estimated {what}", estimator(analysis)]
    if analysis.arm:
        parts.insert(1, f"in each arm of {naming.covariate(analysis.arm)}")
    if model.weights:
        parts.append(f"weighted by {model.weights}")
    if model.cluster:
        parts.append(f"with variances clustered by {model.cluster}")
    if grid.horizon:
        parts.append(f"and from exact times the {quantities(analysis)[-1]} up to {grid.horizon:g}")
    return f"{', '.join(parts)}. {pooling(analysis)}"


def _term(analysis: Analysis, target: str) -> str:
    arms = {difference.name: difference.arm for difference in differences(analysis)}
    return analysis.model.term_names[arms[target] - 1] if target in arms else target


def aspect(analysis: Analysis, naming: Naming | None, target: str) -> str:
    horizon = cast(Risk, analysis.options).grid.horizon
    quantity = next((one.quantity for one in differences(analysis) if one.name == target), None)
    if quantity is None or not horizon:
        return f"risk of {naming.outcome}" if quantity and naming else ""
    links = {"risk": "of", "restricted mean survival": "free of", "restricted mean time lost": "to"}
    whose = f" {links[quantity]} {naming.outcome}" if naming else ""
    return f"{quantity}{whose} {'by' if quantity == 'risk' else 'up to'} {horizon:g}"


WORDS = Words(
    "Absolute risks",
    _at_sites,
    term_of=_term,
    aspect=aspect,
    pooling="Sites' differences were pooled with weights from their arms' sizes and follow-up alone.",
)
