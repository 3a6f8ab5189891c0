"""What a protocol can define and inherit, and how its faults are explained."""

import numpy as np
import pytest

from rifl.errors import InputError
from rifl.study.study import Study
from tests.data.helpers import cohort_of
from tests.paper.offline import drafts, run, study_of

ARM, AGE = {"column": "arm", "levels": ["a", "b"]}, {"column": "age"}
SEX = {"column": "sex", "levels": ["F", "M"]}
COX = {
    "family": "cox",
    "outcome": {"column": "died", "time": "days"},
    "covariates": [ARM, AGE, SEX],
    "interactions": [["arm", "sex"]],
    "strata": "ward",
    "estimator": "ml",
}


def read(tmp_path, text, outcome, family="logistic", covariates=({"column": "x"},)):
    (path := tmp_path / "patients.csv").write_text(text.replace(" ", "\n") + "\n")
    model = {"family": family, "outcome": outcome, "covariates": covariates}
    return cohort_of(study_of(model=model), path).sample


def test_lists_of_values_and_merged_levels(tmp_path):
    outcome = {"column": "y", "event_value": [2, 1], "non_event_value": [3, 4], "missing_value": 9}
    dose = {"column": "x", "levels": ["N", "any"], "merge": {"any": ["L", "H"]}, "missing_value": ["U"]}
    sample = read(tmp_path, "y,x 1,N 2,L 3,H 4,N 9,N 1,U", outcome, covariates=[dose])
    assert (sample.y.tolist(), sample.x[:, 0].tolist()) == ([1, 1, 0, 0], [0, 1, 1, 0])


def test_one_event_settles_a_composite_and_otherwise_every_part_must_be_known(tmp_path):
    outcome = {"any_of": [{"column": "a"}, {"column": "b", "event_value": "Y", "non_event_value": "N"}]}
    sample = read(tmp_path, "x,a,b 1,0,N 2,1,N 3,0,Y 4,,Y 5,1, 6,0, 7,,N", outcome)
    assert dict(zip(sample.x[:, 0], sample.y, strict=True)) == {1: 0, 2: 1, 3: 1, 4: 1, 5: 1}


def test_a_composite_ends_at_its_first_event(tmp_path):
    parts = [{"column": "a", "time": "s", "competing_value": 2}, {"column": "b", "time": "t"}]
    rows = {
        "1,0,50,0,40": (40, 0, False),  # the shorter follow-up
        "2,0,50,0,": (50, 0, False),  # a time is given only for an event
        "3,1,50,1,20": (20, 1, False),
        "4,2,30,0,30": (30, 0, True),
        "5,2,30,1,30": (30, 1, False),
        "6,1,95,0,95": (90, 0, False),  # past the horizon
        "7,,,1,10": (10, 1, False),
        "11,1,80,0,30": (30, 0, False),  # the other part was no longer followed
        "8,0,50,1,": None,
        "9,0,50,,": None,
        "10,0,,0,": None,
    }
    sample = read(tmp_path, " ".join(["x,a,s,b,t", *rows]), {"any_of": parts, "horizon": 90}, "cox")
    assert [*zip(sample.time, sample.y, sample.competing, strict=True)] == [*filter(None, rows.values())]

    longest = {"any_of": parts, "followed": "longest"}
    sample = read(tmp_path, "x,a,s,b,t 1,0,50,0,40 2,1,80,0,30", longest, "cox")
    assert (sample.time.tolist(), sample.y.tolist()) == ([50, 80], [0, 1])


def test_an_analysis_inherits_each_field_that_it_does_not_restate():
    study = study_of(
        model=COX,
        targets=["arm=b"],
        include=[{"column": "age", "min": 18}],
        analyses=[
            {"name": "Early", "model": {"outcome": {"horizon": 30}, "estimator": "bias_reduced"}},
            {"name": "Crude", "like": "Early", "model": {"covariates": [ARM], "strata": False}},
            {"name": "Odds", "model": {"family": "logistic", "outcome": {"column": "died"}}},
            {
                "name": "Old",
                "like": "Crude",
                "include": [{"column": "age", "min": 75}],
                "role": "sensitivity",
            },
        ],
    )
    assert Study.parse(study.model_dump_json(exclude_defaults=True), "As signed").analyses == study.analyses
    early, crude, odds, old = study.analyses
    assert (early.model.outcome.time, early.model.outcome.horizon, early.model.strata) == ("days", 30, "ward")
    assert (crude.model.term_names, crude.model.strata) == (("arm=b",), None)
    assert (crude.model.outcome.horizon, crude.model.estimator) == (30, "bias_reduced")
    assert (odds.model.strata, odds.model.estimator, len(odds.model.terms)) == (None, "ml", 4)
    assert (old.model, [c.min for c in old.include], old.targets) == (crude.model, [18, 75], ("arm=b",))


def test_a_level_does_not_adjust_for_what_it_fixes():
    study = study_of(model=COX, arm="arm", subgroups=["sex", AGE | {"cuts": [70], "name": "old"}])
    assert [(a.name, a.model.term_names, a.targets) for a in study.analyses[2:4]] == [
        ("Test: sex=M", ("arm=b", "age"), ("arm=b",)),
        ("Test: old=<70", study.analyses[0].model.term_names, ("arm=b",)),
    ]


def _model(**changes):
    return {"model": COX | changes}


def _outcome(**changes):
    return _model(outcome=COX["outcome"] | changes)


def _own(**fields):
    return {"model": COX, "analyses": [{"name": "A", **fields}]}


