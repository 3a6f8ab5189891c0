"""A methods paragraph for a manuscript, and what identifies the run."""

from importlib.metadata import version

from rifl.analyses.table import words_of
from rifl.report import wording
from rifl.results.findings import Findings
from rifl.study.analysis import Analysis
from rifl.study.labels import Naming
from rifl.text import level, listing

_RIFL = "Guo, Li, Han and Cai (Journal of the American Statistical Association, 2025)"


def paragraph(findings: Findings) -> str:
    planned, own_methods = findings.planned, wording.words(findings).methods
    sentences = [
        *(
            _at_the_sites(planned, Naming(planned.model, findings.run.study.labels))
            if planned and findings.run
            else ["Each site's estimates and their variances were combined."]
        ),
        _noise(findings),
        *(own_methods(planned, findings.analyses[0]) if own_methods and planned else _majority(findings)),
        f"We used federated-rifl (method version {findings.method_version}, seed {findings.seed}).",
    ]
    return " ".join(filter(None, sentences))


def identifiers(findings: Findings, digest: str | None) -> dict[str, str]:
    run = findings.run
    found = {
        "Study": run and run.id,
        "Study hash (SHA-256)": run and run.hash,
        "Result hash (SHA-256)": digest,
        "Seed": str(findings.seed),
        "Method version": str(findings.method_version),
        "Report made by": f"federated-rifl {version('federated-rifl')}",
    }
    return {name: value for name, value in found.items() if value}


def _at_the_sites(analysis: Analysis, naming: Naming) -> list[str]:
    criteria = listing([criterion.in_words for criterion in analysis.include], 50)
    return [
        "Patient-level data stayed at each site, which released only signed summaries.",
        criteria and f"Patients were included if {criteria}.",
        "Those with a missing value in the model were left out.",
        words_of(analysis.kind).at_sites(analysis, naming),
    ]


def _noise(findings: Findings) -> str:
    used = [site.protected for site in findings.sites if site.status == "ok"]
    if not any(used):
        return ""
    who = findings.only_site or ("Each site" if all(used) else f"{sum(used)} of the {len(used)} sites")
    sentence = (
        f"{who} added random noise, as large as one patient's greatest influence, to the estimates and "
        "counted it in their variances; counts and means carried like noise."
    )
    model = findings.planned.model if findings.planned else None
    if (
        model
        and model.estimator == "ml"
        and model.distribution.reduces_bias
        and findings.analysis == "regression"
    ):
        sentence += " Where maximum likelihood had no finite estimate, such a site reduced bias instead."
    return sentence


def _majority(findings: Findings) -> list[str]:
    counts = next((target.counts for target in findings.targets if target.counts), None)
    resampled = next((target.resampled for target in findings.targets if target.resampled), None)
    if counts is None:
        return []
    when = ""
    if findings.run:
        when = ", in a re-analysis after the study," if findings.run.label else " in advance"
    assumed = (
        f"We assumed{when} that {wording.majority(findings, counts)} agree on {wording.agreed_on(findings)}"
    )
    if len({target.counts for target in findings.targets}) > 1:
        assumed += f" (the count is for {findings.targets[0].name}; it varies by target)"
    sentences = [f"{assumed}, and assumed nothing of the others."]
    if any(target.counts and target.counts.missing for target in findings.targets):
        sentences.append(
            "Sites that were missing for reasons other than size or case mix were allowed for as if "
            "they agreed."
        )
    shared = ", and among the targets" if findings.simultaneous else ""
    sentences += [
        f"The {level(findings.alpha)} interval encloses the pooled interval of every such set of sites that "
        f"passed a test of homogeneity, with the error rate shared between the test and the "
        f"interval{shared}.",
        wording.words(findings).pooling,
    ]
    if resampled:
        sentences.append(
            f"We also give the resampled interval of {_RIFL}, from {resampled.resamples:,} resamples."
        )
    return sentences
