"""A methods paragraph for a manuscript, and what identifies the run."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from rifl.report import subgroups
from rifl.report.reading import stated
from rifl.report.wording import assumptions, attendance, finding, names, steps
from rifl.results.findings import Findings
from rifl.text import level, listing, plural

_RIFL = "Guo, Li, Han and Cai (Journal of the American Statistical Association, 2025)"


def paragraph(findings: Findings) -> str:
    """Of one analysis."""
    software = _software(findings)
    if nobody := attendance.nobody(findings):
        return f"{nobody} {software}"
    return " ".join([*_design(findings), *_analysis(findings, {}), *_combination(findings), software])


def paragraphs(study: Findings) -> list[str]:
    """What holds for every analysis is said once, and the rest under each one's name."""
    each = stated(study)
    ran = [one for one in each if not attendance.nobody(one)]
    if len(each) == 1 or not ran:
        return [paragraph(each[0])]
    design = _common([_design(one) for one in ran])
    combination = _common([_combination(one, "each effect") for one in ran if one.targets])
    own, first_given = [], dict[str, str]()
    for one in each:
        sentences = [attendance.nobody(one)]
        if one in ran:
            sentences = [*_design(one), *_analysis(one, first_given), *_combination(one, "each effect")]
        heading = f"{one.name} ({role})" if (role := names.role(one)) else one.name
        own.append(" ".join([f"{heading}.", *(s for s in sentences if s not in (*design, *combination))]))
    number = "We made no allowance for the number of analyses."
    return [" ".join(design), *own, " ".join([*combination, number, _software(study)])]


def _common(sentences: Sequence[Sequence[str]]) -> list[str]:
    return [one for first in sentences[:1] for one in first if all(one in others for others in sentences)]


def _software(findings: Findings) -> str:
    return f"We used federated-rifl (method version {findings.method_version}, seed {findings.seed})."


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
        "Repeats the study": run and run.study.repeats,
        "Seed": str(findings.seed),
        "Method version": str(findings.method_version),
        "Report made by": f"federated-rifl {version('federated-rifl')}",
    }
    return {name: value for name, value in found.items() if value}


def _design(findings: Findings) -> list[str]:
    analysis, naming = findings.planned, names.naming(findings)
    if analysis is None or naming is None or findings.run is None:
        return ["Each site's estimates and their variances were combined."]
    shared = len(findings.run.study.include)
    everyone, here = (
        [*map(naming.criterion, part)] for part in (analysis.include[:shared], analysis.include[shared:])
    )
    absent = [site.reason for site in findings.sites if site.status != "ok" and not findings.only_site]
    subgroup = analysis.subgroup
    if subgroup:
        here.append(f"{naming.covariate(subgroup.by)} was {naming.level(subgroup.by, subgroup.category)}")
    sentences = [
        f"Of {plural(len(findings.sites), 'site')} asked, {attendance.tally(absent)}." if absent else "",
        "Patient-level data stayed at each site, which released only signed summaries.",
        f"Patients were included if {listing(everyone, 50)}." if everyone else "",
        f"This analysis took only patients whose {listing(here, 50)}." if here else "",
        _noise(findings),
    ]
    return [*filter(None, sentences)]


def _analysis(findings: Findings, first_given: dict[str, str]) -> list[str]:
    """`first_given` holds each definition that has been given, and the analysis that gave it."""
    analysis, naming = findings.planned, names.naming(findings)
    if analysis is None or naming is None:
        return []

    def once(what: str, definition: str) -> str:
        first = first_given.setdefault(definition, analysis.name)
        return definition if first == analysis.name or not definition else f'{what} as in "{first}".'

    model, result = analysis.model, findings.analyses[0]
    coding = model.outcome.coding and f"The outcome, {naming.outcome}, was defined as {model.outcome.coding}."
    sentences = [once("The outcome was", coding)]
    if analysis.kind != "description" and not model.imputation:
        sentences.append("Patients with a missing value in the model were left out.")
    sentences.append(once("Missing values were imputed", " ".join(steps.imputing(model, naming))))
    sentences.append(once("Patients were weighted", " ".join(steps.weighting(model, naming))))
    codings = (
        f"{names.capital(naming.covariate(covariate))} was {covariate.coding}."
        for covariate in model.covariates
        if covariate.coding and (analysis.kind != "description" or covariate.categories)
    )
    sentences += [names.words(findings).at_sites(analysis, naming), once("Coding was", " ".join(codings))]
    if divisions := [naming.covariate(by) for by in subgroups.divisions(findings).values()]:
        sentences.append(
            f"We repeated the analysis within each level of {listing(divisions, 20)}. Levels were compared "
            "within sites, by a Wald test of interaction that pools all sites, and by robust intervals for "
            "their differences."
        )
    if result.role == "negative_control":
        sentences.append("No effect was expected, so that any would point to bias.")
    return [*filter(None, sentences)]


def _combination(findings: Findings, effects: str = "") -> list[str]:
    planned, own = findings.planned, names.words(findings).methods
    return [
        *filter(
            None, own(planned, findings.analyses[0]) if own and planned else _inference(findings, effects)
        )
    ]


def _noise(findings: Findings) -> str:
    used = [site.protected for site in findings.sites if site.status == "ok"]
    if not (noisy := findings.analyses[0].protected_sites):
        return ""
    who = "Each site" if all(used) else f"{noisy} of the {len(used)} sites"
    if findings.only_site:
        who = f"Each of {plural(noisy, 'site')}"
    sentence = (
        f"{who} added random noise, as large as one patient's greatest influence, to its counts, means and "
        "estimates; the variances of estimates allow for it."
    )
    model = findings.planned.model if findings.planned else None
    if (
        model
        and model.estimator == "ml"
        and findings.analysis == "regression"
        and model.distribution.reduces_bias
    ):
        sentence += " Where maximum likelihood had no finite estimate, such a site reduced bias instead."
    return sentence


def _inference(findings: Findings, effects: str) -> list[str]:
    sentences = [*_majority(findings, effects), *_headline(findings)]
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


def _majority(findings: Findings, effects: str) -> list[str]:
    counted = [(t, t.counts) for t in findings.targets if t.counts and t.counts.contributing >= 3]
    if not counted:
        return []
    (first, counts), when = counted[0], ""
    if findings.run:
        when = ", in a re-analysis after the study," if findings.run.label else " in advance"
    shared = assumptions.agreed_on(
        findings, effects or ("each target" if findings.targets[1:] else "the effect")
    )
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
