"""Choosing the assumption beforehand."""

import json

import pytest

from rifl.errors import InputError
from rifl.study.study import Study
from rifl.study.template import TEMPLATE
from tests.harness import command


def test_sizes_may_be_typed_or_come_from_a_table(tmp_path):
    (table := tmp_path / "counts.csv").write_text("site,n\nA,2000\nB,900\nC,400\nD,80\nE,60\n")
    typed = json.loads(command("rifl", "plan", "2000,900,400,80,60", "--event-rate", 0.2, "--json").stdout)
    assert typed == json.loads(command("rifl", "plan", table, "--event-rate", 0.2, "--json").stdout)
    length = {rung["name"]: rung["length"] for rung in typed["rungs"]}
    assert length["all_agree"] < length["most_patients"] < length["most_sites"]
    assert "as in 1200, 900, 80" in command("rifl", "plan", "1,200", "900", "80", ok=False).stderr


def test_the_template_cannot_be_sent_until_a_majority_is_chosen(hospitals):
    hospitals.add(), hospitals.add(), hospitals.add()
    with pytest.raises(InputError, match="rifl plan"):
        hospitals.client.create_study(Study.from_text(TEMPLATE))
    decided = Study.from_text(TEMPLATE.replace("undecided = true", "patients = 0.5"))
    hospitals.client.cancel(hospitals.client.create_study(decided).id)
