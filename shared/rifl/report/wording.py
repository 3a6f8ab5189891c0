"""What a result says, in plain words. The terminal, the report and the console all use these sentences."""

from rifl.analyses.kind import Words
from rifl.analyses.table import words_of
from rifl.disclosure.noise import COUNT_SD
from rifl.disclosure.refusals import REASONS
from rifl.report.scale import Scale
from rifl.results.findings import Findings
from rifl.results.sites import SiteReport
from rifl.results.targets import Counts, Standing, Target
from rifl.text import level, listing, plural

STATUSES = {"no_majority": "no majority", "too_few_sites": "too few sites"}

TWO_INTERVALS = (
    "Quote the guaranteed interval. It allows for every majority that the data cannot rule out, so if the "
    "assumption holds it keeps its coverage, whatever the other sites report. The resampled interval, as "
    "published by Guo, Li, Han and Cai, visits only a sample of those majorities: it is often shorter, and "
    "can miss when many sites are slightly off. Pooling assumes that all sites agree."
)
NO_MAJORITY = (
    '"No majority" means that every set of as many sites as were assumed to agree fails a test of '
    "agreement. The data contradict the assumption, so no interval is given. It does not mean no effect."
)


def shows_an_effect(target: Target) -> bool:
    return target.interval is not None and target.null not in target.interval


def words(findings: Findings) -> Words:
    return words_of(findings.analyses[0].analysis)


def interval_name(findings: Findings) -> str:
    name = f"{level(findings.alpha)} {words(findings).interval} interval"
    return f"simultaneous {name}" if findings.simultaneous else name


def subtitle(findings: Findings) -> str:
    several = len(findings.analyses) > 1
    parts = [f"{len(findings.analyses)} analyses" if several else words(findings).title]
    if findings.run and findings.run.label:
        parts.append(f'Re-analysis "{findings.run.label}", with assumptions changed after the study ran')
    if findings.only_site:
        parts.append(f"The copy for {findings.only_site}, which leaves out the other sites")
    elif several:
        used_once = {site.name for one in findings.analyses for site in one.sites if site.status == "ok"}
        parts.append(f"{len(used_once)} of {plural(len(findings.sites), 'site')} contributed to one or more")
    else:
        sources = [site for site in findings.sites if site.role == "source"]
        used = [site for site in sources if site.status == "ok"]
        patients = sum(site.n or 0 for site in used)
        parts.append(
            f"{len(used)} of {plural(len(sources), 'site')} contributed"
            + (f", with {plural(patients, 'patient')}" if patients else "")
        )
    return ". ".join(parts) + "."


def finding(findings: Findings, target: Target) -> str:
    scale = Scale.of(findings, target)
    if target.status == "no_majority":
        return f"No majority of sites agrees on {target.name}, so there is no interval."
    if target.interval is None:
        shortfall = _shortfall(findings, target)
        return f"Too few sites contributed to {target.name}, so there is no interval. {shortfall}"
    measure = "effect" if scale.measure in ("estimate", "difference") else scale.measure
    subject = f"For {target.name}{_contrast(findings, target)}, the {measure}"
    if target.name == "effect":  # the one term of summaries that name none
        subject = f"The {measure}"
    bounds = f"{interval_name(findings)} {scale.span(target.interval)}"
    value = (
        f"has the {bounds}" if target.estimate is None else f"is {scale.number(target.estimate)} ({bounds})"
    )
    null = f"{scale.shown(target.null):g}"
    verdict = f"The interval includes {null}, so there may be no effect."
    if shows_an_effect(target):
        side = "above" if target.interval.lower > target.null else "below"
        verdict = f"The whole interval is {side} {null}, which shows an effect."
    return f"{words(findings).subject or subject} {words(findings).whose} {value}. {verdict}"


def _shortfall(findings: Findings, target: Target) -> str:
    if own := words(findings).shortfall:
        return own
    if target.counts is None or target.counts.contributing < 3:
        return "It takes at least three."
    if findings.majority.patients is not None:
        return "The missing sites could hold the whole majority; state their sizes in `majority.sizes`."
    return "The missing sites could be the whole majority."


