"""Standing explanations. A result gives each once, and only if it has need of it."""

from collections.abc import Callable

from rifl.report.reading import has_scale
from rifl.report.wording import assumptions, finding, names
from rifl.results.findings import Findings
from rifl.results.targets import Target

_EXPLANATIONS: dict[str, Callable[[Findings, Target], object]] = {
    "Scale: these numbers could be ratios, their logs or differences. State which with `--scale`, or "
    "`scale=` in Python, to learn whether they show an effect.": lambda findings, _: not has_scale(findings),
    "Guaranteed interval: it allows for every majority that the data cannot rule out, so if the assumption "
    "holds it keeps its coverage, whatever the other sites report.": lambda findings, target: (
        target.interval and names.words(findings).interval == "guaranteed"
    ),
    "Majority in doubt: the sites may differ by degrees, and the guaranteed interval alone may then be too "
    "short. The interval to quote also spans the middle interval, for the median site.": lambda _, target: (
        finding.majority(target) == "in doubt"
    ),
    "No majority: every set of sites that would meet the study's assumption fails a test of agreement. It "
    "does not mean no effect.": lambda _, target: target.status == "no_majority",
    'If only adjusters differ, set agree_on = "target", or list the terms that must agree, and report that '
    "as a re-analysis.": lambda _, target: (
        target.status == "no_majority" and target.screened_on and target.contradicted != "target"
    ),
    'If sites truly differ, analysis = "maximin" fits a linear model that does well in every mixture of '
    "them.": lambda findings, target: (
        findings.run and target.status == "no_majority" and target.contradicted != "other_terms"
    ),
    "Majority missing: the sites that gave no estimate could be all of it, so the interval is the middle "
    "one, for the median site.": lambda _, target: finding.majority(target) == "missing",
    "Assumptions: the list is not a menu. Quote the finding; an assumption picked after seeing its interval "
    "loses the guarantee. Random effects (Hartung-Knapp) take the sites' effects to be normal.": (
        lambda _, target: any(rung.interval for rung in target.ladder)
    ),
    "Tipping: how many sites (or what share of patients) may differ with the guaranteed interval still "
    "showing an effect.": assumptions.tipping,
    "Resampled: the interval of Guo, Li, Han and Cai, as published. It visits only a sample of the possible "
    "majorities, so it can miss, and can exist where there is no majority. Do not quote it alone.": (
        lambda _, target: target.resampled
    ),
    "Pooled: all sites taken as one (fixed effect). It is not robust: one wrong site can move it.": (
        lambda _, target: target.comparators or target.pool
    ),
    "A squared norm is on the scale of the coefficients, and is not a ratio.": lambda findings, target: (
        findings.measure.endswith("ratio") and target.kind == "squared_norm"
    ),
}


def needed(study: Findings) -> list[str]:
    targets = [(findings, target) for findings in study.each() for target in findings.targets]
    return [text for text, applies in _EXPLANATIONS.items() if any(applies(*pair) for pair in targets)]
