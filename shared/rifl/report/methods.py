"""A methods paragraph for a manuscript, and what identifies the run."""

from datetime import UTC, datetime
from importlib.metadata import version

from rifl.report.wording import assumptions, attendance, finding, names
from rifl.results.findings import Findings
from rifl.text import level, listing, plural

_RIFL = "Guo, Li, Han and Cai (Journal of the American Statistical Association, 2025)"


def paragraph(findings: Findings) -> str:
    planned, own_methods = findings.planned, names.words(findings).methods
    software = f"We used federated-rifl (method version {findings.method_version}, seed {findings.seed})."
    if nobody := attendance.nobody(findings):
        return f"{nobody} {software}"
    sentences = [
        *_at_the_sites(findings),
        _noise(findings),
        *(own_methods(planned, findings.analyses[0]) if own_methods and planned else _inference(findings)),
        software,
    ]
    return " ".join(filter(None, sentences))


def dates(findings: Findings) -> str:
    """In UTC."""
    made = f"Report made on {names.day(datetime.now(UTC))}."
    created = findings.run and findings.run.created_at
    return f"Study created on {names.day(created.astimezone(UTC))}. {made}" if created else made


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


def _at_the_sites(findings: Findings) -> list[str]:
    analysis, naming = findings.planned, names.naming(findings)
    if analysis is None or naming is None:
        return ["Each site's estimates and their variances were combined."]
    criteria = listing([criterion.in_words for criterion in analysis.include], 50)
    absent = [site.reason for site in findings.sites if site.status != "ok" and not findings.only_site]
    return [
        f"Of {plural(len(findings.sites), 'site')} asked, {attendance.tally(absent)}." if absent else "",
        "Patient-level data stayed at each site, which released only signed summaries.",
        criteria and f"Patients were included if {criteria}.",
        "Those with a missing value in the model were left out.",
        names.words(findings).at_sites(analysis, naming),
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


def _inference(findings: Findings) -> list[str]:
    sentences = [*_majority(findings), *_headline(findings)]
    if any(target.pool for target in findings.targets):
        sentences.append(
            "Where fewer than three sites contributed, we give their inverse-variance pool, "
            "which is not robust."
        )
    if resampled := next((target.resampled for target in findings.targets if target.resampled), None):
        sentences.append(
            f"We also give the resampled interval of {_RIFL}, from {resampled.resamples:,} resamples."
        )
    return sentences


def _majority(findings: Findings) -> list[str]:
    counted = [(t, t.counts) for t in findings.targets if t.counts and t.counts.contributing >= 3]
    if not counted:
        return []
    (first, counts), when = counted[0], ""
    if findings.run:
        when = ", in a re-analysis after the study," if findings.run.label else " in advance"
    shared = assumptions.agreed_on(findings, "each target" if len(findings.targets) > 1 else "the effect")
    assumed = f"We assumed{when} that {assumptions.majority(findings, counts)} agree on {shared}"
    if len({target.counts for target in findings.targets}) > 1:
        assumed += f" (the count is for {names.briefly(findings, [first])}; it varies by target)"
    sentences = [f"{assumed}, and assumed nothing of any others."]
    if any(counts.missing for _, counts in counted):
        sentences.append(
            "Sites that were missing for reasons other than size or case mix were allowed for as if "
            "they agreed."
        )
    among = ", and among the targets" if findings.simultaneous else ""
    return [
        *sentences,
        f"The {level(findings.alpha)} guaranteed interval encloses the pooled interval of every such set of "
        "sites that passed a test of homogeneity, with the error rate shared between the test and the "
        f"interval{among}.",
        names.words(findings).pooling,
    ]


def _headline(findings: Findings) -> list[str]:
    """The rule, and what it chose."""
    if not any(target.headline for target in findings.targets):
        return []
    sentences = [
        "The middle interval, for the median of the sites' effects, inverts the partial conjunction test of "
        "Benjamini and Heller (Biometrics, 2008) and assumes no agreement.",
        "By a fixed rule we report the guaranteed interval when the majority stands clear, the span of both "
        "when Cochran's Q among the sites near it leaves it in doubt, and the middle interval when there is "
        "no guaranteed one.",
    ]
    outcomes = {
        "clear": "The majority stood clear",
        "in doubt": "The majority was in doubt",
        "none": "The data contradicted the assumed majority",
        "missing": "The missing sites could have been the whole majority",
    }
    for key, outcome in outcomes.items():
        if chosen := [target for target in findings.targets if finding.majority(target) == key]:
            every = len(chosen) == len(findings.targets)
            sentences.append(
                f"{outcome}." if every else f"{outcome} for {names.briefly(findings, chosen, 20)}."
            )
    return [*sentences, "For comparison we give other assumptions, with random effects by Hartung and Knapp."]
