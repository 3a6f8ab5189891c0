"""What reports and the approval screen say of high-dimensional RIFL."""

from rifl.analyses.kind import Words
from rifl.study.analysis import Analysis
from rifl.study.labels import Naming
from rifl.text import plural


def _at_sites(analysis: Analysis, naming: Naming) -> str:
    model = analysis.model
    return (
        f"Each site fitted a cross-validated lasso {model.distribution.title} of {naming.outcome} on "
        f"{plural(len(model.terms), 'term')}, and debiased each target."
    )


def _seen_by_peers(analysis: Analysis) -> str:
    if analysis.agree_on != "model":
        return ""
    return (
        "Every other site receives the slopes of a lasso fitted to half of your patients, "
        "and the list of terms that too few of them have."
    )


WORDS = Words("High-dimensional regression", _at_sites, _seen_by_peers)
