"""The sites' evidence behind one analysis: who agrees, who differs, and who took part."""

from collections.abc import Iterator

from rifl.report import descriptions, patients, reading, risks, tables
from rifl.report.exhibits import Block, Exhibit, Prose, Section
from rifl.report.figures import forest, ladder, scores, sensitivity, shares, votes
from rifl.report.scale import p_is
from rifl.report.sheets import in_sheets
from rifl.report.tables import Extra
from rifl.report.wording import attendance, differences, finding, names
from rifl.results.findings import Findings
from rifl.results.targets import Target

_MOST_DETAILED = 24
_MOST_SCORED = 40  # sites, the lowest first; the rest would be sheets of one colour
_FOREST_ROWS = 1000  # over all targets, which keeps a large consortium's report small


def opening(findings: Findings) -> list[Block]:
    pooled = descriptions.sentence(findings) or risks.opening(findings)
    if findings.targets or not pooled:
        first, *rest = finding.opening(findings)
        sentences = [first, pooled, *rest, differences.who_stands_apart(findings)]
        found = bool(findings.targets and reading.headline(findings.targets[0]))
    else:
        sentences, found = [pooled], True
    cautions = Prose(attendance.cautions(findings), "caution")
    return [Prose(sentences, "finding" if found else "no finding"), cautions]


def all_targets(findings: Findings, extra: Extra | None) -> Iterator[Block]:
    results = tables.targets(findings, extra)
    yield Exhibit("Targets", results)
    if results and len(findings.targets) > 1 and any(map(reading.headline, findings.targets)):
        draw, rows = lambda rows: forest.targets(findings, rows), len(findings.targets)
        yield in_sheets("Every target", draw, rows, _no_effect(findings))
    yield Exhibit("Estimates that are not robust", tables.few_sites(findings))
    yield Exhibit("Where the assumption fails", tables.failures(findings))


def site_shares(findings: Findings) -> Iterator[Block]:
    words = names.words(findings)
    if shown := words.shares:
        draw, rows = lambda rows: shares.shares(findings, rows), len(shares.measured(findings))
        yield in_sheets(shown.heading, draw, rows, shown.caption)
        yield Exhibit(f"{shown.heading}, by site", tables.diagnostics(findings) if shown.tabulated else None)
    yield Prose([words.remark(findings.analyses[0])])


def site_forest(findings: Findings, target: Target) -> Exhibit:
    note = (
        "Each site's own estimate and interval; a larger dot carries more weight, and an arrow marks an "
        f"interval that runs off the axis. {_no_effect(findings)}"
    )
    draw, rows = lambda rows: forest.forest(findings, target, rows), len(reading.estimated(target))
    return in_sheets(f"{names.subject(findings, target)}, by site", draw, rows, note.strip())