def _contrast(findings: Findings, target: Target) -> str:
    """What a coefficient compares, where the study says."""
    for covariate in findings.planned.model.covariates if findings.planned else ():
        if target.name.startswith(covariate.label) and target.name in covariate.term_names:
            return f" ({covariate.contrast(None, {})})"
    return ""


def assumption(findings: Findings, target: Target) -> str:
    if own := words(findings).assumption:
        return own
    counts = target.counts
    if counts is None:
        return ""
    checked = " The data do not contradict this; they cannot confirm it." if target.interval else ""
    return f"Assumed: {majority(findings, counts)} agree on {agreed_on(findings)}.{checked}"


def majority(findings: Findings, counts: Counts) -> str:
    if findings.majority.patients is not None:
        return (
            f"three or more sites that hold more than {100 * findings.majority.patients:g}% of the patients"
        )
    eligible = plural(counts.roster - counts.ineligible, "eligible site")
    return f"at least {counts.assumed} of the {eligible}" if counts.assumed else f"most of the {eligible}"


def agreed_on(findings: Findings) -> str:
    if isinstance(findings.agree_on, tuple):
        return listing(findings.agree_on)
    several_terms = any(target.screened_on for target in findings.targets)
    return "the whole model" if findings.agree_on == "model" and several_terms else "this effect"


def attendance(target: Target) -> str:
    counts = target.counts
    if counts is None or counts.contributing == counts.roster:
        return ""
    text = f"Of {plural(counts.roster, 'site')}, {counts.contributing} contributed to {target.name}."
    if counts.ineligible:
        text += f" The count leaves out {counts.ineligible} whose size or case mix did not suit."
    if counts.missing:
        text += f" {plural(counts.missing, 'eligible site')} gave no estimate."
        if counts.required and target.interval:
            text += f" Any such site may agree, so the interval relies on only {counts.required} of the rest."
    return text


def tipping_point(target: Target) -> str:
    if target.interval is None or not target.curve:
        return ""
    if target.tipping_point is None:
        return (
            ""
            if shows_an_effect(target)
            else "Assuming that more sites agree would not show an effect either."
        )
    most, eligible = target.tipping_point, target.curve[0].agreeing + target.curve[0].may_differ
    if not shows_an_effect(target):
        needed = f"at most {most} of the {eligible} sites could be wrong" if most else "every site agreed"
        return f"An effect would be shown only if {needed}, which this study did not assume."
    if most == target.curve[0].may_differ:
        return (
            f"The finding stands with {most} of the {eligible} sites wrong, the most that a majority allows."
        )
    return f"Up to {most} of the {eligible} sites may be wrong; with {most + 1}, the finding is lost."


def other_targets(findings: Findings) -> str:
    targets = findings.targets
    if len(targets) < 2:
        return ""
    clear = [target.name for target in targets if shows_an_effect(target)]
    sentences = []
    if any(target.interval for target in targets):
        verdict = f"{len(clear) or 'none'} {'show' if len(clear) > 1 else 'shows'} an effect"
        clear = [f'"{name}"' if ", " in name or " and " in name else name for name in clear]
        which = f": {listing(clear)}" if clear else ""
        sentences.append(f"Of {len(targets)} targets, {verdict}{which}.")
    for status, label in STATUSES.items():
        if names := [target.name for target in targets if target.status == status]:
            which = f"all {len(names)} targets" if len(names) == len(targets) else listing(names, 4)
            sentences.append(f"{label.capitalize()}: {which}.")
    if clear and not findings.simultaneous:
        sentences.append("Each interval holds on its own, with no allowance for the number of targets.")
    return " ".join(sentences)


def opening(findings: Findings) -> list[str]:
    """The first target stands for the study."""
    if not findings.targets:
        return ["Too few sites contributed, so there is no result."]
    first = findings.targets[0]
    sentences = [
        finding(findings, first),
        f"{assumption(findings, first)} {attendance(first)}".strip(),
        tipping_point(first),
        other_targets(findings),
    ]
    return list(filter(None, sentences))


