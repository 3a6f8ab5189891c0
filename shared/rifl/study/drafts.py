"""From a draft study to the study that asks whether it is feasible."""

from typing import Any

from rifl import limits
from rifl.study.analysis import Analysis
from rifl.study.parts import Part
from rifl.study.study import Study


def feasibility_of(draft: Study, deadline: str | None = None) -> Study:
    """One analysis for each of the draft's, unless an earlier one asks the same."""
    analyses: list[dict[str, Any]] = []
    for analysis in (one for one in draft.analyses if one.subgroup is None):
        asked = _asking_about(analysis)
        if not any(earlier == asked | {"name": earlier["name"]} for earlier in analyses):
            analyses.append(asked)
    # A patient who lacks one of these is still complete for the models, so they are asked about apart.
    modelled = {
        covariate.column
        for analysis in draft.analyses
        for covariate in (*analysis.model.covariates, *analysis.model.propensity_model.covariates)
    }
    groups = [
        column
        for one in draft.analyses
        for column in (one.arm, one.subgroup and one.subgroup.by, *one.model.variables.values())
        if column
    ]
    if others := {by.column: _stated(by) for by in groups if by.column not in modelled}:
        include = [*map(_stated, draft.include)]
        model = {"covariates": [*others.values()]}
        analyses.append(
            {"name": "Other columns", "analysis": "feasibility", "model": model, "include": include}
        )
    fields = {
        "name": f"Feasibility: {draft.name}"[: limits.NAME_LENGTH],
        "deadline": deadline or draft.deadline,
        "quorum": 1,
        "analyses": analyses,
    }
    kept = draft.model_dump(
        include={"ethics", "description", "dataset", "sites", "seed"}, exclude_defaults=True
    )
    return Study.parse(kept | fields, "The draft")


def _asking_about(analysis: Analysis) -> dict[str, Any]:
    main = [term.name for term in analysis.model.terms if len(term.factors) == 1]
    weighted = (term for target in analysis.estimands for term in analysis.weights_of(target))
    options: dict[str, Any] = {"kind": "feasibility", "forecast": analysis.kind == "regression"}
    if analysis.options.TAKES_TARGETS:
        options["exposure"] = next((term for term in weighted if term in main), None)
    return {
        "name": analysis.name,
        "analysis": options,
        "model": _stated(analysis.model),
        "include": [*map(_stated, analysis.include)],
        "alpha": analysis.alpha,
    }


def _stated(part: Part) -> dict[str, Any]:
    return part.model_dump(mode="json", exclude_defaults=True)
