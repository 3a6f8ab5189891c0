"""Who took part, who did not and why, and what to beware of in their answers."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rifl.disclosure.noise import COUNT_SD
from rifl.disclosure.refusals import REASONS, Omission, Refusal
from rifl.report.wording import balance, names
from rifl.results.findings import Findings
from rifl.results.sites import SiteReport
from rifl.results.targets import Target
from rifl.text import listing, plural

if TYPE_CHECKING:
    from rifl.wire.api import StudyStatus

_FAILED_FIT = "its fit failed, as its standard error shows"


def nobody(findings: Findings) -> str:
    """That no site contributed, and why; empty if one did."""
    if any(site.status == "ok" and site.role == "source" for site in findings.sites):
        return ""
    if not findings.only_site:
        return _nobody(site.reason for site in findings.sites if site.status != "ok")
    if findings.analysis in ("description", "risk") and not findings.targets:
        result = findings.analyses[0]
        if getattr(result, "curves", None) or getattr(result, "description", None):
            return ""
        if findings.own_site:
            return "This site declined, and its copy holds nothing of the other sites."
        return "Too few sites contributed for their total to be shown to readers."
    if any(target.counts is None or target.counts.contributing for target in findings.targets):
        return ""
    return "No site contributed, so there is no result."


def nobody_in(status: "StudyStatus") -> str:
    """The same, from a study's progress."""
    if status.state != "published" or any("answered" in s.rounds and not s.reason for s in status.sites):
        return ""
    return _nobody(site.reason for site in status.sites)


def _nobody(reasons: Iterable[Refusal | None]) -> str:
    return f"No site contributed, so there is no result: {tally(reasons)}."


def tally(reasons: Iterable[Refusal | None]) -> str:
    """Of sites that gave nothing. One with no reason was silent."""
    counts = Counter(f"declined ({REASONS[reason]})" if reason else "did not answer" for reason in reasons)
    return listing([f"{count:,} {why}" for why, count in counts.most_common()], len(counts))


def counted(findings: Findings, target: Target) -> str:
    counts = target.counts
    if counts is None or counts.contributing == counts.roster:
        return ""
    text = f"Of {plural(counts.roster, 'site')}, {counts.contributing} contributed to this target."
    if counts.ineligible:
        text += f" The count leaves out {counts.ineligible} whose size or case mix did not suit."
    if counts.missing:
        text += f" {plural(counts.missing, 'eligible site')} gave no estimate."
        if counts.assumed and target.interval:
            text += (
                f" Any such site may agree, so the guaranteed interval relies on only {counts.required} of "
                "the rest."
            )
    return text


def why_absent(findings: Findings, site: SiteReport) -> str:
    if findings.run is None and findings.analysis == "summaries" and site.reason in (None, "separation"):
        return f"Missing: {_FAILED_FIT if site.reason else 'it has no estimate'}"
    return f"Declined: {REASONS[site.reason]}" if site.reason else "Absent: no answer before the round closed"


def why_withheld(findings: Findings, reason: Omission) -> str:
    return _FAILED_FIT if findings.analysis == "summaries" else REASONS[reason]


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
            names.title(findings, target, contrast=False)
            for target in findings.targets
            if target.interval and not target.exact
        ],
    }
    stated = [sentence.format(listing(found, 4)) for sentence, found in flagged.items() if found]
    return [*stated, *balance.cautions(findings)]


def protection(findings: Findings) -> str:
    """Which sites added noise to their answers."""
    used = [site for one in findings.analyses for site in one.sites if site.status == "ok"]
    if not (findings.run and used):
        return ""
    exact = list(dict.fromkeys(site.name for site in used if not site.protected))
    who = "This site" if findings.only_site else "Every contributing site"
    if not any(site.protected for site in used):
        return f"{who} gave exact numbers, without the noise that protects patients."
    if exact and not findings.only_site:
        who += f" but {listing(exact)}"
    return (
        f"{who} protected its patients by adding noise, which the intervals allow for. "
        f"A protected count is approximate, with a standard deviation of about {COUNT_SD:g} patients."
    )