FAULTS = {
    "model.outcome: `event_value` and `non_event_value` are both '0'": _outcome(event_value=[0, 1]),
    "model.outcome: '1' appears twice": _outcome(competing_value=1),
    "model.outcome: `event_value` and `non_event_value` each need a value": _outcome(event_value=[]),
    "model.outcome.any_of[1]: this family needs `time`": _model(
        outcome={"any_of": [COX["outcome"], {"column": "b"}]}
    ),
    "model.outcome: remove `any_of`": _model(family="gaussian", strata=None, outcome={"any_of": []}),
    "model.covariates[0]: merge: 'c' is not in `levels`": _model(covariates=[ARM | {"merge": {"c": ["d"]}}]),
    "model.covariates[0]: 'a' appears twice": _model(covariates=[ARM | {"merge": {"b": ["a", "b"]}}]),
    "model.covariates[0]: `reference` is outside": _model(
        covariates=[AGE | {"knots": [1, 2, 3], "reference": 9}]
    ),
    "model.covariates[0]: remove `cuts`": _model(covariates=[AGE | {"knots": [1, 2, 3], "cuts": [2]}]),
    "analyses[0]: like: 'A' is not the name of an earlier": _own(like="A"),
    "analyses[0]: give `model.outcome`: the inherited one": _own(model={"family": "gaussian"}),
    "analyses[0]: model.strat: unknown field": _own(model={"strat": "x"}),
    "analyses[0]: arm: 'age' is no covariate with `levels`": _own(arm="age"),
    "analyses[0]: subgroups: name the effect": _own(subgroups=["sex"]),
    "analyses[0]: subgroups: 'arm' is the outcome or the arm": _own(subgroups=["arm"], arm="arm"),
    "analyses[0]: subgroups: every target compares": _own(subgroups=["sex"], targets=["sex=M"]),
    "analyses[0]: subgroups: their levels make over 100": _own(subgroups=[AGE | {"cuts": [*range(150)]}]),
    "analyses[0]: remove `targets`: a description": _own(analysis="description", targets=["age"]),
    "move `subgroups` into": _own() | {"subgroups": ["sex"]},
    "list what to describe": {"analysis": "description"},
    "'age as a number' appears twice": {
        "analysis": {"kind": "description", "columns": [AGE, AGE | {"name": "b"}]}
    },
}


@pytest.mark.parametrize("message", FAULTS)
def test_one_fault_gives_one_error_with_its_remedy(message):
    with pytest.raises(InputError) as raised:
        study_of(**FAULTS[message])
    assert str(raised.value).removeprefix("The study is not valid: ").startswith(message)


def _ages(seed, low, high, n=2000):
    rng = np.random.default_rng(seed)
    age = rng.uniform(low, high, n)
    return {"age": age, "y": 0.002 * (age - 55) ** 2 + rng.normal(size=n)}


@pytest.mark.parametrize("exact", [True, False])
def test_a_site_that_lacks_part_of_a_spline_s_range_gives_the_rest(exact):
    age = AGE | {"knots": [20, 40, 50, 60, 70, 90], "reference": 55, "at": [25, 45, 58, 65, 85]}
    study = study_of(model={"family": "gaussian", "outcome": {"column": "y"}, "covariates": [age]})
    ranges = {"young": (20, 59), "old": (51, 90), "all": (20, 90), "also all": (20, 90), "children": (1, 17)}
    result = run(
        study, {site: _ages(at, *ends) for at, (site, ends) in enumerate(ranges.items())}, exact=exact
    )
    given = {t.name: {s.name for s in t.sites if s.status == "contributed"} for t in result.targets}
    assert [name for name, sites in given.items() if "young" in sites] == ["age=25", "age=45", "age=58"]
    assert [name for name, sites in given.items() if "old" in sites] == ["age=58", "age=65", "age=85"]
    for target, value in zip(result.targets, age["at"], strict=True):
        assert 0.002 * (value - 55) ** 2 in target.headline and "children" not in given[target.name]


def test_a_description_counts_patients_and_not_their_rows():
    rng = np.random.default_rng(1)
    ids = np.repeat(np.arange(60), 3)
    table = {"id": ids, "start": np.tile([0, 10, 20], 60), "stop": np.tile([10, 20, 30], 60)}
    table |= {"fell": 1 * (rng.random(180) < 0.2), "arm": np.array(["a", "b"])[ids % 2]}
    outcome = {"column": "fell", "time": "stop", "entry": "start"}
    study = study_of(
        analysis="description", arm=ARM, model={"family": "cox", "outcome": outcome, "patient": "id"}
    )
    found = run(study, {"A": table}, exact=True).analyses[0].description
    assert (found.n, found.rates[-1].events, found.rates[-1].person_time) == (
        (30, 30),
        table["fell"].sum(),
        1800,
    )
    table["arm"][0] = "b"
    assert "several arms" in drafts(study, table)[0].detail


def test_a_site_that_declines_one_analysis_has_its_size_from_another():
    tables = {
        site: _ages(at, 20, 90, 300) | {"z": _ages(9, 0, 1, 300)["y"]} for at, site in enumerate("ABCDEFG")
    }
    del tables["G"]["z"]
    study = study_of(
        model={"family": "gaussian", "outcome": {"column": "y"}, "covariates": [AGE]},
        majority={"patients": 0.5},
        analyses=[{"name": "y"}, {"name": "z", "model": {"outcome": {"column": "z"}}}],
    )
    target = run(study, tables)["z"].targets[0]
    assert (target.counts.missing, target.status) == (1, "ok")