def without_majority(findings: Findings) -> list[str]:
    """What "no majority" means, and what to do next; empty if every target has one."""
    failed = [target for target in findings.targets if target.status == "no_majority"]
    if not failed:
        return []
    terms = list(dict.fromkeys(term for target in failed for term in target.terms_at_fault))
    sentences = [NO_MAJORITY]
    if terms:
        sentences.append(f"Sites disagree on {listing(terms)}.")
    if failed[0].curve:
        most = failed[0].curve[-1].agreeing
        sentences.append(f"For {failed[0].name}, the data would allow at most {most} sites to agree.")
    narrower = (
        'If only adjusters differ, set agree_on = "target", or list the terms that must agree, and report '
        "that as a re-analysis. "
    )
    maximin = (
        'If sites truly differ, analysis = "maximin" fits a linear model that does well in every mixture '
        "of them."
    )
    return [*sentences, narrower + maximin if any(target.screened_on for target in failed) else maximin]


def apart(findings: Findings) -> list[str]:
    """Sites that can belong to no plausible majority, for some target."""
    return list(dict.fromkeys(site.name for site in _judged(findings) if not site.plausible))


def departures(findings: Findings) -> dict[str, list[str]]:
    """The terms on which sites differ from the best-fitting majority; those that stand apart come first."""
    terms: dict[str, dict[str, None]] = {site: {} for site in apart(findings)}
    for site in _judged(findings):
        if site.departs_on:
            terms.setdefault(site.name, {}).update(dict.fromkeys(site.departs_on))
    return {site: list(found) for site, found in terms.items()}


def _judged(findings: Findings) -> list[Standing]:
    targets = (target for target in findings.targets if target.interval)
    return [site for target in targets for site in target.sites if site.plausible is not None]


def who_stands_apart(findings: Findings) -> str:
    if not _judged(findings):
        return ""
    if not (sites := apart(findings)):
        who = f"{findings.only_site} is not" if findings.only_site else "No site is"
        return f"{who} shown to stand apart."
    verbs = "stands apart, and fits" if len(sites) == 1 else "stand apart, and fit"
    return f"{listing(sites)} {verbs} no majority of sites."


def why_absent(site: SiteReport) -> str:
    return f"Declined: {REASONS[site.reason]}" if site.reason else "Absent: no answer before the round closed"


def cautions(findings: Findings) -> list[str]:
    used = [site for site in findings.sites if site.status == "ok"]
    tests = {s.name: s.proportional_hazards_p for s in used if s.proportional_hazards_p is not None}
    flagged = {
        "Many eligible patients were lost to missing values at {}.": [
            site.name for site in used if site.flow and site.flow.heavy_loss
        ],
        "Hazards may not be proportional at {} (p < 0.05, corrected for the number of sites shown).": [
            name for name, p in tests.items() if p < 0.05 / len(tests)
        ],
        "The search reached its work limit for {}: the interval is valid, and may be longer than need be.": [
            target.name for target in findings.targets if target.interval and not target.exact
        ],
    }
    return [sentence.format(listing(names, 4)) for sentence, names in flagged.items() if names]


def has_two_intervals(findings: Findings) -> bool:
    return any(target.interval and target.resampled for target in findings.targets)


def about_groups(target: Target) -> str:
    return f"Groups for {target.name}. They were chosen after the fact, so their intervals only describe."


def remark(findings: Findings) -> str:
    return words(findings).remark(findings.analyses[0])


def protection(findings: Findings) -> str:
    """Which sites added noise to their answers."""
    used = [site for one in findings.analyses for site in one.sites if site.status == "ok"]
    if not (findings.run and used):
        return ""
    exact = list(dict.fromkeys(site.name for site in used if not site.protected))
    if not any(site.protected for site in used):
        who = "This site" if findings.only_site else "Every site"
        return f"{who} gave exact numbers, without the noise that protects patients."
    who = "This site" if findings.only_site else f"Every site but {listing(exact)}" if exact else "Every site"
    return (
        f"{who} protected its patients by adding noise, which the intervals allow for. "
        f"A protected count is approximate, with a standard deviation of about {COUNT_SD:g} patients."
    )
