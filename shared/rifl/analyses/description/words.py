"""What a report says of a description."""

from rifl.analyses.kind import Words
from rifl.results.analyses import AnalysisResult
from rifl.study.analysis import Analysis
from rifl.study.labels import Naming


def _at_sites(analysis: Analysis, naming: Naming) -> str:
    by = f", by {naming.covariate(analysis.arm)}" if analysis.arm else ""
    return f"Each contributing site described its patients{by}, among those with a value in each column."


def _methods(analysis: Analysis, result: AnalysisResult) -> list[str]:
    sentences = ["We added the sites' counts and pooled their means and variances, taking all sites as one."]
    if analysis.arm and len(analysis.model.covariates) > 1:
        sentences.append(
            "A standardised difference divides the difference between two arms by the root of their mean "
            "variance; for more than two levels it is the Mahalanobis distance between their proportions."
        )
    return sentences


WORDS = Words("Description", _at_sites, methods=_methods)
