"""A methods paragraph for a manuscript, and what identifies the run."""

from hashlib import sha256
from importlib.metadata import version

from rifl.report import wording
from rifl.report.scale import level
from rifl.results.findings import Findings
from rifl.study.model import Model
from rifl.study.options import Tate
from rifl.study.study import Criterion, Study

_FAMILIES = {
    "logistic": "logistic regression",
    "gaussian": "linear regression",
    "poisson": "Poisson regression",
    "risk_ratio": "log-linear (modified Poisson) regression",
    "cox": "Cox proportional-hazards regression",
}
_VARIANCES = {
    "model": "model-based",
    "sandwich": "sandwich",
    "robust": "small-sample robust",
}
_RIFL = "Guo, Li, Han and Cai (Journal of the American Statistical Association, 2025)"


def paragraph(findings: Findings) -> str:
    study = findings.run and findings.run.study
    sentences = [
        *(_at_the_sites(study) if study else ["Each site's estimates and their variances were combined."]),
        *(_maximin(findings) if findings.analysis == "maximin" else _majority(findings)),
        f"We used federated-rifl (method version {findings.method_version}, seed {findings.seed}).",
    ]
    return " ".join(filter(None, sentences))


def identifiers(findings: Findings, digest: str | None) -> dict[str, str]:
    run = findings.run
    if digest is None and run and not findings.only_site:
        digest = sha256(findings.to_bytes()).hexdigest()  # these are the bytes that were signed
    found = {
        "Study": run and run.id,
        "Study hash (SHA-256)": run and run.hash,
        "Result hash (SHA-256)": digest,
        "Seed": str(findings.seed),
        "Method version": str(findings.method_version),
        "Report made by": f"federated-rifl {version('federated-rifl')}",
    }
    return {name: value for name, value in found.items() if value}


def _at_the_sites(study: Study) -> list[str]:
    model = study.model
    outcome = model.outcome.column
    covariates = wording.listing([covariate.label for covariate in model.covariates], 20)
    match study.analysis.kind:
        case "regression":
            fit = (
                f"Each site fitted a {_FAMILIES[model.family]} of {outcome} on {covariates}{_details(model)}."
            )
        case "highdim":
            fit = (
                f"Each site fitted a cross-validated lasso {_FAMILIES[model.family]} of {outcome} on "
                f"{wording.plural(len(model.terms), 'term')}, and debiased each target."
            )
        case "tate":
            assert isinstance(study.analysis, Tate)
            fit = (
                f"Each site estimated the average effect of {study.analysis.treatment} on {outcome} in the "
                f"population of {study.target_site}, by a doubly robust estimator with density-ratio "
                f"weights, from {covariates}. This assumes no unmeasured confounding, and overlap with "
                "that population."
            )
        case "maximin":
            fit = f"Each site fitted a linear model of {outcome} on {covariates}."
    criteria = wording.listing([_criterion(criterion) for criterion in study.include], 50)
    return [
        "Patient-level data stayed at each site, which released only signed summaries.",
        criteria and f"Patients were included if {criteria}.",
        "Those with a missing value in the model were left out.",
        fit,
    ]


def _details(model: Model) -> str:
    crossed = [f"{first} by {second}" for first, second in model.interactions]
    details = [
        crossed and f"with interactions of {wording.listing(crossed)}",
        model.strata and f"stratified by {model.strata}",
        model.offset and f"with an offset from {model.offset.column}",
        model.weights and f"weighted by {model.weights}",
        model.outcome.horizon and f"with follow-up censored at {model.outcome.horizon:g}",
        model.family == "cox" and f"with {model.ties.capitalize()}'s method for ties",
        "by maximum likelihood"
        if model.estimator == "ml" or model.family == "gaussian"
        else "with bias reduction",
        model.variance and f"with {_VARIANCES[model.variance]} variances",
        model.cluster and f"clustered by {model.cluster}",
    ]
    return "".join(f", {detail}" for detail in details if detail)


def _criterion(criterion: Criterion) -> str:
    limits = [
        criterion.one_of and " or ".join(criterion.one_of),
        criterion.min is not None and f"at least {criterion.min:g}",
        criterion.max is not None and f"at most {criterion.max:g}",
    ]
    return f"{criterion.column} was {' and '.join(str(limit) for limit in limits if limit)}"


def _majority(findings: Findings) -> list[str]:
    counts = next((target.counts for target in findings.targets if target.counts), None)
    resampled = next((target.resampled for target in findings.targets if target.resampled), None)
    if counts is None:
        return []
    when = ""
    if findings.run:
        when = ", in a re-analysis after the study," if findings.run.label else " in advance"
    varies = len({target.counts for target in findings.targets}) > 1
    return [
        f"We assumed{when} that {wording.majority(findings, counts)} agree on {wording.agreed_on(findings)}"
        + f" (the count is for {findings.targets[0].name}; it varies by target)" * varies
        + ", and assumed nothing of the others.",
        "Sites that were missing for reasons other than size or case mix were allowed for as if they agreed."
        * any(target.counts is not None and target.counts.missing > 0 for target in findings.targets),
        f"The {level(findings.alpha)} interval encloses the pooled interval of every such set of sites that "
        "passed a test of homogeneity, with the error rate shared between the test and the interval"
        + ", and among the targets" * findings.simultaneous
        + ".",
        "Sites were pooled with weights that do not depend on their estimates."
        * (findings.analysis == "regression"),
        f"We also give the resampled interval of {_RIFL}, from {resampled.resamples:,} resamples."
        if resampled
        else "",
    ]


def _maximin(findings: Findings) -> list[str]:
    target_site = findings.run and findings.run.study.target_site
    ridge = findings.maximin and findings.maximin.ridge
    return [
        "We estimated the maximin model, which maximises the variance explained in the least favourable "
        f"mixture of the sites{f', for the covariates of {target_site}' if target_site else ''}"
        f"{f', with a ridge penalty of {ridge:g} on the weights' if ridge else ''}.",
        f"The {level(findings.alpha)} interval is the union over resampled weights (Guo, arXiv:2011.07568).",
    ]
