"""Each level of a subgroup is an analysis of its own patients."""

from collections.abc import Iterator, Sequence
from typing import Any

from rifl.study.analysis import Analysis, Subgroup
from rifl.study.covariates.covariate import Grouping
from rifl.study.parts import require_distinct
from rifl.study.targets import SquaredNorm


def levels_of(whole: Analysis, subgroups: Sequence[Grouping]) -> Iterator[Analysis]:
    if subgroups and (whole.kind in ("description", "feasibility") or len(whole.schedule) > 1):
        raise ValueError(f"remove `subgroups`: a {whole.kind} analysis has none; use `arm` or `include`")
    require_distinct((by.label for by in subgroups), "remove one from `subgroups`, or give it a `name`")
    for by in subgroups:
        fields = whole.parts | _within(whole, by) | {"role": None, "has_baseline": False}
        for level, category in enumerate(by.categories):
            subgroup = Subgroup.model_validate({"of": whole.name, "by": by, "level": level})
            name = f"{whole.name}: {by.label}={category}"
            yield Analysis.model_validate(fields | {"name": name, "subgroup": subgroup})


def _within(whole: Analysis, by: Grouping) -> dict[str, Any]:
    """What changes in a level: it cannot adjust for what is the same for all its patients."""
    model = whole.model
    if by.column in {use.column for use in model.outcome.uses} | {whole.arm and whole.arm.column}:
        raise ValueError(f"subgroups: {by.column!r} is the outcome or the arm; remove it")
    constant = {covariate.label for covariate in model.covariates if by.fixes(covariate)}
    covariates = tuple(covariate for covariate in model.covariates if covariate.label not in constant)
    interactions = tuple(pair for pair in model.interactions if constant.isdisjoint(pair))
    changes: dict[str, Any] = {
        "model": model.model_copy(update={"covariates": covariates, "interactions": interactions})
    }
    if not whole.options.TAKES_TARGETS:
        return changes
    targets = whole.targets or (whole.arm and whole.arm.term_names)
    if not targets or any(isinstance(target, SquaredNorm) for target in targets):
        raise ValueError("subgroups: name the effect to compare in `targets`, or give the study's `arm`")
    remaining = {*changes["model"].term_names}
    kept = tuple(t for t in targets if remaining >= whole.weights_of(t).keys() & {*model.term_names})
    if not kept:
        raise ValueError(f"subgroups: every target compares levels of {by.label!r}; remove it")
    if not isinstance(whole.agree_on, str):
        changes["agree_on"] = tuple(term for term in whole.agree_on if term in remaining) or "target"
    return changes | {"targets": kept}
