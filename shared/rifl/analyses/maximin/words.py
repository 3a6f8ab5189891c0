"""What reports and the approval screen say of a maximin model."""

from typing import cast

from rifl.analyses.kind import SiteShares, Words
from rifl.results.analyses import AnalysisResult, MaximinResult
from rifl.study.analysis import Analysis
from rifl.study.labels import Naming
from rifl.text import level


def _at_sites(analysis: Analysis, naming: Naming) -> str:
    return f"Each site fitted a linear model of {naming.outcome} on {naming.covariates}."


def _seen_by_peers(analysis: Analysis) -> str:
    target = analysis.target_site
    receiver = f"The target site, {target}," if target else "Every other site"
    covariance = "the target's covariate covariance" if target else "each site's covariate covariance"
    relayed = (
        f"{receiver} receives each site's slopes.",
        f"Every site then receives {covariance} multiplied by each set of slopes.",
    )
    published = "If a site takes most of the weight, the intervals that all sites receive describe its model."
    return " ".join([*relayed[: len(analysis.schedule) - 1], published])


def _methods(analysis: Analysis, result: AnalysisResult) -> list[str]:
    model = cast(MaximinResult, result).maximin
    population = f", for the covariates of {analysis.target_site}" if analysis.target_site else ""
    ridge = f", with a ridge penalty of {model.ridge:g} on the weights" if model and model.ridge else ""
    return [
        "We estimated the maximin model, which maximises the variance explained in the least favourable "
        f"mixture of the sites{population}{ridge}.",
        f"The {level(result.alpha)} interval is the union over resampled weights (Guo, arXiv:2011.07568).",
    ]


def _remark(result: AnalysisResult) -> str:
    if (model := cast(MaximinResult, result).maximin) is None:
        return ""
    text = (
        f"In the least favourable mixture of the sites, the model explains a variance of {model.reward:.3g}. "
        f"Its weights have a ridge penalty of {model.ridge:g} and an instability of {model.instability:.2g}."
    )
    if model.instability > 0.5 and not model.ridge:
        text += ' That is unstable, and lengthens the intervals: ridge = "auto" may steady the weights.'
    return text


WORDS = Words(
    "Maximin model",
    _at_sites,
    _seen_by_peers,
    interval="maximin",
    whose="in the maximin model",
    shortfall="It takes two, and the target site if there is one.",
    assumption="No agreement is assumed. The maximin model is the one that explains the most variance in the "
    "least favourable mixture of the contributing sites.",
    methods=_methods,
    remark=_remark,
    shares=SiteShares(
        "Site weights",
        "Weight in the maximin model",
        "The model is this mixture of the sites' models. A large weight marks a site that is hard to "
        "predict, not one that is large or right.",
        lambda site: site.diagnostics["weight"],
    ),
)
