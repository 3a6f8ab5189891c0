"""What reports and the approval screen say of a treatment effect."""

from typing import cast

from rifl.analyses.kind import SiteShares, Words
from rifl.analyses.tate.terms import is_logistic
from rifl.study.analysis import Analysis
from rifl.study.labels import Naming
from rifl.study.options import Tate


def _at_sites(analysis: Analysis, naming: Naming) -> str:
    treatment = naming.name(cast(Tate, analysis.options).treatment)
    return (
        f"Each site estimated the average effect of {treatment} on {naming.outcome} in the population "
        f"of {analysis.target_site}, by a doubly robust estimator with density-ratio weights, from "
        f"{naming.covariates}. This assumes no unmeasured confounding, and overlap with that "
        "population."
    )


def _treatment(analysis: Analysis, _: str) -> str:
    treatment = cast(Tate, analysis.options).treatment
    return next(term.name for term in analysis.model.terms if term.labels == (treatment,))


def _seen_by_peers(analysis: Analysis) -> str:
    means = f"The other sites receive the covariate means of the target site, {analysis.target_site}"
    if not is_logistic(analysis):
        return f"{means}. Nothing of theirs goes to any site."
    return (
        f"{means}, and the mean gradient there of every site's outcome models. "
        "The target site receives each site's two outcome models, one for each treatment arm."
    )


WORDS = Words(
    "Treatment effect in a target population",
    _at_sites,
    _seen_by_peers,
    measure="average treatment effect on",
    whose="in the target population",
    term_of=_treatment,
    shares=SiteShares(
        "Overlap with the target population",
        "Effective sample size after weighting, as a share of the site's patients",
        "A small share means that a site's estimate rests on the few of its patients who resemble the target "
        "population. In the table, extreme propensities are the share of patients whose chance of treatment "
        "is outside 0.05 to 0.95.",
        lambda site: min(site.diagnostics["effective_size"] / (site.n or 1), 1),
        tabulated=True,
    ),
)
