"""Which assumption failed, and which sites differ on what."""

from typing import Literal

from rifl.report.scale import Scale
from rifl.report.wording import names
from rifl.results.findings import Findings
from rifl.results.targets import Target
from rifl.text import listing

Departure = Literal["fits no majority", "differs from the half that agree best", "may be chance"]


def what_fails(findings: Findings, target: Target) -> str:
    if target.status != "no_majority":
        return ""
    sentences = []
    if target.contradicted == "other_terms":
        alone = target.target_alone
        bounds = f" ({Scale.of(findings, target).span(alone)})" if alone else ""
        sentences.append(f"Enough sites may agree on this effect alone{bounds}; it is other terms that fail.")
    elif target.contradicted == "target":
        sentences.append("Agreement fails on this effect itself.")
    if target.terms_at_fault:
        sentences.append(f"Sites disagree on {names.terms(findings, target.terms_at_fault)}.")
    if target.curve:
        sentences.append(f"The data allow at most {target.curve[-1].agreeing} sites to agree.")
    return " ".join(sentences)


def departures(findings: Findings) -> dict[tuple[str, Departure], list[str]]:
    """By site and how sure it is: the terms on which the site differs, each given once, at its surest."""
    found: dict[Departure, dict[str, list[str]]] = {
        "fits no majority": {},
        "differs from the half that agree best": {},
        "may be chance": {},
    }
    for target in findings.targets:
        for site in target.sites:
            if target.interval and site.plausible is False:
                found["fits no majority"].setdefault(site.name, []).extend(site.departs_on)
            elif site.departs_on:
                how: Departure = (
                    "may be chance" if target.interval else "differs from the half that agree best"
                )
                found[how].setdefault(site.name, []).extend(site.departs_on)
    rows: dict[tuple[str, Departure], list[str]] = {}
    said: set[tuple[str, str]] = set()
    for how, by_site in found.items():
        for name, terms in by_site.items():
            fresh = [term for term in dict.fromkeys(terms) if (name, term) not in said]
            said.update((name, term) for term in fresh)
            if fresh or how == "fits no majority":
                rows[name, how] = fresh
    return rows


def who_stands_apart(findings: Findings) -> str:
    """Only a target that has a majority has one to stand apart from."""
    judged = [t for t in findings.targets if t.interval and any(s.plausible is not None for s in t.sites)]
    if not judged:
        return ""
    if sites := list(dict.fromkeys(s.name for t in judged for s in t.sites if s.plausible is False)):
        verbs = "stands apart, and fits" if len(sites) == 1 else "stand apart, and fit"
        some = " for one or more targets" if len(findings.targets) > 1 else ""
        return f"{listing(sites)} {verbs} no majority of sites{some}."
    who = f"{findings.only_site} is not" if findings.only_site else "No site is"
    where = f" on {names.briefly(findings, judged, 4)}" if len(judged) < len(findings.targets) else ""
    return f"{who} shown to stand apart{where}."


def about_groups(findings: Findings, target: Target) -> str:
    name = names.title(findings, target)
    return f"Groups for {name}. They were chosen after the fact, so their intervals only describe."


def about_votes(target: Target) -> str:
    if target.pairs is None:
        return ""
    size = len(target.pairs.sites)
    if not (differing := sum(row.count("0") for row in target.pairs.votes) // 2):
        return "Votes: no test tells any two sites apart, so all vote for one another."
    return (
        f"Votes: two sites vote for each other unless a test tells them apart, as it does in {differing:,} "
        f"of the {size * (size - 1) // 2:,} pairs. The largest clique, in which all vote for one another, "
        f"has {len(target.pairs.clique)} of {size} sites."
    )