def evidence(findings: Findings, among: int, *, has_forest: bool) -> Iterator[Block]:
    """So many analyses share the room for figures. `has_forest`: the first target's is shown elsewhere."""
    if described := descriptions.Described.of(findings):
        yield from (descriptions.flow_table(described), descriptions.by_site(findings))
    sites = max((len(reading.estimated(target)) for target in findings.targets), default=0)
    room = max(min(_MOST_DETAILED, _FOREST_ROWS // (sites or 1)) // among, 1)
    detailed = () if attendance.nobody(findings) else findings.targets[:room]
    blocks: list[Block] = [
        _target(findings, target, first=at == 0, has_forest=has_forest and at == 0)
        for at, target in enumerate(detailed)
    ]
    if 0 < len(detailed) < len(findings.targets):
        rest = (
            f"Figures are shown for the first {len(detailed)} of {len(findings.targets)} targets. In Python, "
            "plot_forest(name) draws any other."
        )
        blocks.append(Prose([rest], "note"))
    yield Section("Each target" if len(findings.targets) > 1 else "The sites' evidence", blocks)
    yield _who_differs(findings)
    yield who_took_part(findings)


def who_took_part(findings: Findings) -> Section:
    absences = Exhibit("Sites that gave nothing", tables.absences(findings))
    totals = ", ".join(f"{total} {step}" for step, total in patients.flow(findings).items())
    return Section(
        "Who took part",
        [
            absences or Prose([] if findings.only_site else ["No site declined or was absent."]),
            Exhibit("Withheld terms", tables.withheld(findings)),
            Exhibit("Contributing sites", tables.sites(findings), totals and f"In all: {totals}."),
            Prose([attendance.protection(findings)], "note"),
        ],
    )


def _target(findings: Findings, target: Target, *, first: bool, has_forest: bool) -> Section:
    graph = ""
    if target.pairs and len(target.pairs.sites) > votes.MOST_IN_GRAPH:
        graph = f" The graph is drawn for up to {votes.MOST_IN_GRAPH} sites."
    blocks: list[Block] = [
        Prose([] if first else finding.about(findings, target)),
        Prose([differences.about_groups(findings, target)] if target.groups else []),
        Exhibit("Groups of sites", tables.groups(findings, target)),
        Exhibit(
            "The interval under each assumption",
            ladder.ladder(findings, target),
            f"From the weakest to the strongest. It is not a menu. {_no_effect(findings)}".strip(),
        ),
        Exhibit("Assumptions", tables.ladder(findings, target)),
        *([] if has_forest else [site_forest(findings, target)]),
        Exhibit("The sites' estimates", tables.estimates(findings, target)),
        Exhibit(
            "Sensitivity",
            sensitivity.sensitivity(findings, target),
            "The guaranteed interval had the study allowed each number of sites to differ. An assumption "
            "picked after seeing this curve loses the guarantee.",
        ),
        Exhibit(
            "Which sites agree",
            votes.votes(findings, target) if _votes_tell(target) else None,
            f"Sites are numbered in the order of the forest plot.{graph}",
        ),
        Prose([differences.about_votes(target)], "note"),
        Exhibit("Other methods", tables.comparators(findings, target), _about_comparators(target)),
    ]
    return Section(
        names.title(findings, target),
        blocks,
        "open" if first else "closed",
        finding.figures(findings, target),
    )


def _who_differs(findings: Findings) -> Section:
    drawing, departures = scores.scores(findings, slice(_MOST_SCORED)), tables.departures(findings)
    which = (
        f", for the first {scores.MOST_TARGETS} targets"
        if len(findings.targets) > scores.MOST_TARGETS
        else ""
    )
    note = (
        "The share of resampled majorities that include the site. Near 1, a site is typical of the "
        "consortium; near 0, it is not. A score says nothing about quality of care."
    )
    if len(findings.sites) > _MOST_SCORED:
        note += f" At most {_MOST_SCORED} sites are shown, those with the lowest scores."
    blocks: list[Block] = [
        Exhibit("Sites that differ", departures) or Prose([differences.who_stands_apart(findings)]),
        Exhibit(f"Generalizability scores{which}", drawing, note),
    ]
    heading = "This site's standing" if findings.own_site else "Who differs, and in what"
    return Section(heading, blocks if drawing or departures else [])


def _about_comparators(target: Target) -> str:
    note = "For comparison only: none of these methods guarantees to cover the majority's effect."
    if spread := target.heterogeneity:
        note += (
            f" Heterogeneity: I² {spread.i2:.0%}, Cochran's Q {spread.q:.1f} on {spread.df} degrees of "
            f"freedom, {p_is(spread.p)}."
        )
    return note


def _no_effect(findings: Findings) -> str:
    return "The dashed line is no effect." if reading.has_scale(findings) else ""


def _votes_tell(target: Target) -> bool:
    """A matrix says nothing if it is all one colour, or too large to name its sites."""
    pairs = target.pairs
    return pairs is not None and len(pairs.clique) < len(pairs.sites) <= votes.MOST_NAMED
