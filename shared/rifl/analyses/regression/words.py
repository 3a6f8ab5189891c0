"""What a report says of a regression."""

from collections.abc import Iterator

from rifl.analyses.kind import Words
from rifl.study.analysis import Analysis
from rifl.study.labels import Naming
from rifl.study.model import Model
from rifl.study.outcomes import Timed
from rifl.text import listing

_VARIANCES = {"model": "model-based", "sandwich": "sandwich", "robust": "small-sample robust"}


def _at_sites(analysis: Analysis, naming: Naming) -> str:
    model = analysis.model
    details = "".join(f", {detail}" for detail in _details(model, naming))
    fit = f"{model.distribution.title} of {naming.outcome} on {naming.covariates}"
    return f"Each contributing site fitted a {fit}{details}."


def _details(model: Model, naming: Naming) -> Iterator[str]:
    if crossed := [f"{naming.name(first)} by {naming.name(second)}" for first, second in model.interactions]:
        yield f"with interactions of {listing(crossed)}"
    if model.strata:
        yield f"stratified by {model.strata}"
    if model.offset:
        yield f"with an offset from {model.offset.column}"
    if model.weights:
        yield f"weighted by {model.weights}"
    yield from model.outcome.details
    if isinstance(model.outcome, Timed):
        ties = "breslow" if model.distribution.competing_risks else model.ties
        yield f"with {ties.capitalize()}'s method for ties"
    reduced = model.estimator == "bias_reduced" and model.distribution.reduces_bias
    yield "with bias reduction" if reduced else "by maximum likelihood"
    if model.variance:
        yield f"with {_VARIANCES[model.variance]} variances"
    if model.cluster:
        yield f"clustered by {model.cluster}"


WORDS = Words(
    "Regression", _at_sites, pooling="Sites were pooled with weights that do not depend on their estimates."
)
