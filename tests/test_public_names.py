"""The names that the user docs show. Programs rely on them, so one may be added but none removed."""

import inspect
from operator import attrgetter

import pytest

import rifl

CLIENT = {
    "from_profile": ["path"],
    "close": [],
    "create_study": ["study", "key"],
    "studies": ["state"],
    "status": ["study_id"],
    "plan": ["study_id"],
    "extend": ["study_id", "deadline"],
    "close_round": ["study_id"],
    "cancel": ["study_id"],
    "retry": ["study_id", "label"],
    "resume": ["study_id"],
    "repeat": ["study_id", "sites", "key"],
    "compare": ["study_id"],
    "wait": ["study_id", "label", "timeout"],
    "result": ["study_id", "label"],
    "reanalyse": ["study_id", "label", "majority", "agree_on", "alpha", "simultaneous"],
    "bundle": ["study_id", "label"],
    "sites": [],
    "invite": ["site", "valid_for", "rekey"],
    "invitations": [],
    "withdraw_invitation": ["invitation_id"],
    "revoke_site": ["site"],
    "create_token": ["name", "role"],
    "tokens": [],
    "revoke_token": ["token_id"],
    "audit": ["after"],
}
RESULT = {
    "model_validate_json": [],
    "summary": [],
    "target": [],
    "records": [],
    "site_records": [],
    "to_csv": ["sites"],
    "to_html": [],
    "save_report": ["path"],
    "exhibits": [],
    "files": [],
    "file": ["name"],
    "plot_forest": ["target"],
    "plot_sensitivity": ["target"],
    "plot_votes": ["target"],
    "plot_targets": [],
    "plot_scores": [],
    "plot_sites": [],
    "predict": ["data"],
}
CALLABLES = {
    **{f"Client.{name}": parameters for name, parameters in CLIENT.items()},
    **{f"Result.{name}": parameters for name, parameters in RESULT.items()},
    "Study.from_file": ["path"],
    "combine": ["estimates", "covariances", "std_errors", "n", "targets", "seed"],
}


def test_the_package_exports_these_names_and_no_others():
    assert rifl.__all__ == ["Client", "InputError", "Result", "RiflError", "Study", "combine"]
    assert [getattr(rifl, name).__name__ for name in rifl.__all__] == rifl.__all__
    assert issubclass(rifl.InputError, rifl.RiflError)


def test_the_client_has_no_public_method_but_these():
    assert {name for name in vars(rifl.Client) if not name.startswith("_")} == set(CLIENT)


@pytest.mark.parametrize("name", CALLABLES)
def test_a_documented_call_keeps_its_parameters(name):
    assert set(CALLABLES[name]) <= set(inspect.signature(attrgetter(name)(rifl)).parameters)
