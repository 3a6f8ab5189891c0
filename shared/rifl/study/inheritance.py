"""An analysis takes whatever it does not restate: from the study, or from the analysis that it is `like`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue

from rifl.models.families import FAMILIES
from rifl.study.model import Model
from rifl.study.parts import Part


def _as_fields(given: Any) -> Any:
    return given.model_dump(mode="json") if isinstance(given, Model) else given


ModelChanges = Annotated[
    dict[str, JsonValue],
    BeforeValidator(_as_fields),
    Field(description="Any fields of a model. `false` or null removes an inherited one."),
]


def amended(inherited: Model, changes: Mapping[str, Any]) -> Model:
    """Fields that could not suit the new family or covariates are not inherited."""
    kept = inherited.parts
    old, new = (FAMILIES.get(str(fields.get("family"))) for fields in (kept, {**kept, **changes}))
    if old and new and old is not new:
        unsuited = ["offset", "variance", *(["strata", "ties"] if old.outcome != new.outcome else [])]
        kept = {name: value for name, value in kept.items() if name not in unsuited}
        if old.outcome != new.outcome and not _is_whole(changes.get("outcome")):
            raise ValueError(f"give `model.outcome`: the inherited one does not suit a {new.title}")
    if "covariates" in changes and kept.get("interactions"):
        labels = {c.label for c in validated({"covariates": changes["covariates"]}).covariates}
        kept["interactions"] = [pair for pair in kept["interactions"] if labels.issuperset(pair)]
    outcome = changes.get("outcome")
    if isinstance(outcome, dict) and not _is_whole(outcome) and inherited.family:
        changes = {**changes, "outcome": _overlaid(inherited.outcome.model_dump(), outcome)}
    return validated(_overlaid(kept, changes))


class _Holder(Part):
    """So that an error's path starts at `model`."""

    model: Model


def validated(fields: dict[str, Any]) -> Model:
    return _Holder.model_validate({"model": fields}).model


def _is_whole(outcome: Any) -> bool:
    return isinstance(outcome, dict) and ("column" in outcome or "any_of" in outcome)


def _overlaid(fields: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**fields, **changes}
    return {name: value for name, value in merged.items() if value is not None and value is not False}
