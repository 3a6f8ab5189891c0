"""Each subgroup's effect and its test of interaction: one forest plot and one table for each target."""

from collections.abc import Iterator
from functools import partial

from rifl.report import effects
from rifl.report.exhibits import Block, Exhibit, Prose
from rifl.report.figures.effects import Line
from rifl.report.figures.effects import effects as forest
from rifl.report.reading import shows_an_effect
from rifl.report.scale import NOTHING, p_is, p_value
from rifl.report.sheets import in_sheets
from rifl.report.tables import Table
from rifl.report.wording import finding, names
from rifl.results.analyses import Interaction
from rifl.results.findings import Findings
from rifl.results.targets import Target
from rifl.study.covariates.covariate import Grouping
from rifl.study.targets import name_of
from rifl.text import listing

_MOST_TARGETS = 24
_NOTE = "The test of interaction compares levels within sites. It pools all sites, and so is not robust."


def divisions(findings: Findings) -> dict[str, Grouping]:
    """The variables by which one analysis is divided."""
    planned = findings.run.study.analyses if findings.run else ()
    own = (a.subgroup.by for a in planned if a.subgroup and a.subgroup.of == findings.analyses[0].name)
    return {by.label: by for by in own}


def blocks(study: Findings, whole: Findings) -> Iterator[Block]:
    levels = {one.name: one for one in study.each() if one.analyses[0].subgroup_of == whole.analyses[0].name}
    tested = {test.target for one in whole.analyses[0].subgroups for test in one.interactions}
    for target in (
        [target for target in whole.targets if target.name in tested][:_MOST_TARGETS] if levels else ()
    ):
        yield from _of_target(whole, target, levels)


def _of_target(whole: Findings, target: Target, levels: dict[str, Findings]) -> Iterator[Block]:
    naming, groupings = names.naming(whole), divisions(whole)
    assert naming
    lines = [Line("All patients", whole, target, leads=True)]
    rows = [{"Subgroup": "All patients", **effects.row(whole, target)}]
    if _depends_on_another(whole, target):
        lines, rows = [], []
    tests: dict[str, Interaction] = {}
    for subgroups in whole.analyses[0].subgroups:
        test = next((one for one in subgroups.interactions if one.target == target.name), None)
        if test is None:
            continue
        by = groupings[subgroups.name]
        tests[name := naming.covariate(by)] = test
        lines.append(Line(name, remark="no test" if test.p is None else f"interaction {p_is(test.p)}"))
        for contrast, (category, analysis) in zip(
            [None, *test.contrasts], subgroups.levels.items(), strict=True
        ):
            one, level = levels[analysis], naming.level(by, category)
            own = next(found for found in one.targets if found.name == target.name)
            lines.append(Line(level, one, own))
            rows.append(
                {"Subgroup": f"{name}: {level}", **effects.row(one, own)}
                | {"Against the first level": _contrast(whole, target, contrast) if contrast else NOTHING}
                | {"Interaction p": NOTHING if contrast else p_value(test.p)}
            )
    if not tests:
        return
    title = f"{names.subject(whole, target)}, by subgroup"
    yield Prose([_verdict(whole, target, tests)])
    yield in_sheets(title, partial(forest, title, "Subgroup", lines), len(lines), _NOTE)
    compared = "ratio of" if whole.measure.endswith("ratio") else "difference between"
    note = f"Against the first level is the {compared} the two effects, with a robust interval. {_NOTE}"
    yield Exhibit(title, Table.of(rows), note)


def _depends_on_another(whole: Findings, target: Target) -> bool:
    """Beside an interaction, a term's effect is that at its partner's reference, and not that of all."""
    planned = whole.planned
    assert planned
    own = next((planned.weights_of(t) for t in planned.estimands if name_of(t) == target.name), {})
    crossed = {label for pair in planned.model.interactions for label in pair}
    return any(term.name in own and not crossed.isdisjoint(term.labels) for term in planned.model.terms)


def _contrast(whole: Findings, target: Target, contrast: Target) -> str:
    """On the scale of the target that it compares."""
    return finding.figures(whole, contrast.model_copy(update={"name": target.name}))


def _verdict(whole: Findings, target: Target, tests: dict[str, Interaction]) -> str:
    subject = f"{whole.name}, {names.title(whole, target, contrast=False)}:"
    judged = [name for name, test in tests.items() if any(c.headline for c in test.contrasts)]
    differ = [name for name in judged if any(shows_an_effect(whole, c) for c in tests[name].contrasts)]
    sentences = []
    if differ:
        sentences.append(f"the robust intervals show that the effect differs by {listing(differ, 20)}.")
        if len(tests) > 1:
            sentences.append("There is no allowance for the number of subgroups.")
    elif judged:
        sentences.append(f"the robust intervals show no difference in effect by {listing(judged, 20)}.")
    if unjudged := [name for name in tests if name not in judged]:
        sentence = f"too few sites gave two levels of {listing(unjudged, 20)} for a robust comparison."
        sentences.append(names.capital(sentence) if sentences else sentence)
    return " ".join([subject, *sentences])
