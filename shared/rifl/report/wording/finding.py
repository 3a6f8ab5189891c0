"""The finding: the headline, which interval it is and why, and how the other targets fare."""

from rifl.report.reading import has_scale, headline, shows_an_effect
from rifl.report.scale import Scale, p_is
from rifl.report.wording import assumptions, attendance, differences, names
from rifl.results.findings import Findings
from rifl.results.targets import Headline, Target
from rifl.text import level, plural

_CLEAR_DISAGREEMENT = 0.05  # above it, only a handful of sites can put a majority in doubt


def opening(findings: Findings) -> list[str]:
    """The first target stands for the study."""
    if nobody := attendance.nobody(findings):
        return [nobody]
    if not findings.targets:
        return ["Too few sites contributed, so there is no result."]
    return list(filter(None, [*about(findings, findings.targets[0]), other_targets(findings)]))


def about(findings: Findings, target: Target) -> list[str]:
    """The finding for one target, in short paragraphs."""
    paragraphs = [
        [statement(findings, target)],
        [basis(findings, target), differences.what_fails(findings, target)],
        [assumptions.assumed(findings, target), attendance.counted(findings, target)],
        [assumptions.small_sites(target), assumptions.tipping_point(findings, target)],
    ]
    return [text for sentences in paragraphs if (text := " ".join(filter(None, sentences)))]


def statement(findings: Findings, target: Target) -> str:
    scale, lead, subject = Scale.of(findings, target), headline(target), names.subject(findings, target)
    if lead is None:
        return f"{subject}. {_without_interval(findings, target, scale)}"
    value = f"{names.interval_in_full(findings, target)} {scale.span(lead)}"
    if lead.estimate is not None:
        value = f"{scale.suiting(lead).number(lead.estimate)} ({value})"
    return f"{subject}, {value}. {_verdict(findings, target, lead, scale)}"


def _verdict(findings: Findings, target: Target, lead: Headline, scale: Scale) -> str:
    if not has_scale(findings):
        return "No scale was stated, so nothing is said of whether there is an effect."
    null, where = f"{scale.shown(target.null):g}", " at the median site" if lead.basis == "middle" else ""
    if target.null in lead:
        return f"The interval includes {null}, so there may be no effect{where}."
    side = "above" if lead.lower > target.null else "below"
    return f"The whole interval is {side} {null}, which shows an effect{where}."


def _without_interval(findings: Findings, target: Target, scale: Scale) -> str:
    if target.status == "no_majority":
        return "There is no majority such as the study assumed, and so no interval."
    count = target.counts.contributing if target.counts else 0
    if count == 0:
        return f"No site contributed to it. {names.words(findings).shortfall}".strip()
    if own := names.words(findings).shortfall:
        return f"Too few sites contributed for an interval. {own}"
    if count >= 3:
        return f"Too few sites contributed for an interval. {_why_too_few(findings)}"
    text = f"Only {plural(count, 'site')} contributed, and a robust interval takes three."
    if pool := target.pool:
        whose = "that site's own estimate" if count == 1 else "their pool"
        bounds = f"{'simultaneous ' if findings.simultaneous else ''}{level(findings.alpha)} interval"
        value = scale.suiting(pool).number(pool.estimate)
        text += f" Not robust: {whose} is {value} ({bounds} {scale.span(pool)})."
    return text


def _why_too_few(findings: Findings) -> str:
    if findings.majority.patients is None:
        return "The missing sites could be the whole majority."
    return "The missing sites could hold the whole majority, unless `majority.sizes` shows them to be small."


def basis(findings: Findings, target: Target) -> str:
    """Which interval leads, and why."""
    lead = target.headline
    if lead is None:
        return ""
    if lead.basis == "guaranteed":
        return "The majority stands clear, so this is the guaranteed interval, for the effect that it shares."
    whose = "the median site"
    if lead.contributors_only or (target.middle and target.middle.contributors_only):
        whose = "the median of the contributing sites alone"
    middle = f"the middle interval, which is for {whose} and assumes no agreement"
    if lead.basis == "both":
        return (
            f"The majority is in doubt: {_doubt(lead)}. So this spans the guaranteed interval and {middle}."
        )
    if target.status == "no_majority":
        return f"There is no majority such as the study assumed, so this is {middle}."
    return f"{_why_too_few(findings)} So this is {middle}."


def _doubt(lead: Headline) -> str:
    p = lead.agreement_p
    if p is None:
        return "the sites near it do not agree closely enough"
    if p < _CLEAR_DISAGREEMENT:
        return f"the sites near it disagree ({p_is(p)})"
    return f"so few sites must agree more closely than these do ({p_is(p)})"


def majority(target: Target) -> str:
    """The basis in a word or two, for tables. Empty where the result has no headline to explain."""
    if target.headline is None:
        return ""
    if target.headline.basis == "middle":
        return "none" if target.status == "no_majority" else "missing"
    return "clear" if target.headline.basis == "guaranteed" else "in doubt"


def figures(findings: Findings, target: Target) -> str:
    """The headline's numbers, or why there are none."""
    if lead := headline(target):
        return Scale.of(findings, target).estimate(lead.estimate, lead)
    return "no majority" if target.status == "no_majority" else "too few sites"


def other_targets(findings: Findings) -> str:
    targets = list(findings.targets)
    if len(targets) < 2:
        return ""

    def which(chosen: list[Target]) -> str:
        return f"all {len(chosen)} targets" if chosen == targets else names.briefly(findings, chosen, 4)

    sentences = []
    bounded = [target for target in targets if headline(target)]
    clear = [target for target in bounded if shows_an_effect(findings, target)]
    if bounded and has_scale(findings):
        among = plural(len(bounded), "target") + ("" if bounded == targets else " with an interval")
        verdict = f"{len(clear) or 'none'} {'show' if len(clear) > 1 else 'shows'} an effect"
        listed = f": {names.briefly(findings, clear)}" if clear else ""
        sentences.append(f"Of {among}, {verdict}{listed}.")
    groups = {
        "Majority in doubt": [t for t in targets if majority(t) == "in doubt"],
        "No majority, so the interval is for the median site": [t for t in targets if majority(t) == "none"],
        "Too many sites missing, so the interval is for the median site": [
            t for t in targets if majority(t) == "missing"
        ],
        "No majority, and no interval": [t for t in targets if t.status == "no_majority" and not t.headline],
        "Too few sites for an interval": [
            t for t in targets if t.status == "too_few_sites" and not t.headline
        ],
    }
    sentences += [f"{what}: {which(chosen)}." for what, chosen in groups.items() if chosen]
    if clear and not findings.simultaneous:
        sentences.append("Each interval holds on its own, with no allowance for the number of targets.")
    return " ".join(sentences)
