"""The effects of a study's analyses, side by side; and their splines' curves."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from rifl.report import tables
from rifl.report.exhibits import Exhibit
from rifl.report.figures import spline
from rifl.report.figures.effects import Line, effects
from rifl.report.scale import NOTHING, Scale, count
from rifl.report.sheets import in_sheets
from rifl.report.tables import Extra, Table
from rifl.report.wording import finding, names
from rifl.results.findings import Findings
from rifl.results.targets import Target
from rifl.text import level

_MOST_EACH = 6  # targets of one analysis; its own section has the rest
_NOTE = "Pooled takes all sites as one, and is not robust."


def main_targets(findings: Findings) -> list[Target]:
    """The arm's come first. The points of a curve have their own figure."""
    points = {name for one in names.splines(findings) for name in one.points}
    others = (target for target in findings.targets if target.name not in points)
    of_arm = {target.name for target in arm_targets(findings)}
    return sorted(others, key=lambda target: target.name not in of_arm)[: max(_MOST_EACH, len(of_arm))]


def arm_targets(findings: Findings) -> list[Target]:
    arm = findings.planned.arm if findings.planned else None
    return [target for target in findings.targets if arm and target.name in arm.term_names]


def row(findings: Findings, target: Target, extra: Extra | None = None) -> dict[str, str]:
    scale, pooled = Scale.of(findings, target), target.comparator("fixed") or target.pool
    majority = finding.majority(target)
    gave = {site.name for site in target.sites if site.status == "contributed"}
    patients = sum(site.n or 0 for site in findings.sites if site.name in gave and not findings.only_site)
    return tables.extras(findings, target, extra) | {
        f"Estimate ({level(findings.alpha)})": finding.figures(findings, target),
        "Majority": NOTHING if majority in ("", "clear") else majority,
        "Pooled": scale.estimate(pooled.estimate, pooled) if pooled else NOTHING,
        "Sites": count(target.counts.contributing if target.counts else None),
        "Patients": count(patients or None),
    }


def table(title: str, each: Sequence[Findings], extra: Extra | None) -> Exhibit:
    pairs = [(one, target) for one in each for target in main_targets(one)]
    effects = [names.subject(*pair) for pair in pairs]
    compared = {names.compared(*pair) for pair in pairs}
    if len(compared) == 1:  # it is then said once
        title = f"{title}: {(shared := compared.pop())}"
        effects = [names.capital(effect.removeprefix(f"{shared}: ")) for effect in effects]
    rows = [
        {"Analysis": _name(one), "Effect": effect, **row(one, target, extra)}
        for (one, target), effect in zip(pairs, effects, strict=True)
    ]
    found = Table.of(rows, words=["Effect"])
    return Exhibit(title, found, _NOTE if "Pooled" in found.headers else "")


def forests(each: Sequence[Findings]) -> Iterator[Exhibit]:
    """One for each measure that several analyses share. Differences share one only in the same outcome."""
    groups: dict[str, list[Line]] = defaultdict(list)
    for one in each:
        targets = [target for target in main_targets(one) if target.kind != "squared_norm"]
        for target in targets:
            scale = Scale.of(one, target)
            name = one.name if len(targets) == 1 else f"{one.name}: {names.title(one, target)}"
            line = Line(name, one, target, leads=one.analyses[0].role == "primary")
            groups[scale.measure if scale.is_ratio else names.quantity(one, target)].append(line)
    for measure, lines in groups.items():
        if len({line.findings.name for line in lines if line.findings}) > 1:
            title = f"{names.capital(measure)}, by analysis"
            yield in_sheets(title, partial(effects, title, "Analysis", lines), len(lines))


def curves(findings: Findings, *, named: bool) -> Iterator[Exhibit]:
    naming = names.naming(findings)
    for one in names.splines(findings) if naming else ():
        assert naming
        if targets := spline.points(findings, one):
            what = names.quantity(findings, next(iter(targets.values())))
            title = f"{names.capital(what)} by {naming.covariate(one)}, against {one.origin:.15g}"
            title += f" ({findings.name})" if named else ""
            together = "hold together" if findings.simultaneous else "each hold on their own"
            note = (
                f"The points' {level(findings.alpha)} intervals {together}; straight lines join them. A site "
                "contributes to the points that its own patients inform."
            )
            yield Exhibit(title, spline.curve(findings, one), note)
            rows = [{naming.measurement(one): f"{x:.15g}", **row(findings, t)} for x, t in targets.items()]
            yield Exhibit(title, Table.of(rows))


def _name(findings: Findings) -> str:
    return f"{findings.name} ({role})" if (role := names.role(findings)) else findings.name
