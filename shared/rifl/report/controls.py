"""How the negative controls behaved: in the consortium, and at each site."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

from rifl.report import effects
from rifl.report.exhibits import Block, Exhibit, Prose
from rifl.report.figures.controls import departures
from rifl.report.reading import estimated, headline, own_interval, shows_an_effect
from rifl.report.scale import Scale
from rifl.report.sheets import in_sheets
from rifl.report.tables import Extra, Table
from rifl.report.wording import names
from rifl.results.findings import Findings
from rifl.results.targets import Target
from rifl.text import listing, plural

_LEVEL = 0.05
_MOST_COLUMNS = 3


class _Control(NamedTuple):
    name: str
    findings: Findings
    target: Target


def blocks(each: Sequence[Findings], extra: Extra | None) -> Iterator[Block]:
    controls = [control for one in each for control in _controls(one)]
    scores: dict[str, dict[str, float]] = defaultdict(dict)  # z, by site and control
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for name, one, target in controls:
        for site in estimated(target):
            assert site.estimate is not None and site.se
            scores[site.name][name] = (site.estimate - target.null) / site.se
            cells[site.name][name] = Scale.of(one, target).estimate(site.estimate, own_interval(one, site))
    if not controls:
        return
    tests = sum(map(len, scores.values()))
    usual, corrected = (NormalDist().inv_cdf(1 - _LEVEL / 2 / count) for count in (1, tests or 1))
    failing = {site: [name for name, z in own.items() if abs(z) > corrected] for site, own in scores.items()}
    outside = {site: sum(abs(z) > usual for z in own.values()) for site, own in scores.items()}
    flagged = [site for site, found in sorted(failing.items()) if found]
    yield Prose([f"{_overall(controls)} {_at_sites(sum(outside.values()), tests, flagged)}".strip()])
    yield effects.table("Negative controls", each, extra)
    by_site = {site: [*own.values()] for site, own in sorted(scores.items())}
    note = (
        "Each dot is one control's estimate over its standard error. With no bias, 95% fall in the band. "
        "Hollow dots are beyond chance, even allowing for their number."
    )
    draw = partial(departures, by_site, usual, corrected)
    yield in_sheets("Negative controls, by site", draw, len(by_site), note)
    rows = [
        {"Site": site}
        | (
            {f"Control: {name}": cell for name, cell in cells[site].items()}
            if len(controls) <= _MOST_COLUMNS
            else {}
        )
        | {
            "Outside the band": f"{outside[site]} of {len(own)}",
            "Mean z": f"{sum(own) / len(own):z.1f}",
            "Beyond chance": listing(failing[site]) or "none",
        }
        for site, own in by_site.items()
    ]
    yield Exhibit("Negative controls, by site", Table.of(rows, words=["Beyond chance"]))


def _controls(findings: Findings) -> list[_Control]:
    """Where every term is a target by default, only the arm's, or else the first, should have no effect."""
    chosen, every = findings.planned and findings.planned.targets, effects.main_targets(findings)
    targets = every if chosen else effects.arm_targets(findings) or every[:1]
    named = len(findings.targets) > 1
    return [
        _Control(findings.name + (f": {names.title(findings, t)}" if named else ""), findings, t)
        for t in targets
        if t.kind != "squared_norm"
    ]


def _overall(controls: Sequence[_Control]) -> str:
    judged = [control for control in controls if headline(control.target)]
    if not judged:
        return "No negative control has a robust interval."
    among = plural(len(judged), "negative control") + ("" if judged == controls else " with an interval")
    if shown := [name for name, one, target in judged if shows_an_effect(one, target)]:
        verb = "show" if shown[1:] else "shows"
        return f"Of {among}, {len(shown)} {verb} an effect, which points to bias: {listing(shown)}."
    return f"Of {among}, none shows an effect."


def _at_sites(outside: int, tests: int, flagged: Sequence[str]) -> str:
    if not tests:
        return ""
    by_chance = f"where chance gives {_LEVEL * tests:.1f}"
    counted = f"Of {plural(tests, 'estimate')} by single sites, {outside} had p < {_LEVEL}, {by_chance}."
    if flagged:
        return f"{counted} A control fails beyond chance at {listing(flagged)}."
    return f"{counted} None fails beyond chance."
