"""Formats can grow, because defaults are left out of what is signed. So no default may ever change."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rifl.errors import InputError
from rifl.results.findings import SiteCopy
from rifl.study.study import Study
from rifl.wire import keys
from rifl.wire.messages import Bundle, Plan, PlanHeader, Receipt, Task
from rifl.wire.outbound import Answer, Note
from tests.harness import MODEL, study

FROZEN = Path(__file__).with_name("defaults.json")
BUNDLES = Path(__file__).parents[1] / "stored/0.1.0/bundles"


def defaults(*documents):
    found, pending, seen = {}, list(documents), set()
    while pending:
        kind = pending.pop()
        pending += get_args(kind)
        if isinstance(kind, type) and issubclass(kind, BaseModel) and kind not in seen:
            seen.add(kind)
            for name, field in kind.model_fields.items():
                pending.append(field.annotation)
                if not field.is_required() and name != "format":
                    found[f"{kind.__name__}.{field.alias or name}"] = to_jsonable_python(field.default)
    return dict(sorted(found.items()))


def test_the_defaults_are_frozen():
    """Add a new field to defaults.json. If it changes what a site does, make it a feature too."""
    assert defaults(Plan, Task, Answer, Note, Receipt, SiteCopy) == json.loads(FROZEN.read_text())


def plan_of(study):
    return Plan(id="0" * 16, name=study.name, study=study, roster={}, seed=1, created_at=datetime.now(UTC))


def test_a_plan_holds_only_what_the_study_states():
    stated = study(alpha=0.05, analysis={"kind": "highdim"}, resamples=500)
    written = json.loads(plan_of(stated).to_bytes())["study"]
    covariates = [{"column": "drug", "levels": ["no", "yes"]}, {"column": "age"}]
    assert written == {
        "name": stated.name,
        "analysis": {"kind": "highdim"},
        "model": MODEL | {"covariates": covariates},
        "resamples": 500,
    }


def test_the_header_of_a_plan_from_a_later_release_can_be_read():
    fields = json.loads(plan_of(study()).to_bytes()) | {"format": 7, "study": "unrecognisable", "novelty": 1}
    envelope = keys.seal(Plan.payload_type(7), json.dumps(fields).encode(), keys.Key())
    assert PlanHeader.of(envelope).id == "0" * 16
    with pytest.raises(InputError, match="upgrade this installation"):
        envelope.unverified(Plan)


@pytest.mark.parametrize("name", ["regression", "highdim", "tate", "maximin"])
def test_a_study_as_the_first_release_wrote_it_is_valid_and_keeps_its_meaning(name):
    plan = Bundle.parse((BUNDLES / f"{name}.json").read_bytes(), name).plan
    written = json.loads(plan.payload)["study"]
    assert Study.parse(written, "Its study.json") == plan.unverified(Plan).study
    assert plan.unverified(Plan).study.analyses[0].agree_on == written["agree_on"] == "model"
