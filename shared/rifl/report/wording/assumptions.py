"""What the study assumed, what other assumptions would give, and where the finding tips."""

from typing import NamedTuple

from rifl.report.reading import has_scale, lost_to_doubt, may_tip
from rifl.report.scale import Scale
from rifl.report.wording import names
from rifl.results.findings import Findings
from rifl.results.targets import Counts, Interval, NoInterval, Rung, Target
from rifl.text import plural

_WHY_NOT: dict[NoInterval | None, str] = {
    "contradicted": "ruled out by the data",
    "sizes_unknown": "needs every site's size",
    "majority_missing": "too many sites missing",
    "too_few_sites": "too few sites",
    "withheld": "withheld from this copy",
}


class Step(NamedTuple):
    """One line of the ladder."""

    assumption: str
    estimate: float | None
    interval: Interval | None
    text: str
    assumed: bool = False


def assumed(findings: Findings, target: Target) -> str:
    if own := names.words(findings).assumption:
        return own
    if target.counts is None or target.counts.contributing < 3:
        return ""
    text = f"Assumed: {majority(findings, target.counts)} agree on {agreed_on(findings)}."
    if target.status == "no_majority":
        return f"{text} The data contradict this."
    if target.interval and (target.headline is None or target.headline.basis == "guaranteed"):
        return f"{text} The data do not contradict this; they cannot confirm it."
    return text


def majority(findings: Findings, counts: Counts) -> str:
    if findings.majority.patients is not None:
        return (
            f"three or more sites that hold more than {100 * findings.majority.patients:g}% of the patients"
        )
    eligible = counts.roster - counts.ineligible
    if counts.assumed == eligible:
        return f"all {plural(eligible, 'eligible site')}"
    return f"{f'at least {counts.assumed}' if counts.assumed else 'most'} of the {eligible:,} eligible sites"


def agreed_on(findings: Findings, effect: str = "this effect") -> str:
    if isinstance(findings.agree_on, tuple):
        return f"{effect} and on {names.terms(findings, findings.agree_on)}"
    planned = findings.planned
    several_terms = any(target.screened_on for target in findings.targets) or (
        planned and planned.kind == "regression" and len(planned.model.terms) > 1
    )
    return "the whole model" if findings.agree_on == "model" and several_terms else effect


def small_sites(target: Target) -> str:
    if (smallest := target.smallest_majority) is None:
        return ""
    share = f"{smallest.patient_share:.0%}" if smallest.patient_share >= 0.01 else "under 1%"
    who = f"The {smallest.sites} smallest sites" if smallest.sites > 1 else "The smallest site"
    if target.counts and target.counts.missing:
        who = f"Together with the missing sites, t{who[1:]}"
    return f"{who}, with {share} of the patients, could be the majority. That lengthens the interval."


def tipping_point(findings: Findings, target: Target) -> str:
    if target.interval is None or not target.curve or not has_scale(findings):
        return ""
    null = f"{Scale.of(findings, target).shown(target.null):g}"
    if lost_to_doubt(target):
        return f"The guaranteed interval alone leaves out {null}, which is not enough while there is doubt."
    holds, sentences = target.null not in target.interval, []
    leaves_out = f"the guaranteed interval leaves out {null}"
    if target.tipping_point is not None:
        sentences.append(
            f"Tipping point: {leaves_out} {_sites_that_may_differ(target, target.tipping_point)}."
        )
    if target.tipping_share is not None:
        start = "In patients: it does so" if sentences else f"Tipping point, in patients: {leaves_out}"
        sentences.append(f"{start} {_patients_that_may_differ(target.tipping_share)}.")
    if not holds:
        sentences.append(
            "The study did not assume this."
            if sentences
            else "Assuming that more sites agree would not show an effect either."
        )
    return " ".join(sentences)


def _sites_that_may_differ(target: Target, most: int) -> str:
    loosest = target.curve[0]
    eligible = loosest.agreeing + loosest.may_differ
    if most == 0:
        return f"only if all {eligible} sites agree"
    text = f"if up to {most} of the {eligible} sites may differ"
    if most < loosest.may_differ:
        return f"{text}, but not {most + 1}"
    return f"{text}, the most that a majority allows" if most == (eligible - 1) // 2 else text


def _patients_that_may_differ(share: float) -> str:
    return f"if sites with under {share:.0%} of them may differ" if share else "only if every site agrees"


def tipping(findings: Findings, target: Target) -> str:
    """For a table: sites, and then patients. Empty if there is none."""
    if not may_tip(findings, target):
        return ""
    sites = "" if target.tipping_point is None else str(target.tipping_point)
    return sites if target.tipping_share is None else f"{sites} ({target.tipping_share:.0%})".strip()


def ladder(findings: Findings, target: Target) -> list[Step]:
    """Empty where no site contributed, and for a result that has no ladder."""
    if not (target.counts and target.counts.contributing):
        return []
    scale, steps = Scale.of(findings, target), []
    for rung in target.ladder:
        estimate = target.estimate if rung.assumed else rung.estimate
        text = scale.estimate(estimate, rung.interval) if rung.interval else _WHY_NOT[rung.reason]
        steps.append(Step(_rung(findings, target, rung), estimate, rung.interval, text, rung.assumed))
        if rung.prediction:
            steps.append(
                Step(
                    "Random effects: a new site (prediction)",
                    None,
                    rung.prediction,
                    scale.span(rung.prediction),
                )
            )
    return steps


def marked(step: Step) -> str:
    return f"{step.assumption} [assumed]" if step.assumed else step.assumption


def _rung(findings: Findings, target: Target, rung: Rung) -> str:
    assert target.counts is not None
    count = f"{rung.agreeing} of {target.counts.roster - target.counts.ineligible}"
    match rung.name:
        case "no_agreement":
            alone = target.middle and target.middle.contributors_only
            return f"No agreement: the median {'contributor' if alone else 'site'}"
        case "most_sites":
            return f"Most sites agree ({count})"
        case "most_patients":
            return "Sites with most patients agree"
        case "80%_of_patients":
            return "Sites with 80% of patients agree"
        case "random_effects":
            return "Random effects: the mean"
        case "all_agree":
            return "All sites agree"
        case "stated":
            share = findings.majority.patients
            return f"Sites with {100 * share:g}% of patients agree" if share else f"{count} sites agree"
