import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rifl.disclosure.minimums import patients
from tests.data.helpers import cohort_of, refusal, study_of

ARM = {"column": "arm", "levels": ["B", "A", "C"]}
COX = {"family": "cox", "outcome": {"column": "y", "time": "t"}}


def test_the_design_follows_the_study(write):
    dose = {"column": "dose", "transform": "log2", "center": 1, "scale": 2}
    study = study_of(ARM, dose, {"column": "age", "cuts": [50, 65]}, interactions=[["arm", "log2(dose)"]])
    path = write(age=[49.9, 50, 65], dose=[2, 8, 32], arm=["B", "A", "C"], y=[1, 2, 3])
    assert study.model.term_names == (
        *("arm=A", "arm=C", "log2(dose)", "age=[50,65)", "age=>=65"),
        *("arm=A:log2(dose)", "arm=C:log2(dose)"),
    )
    expected = [[0, 0, 0, 0, 0, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 2, 0, 1, 0, 2]]
    assert_array_equal(cohort_of(study, path).sample.x, expected)


def test_the_study_alone_fixes_the_event(write):
    outcome = {"column": "y", "event_value": "0", "non_event_value": "1"}
    study = study_of("x", family="logistic", outcome=outcome)
    assert cohort_of(study, write(x=[1, 2], y=[0, 1])).sample.y.tolist() == [1, 0]
    assert "line 3, column y: '2' is none" in refusal(study, write(x=[1, 2], y=[0, 2]))


def test_missing_markers_unless_they_are_levels(write):
    markers = ["", "NA", "NaN", "null", ".", "?", "n/a", "-99.0"]
    cohort = cohort_of(study_of("x"), write(x=[*markers, "1"], y=range(9)), missing=["N/A", -99])
    assert cohort.checks.dropped == {"x is missing": 8}
    study = study_of({"column": "region", "levels": ["EU", "NA"]})
    assert cohort_of(study, write(region=["NA", "EU", "?"], y=[1, 2, 3])).sample.x.tolist() == [[1], [0]]


def test_levels_that_differ_only_in_spelling_stay_apart(write):
    study = study_of({"column": "code", "levels": ["1.1", "1.10", "aa", "AA"]})
    assert cohort_of(study, write(code=["1.10", "AA"], y=[1, 2])).sample.x.tolist() == [[1, 0, 0], [0, 0, 1]]
    assert "'Aa' is none" in refusal(study, write(code=["Aa"], y=[1]))


def test_local_codes_and_units(write):
    path = write(Krea=["100", "<20", "0.0", "200"], y=[1, 2, 3, 4])
    settings = {"columns": {"x": "Krea"}, "codes": {"x": {"<20": 10, "0": ""}}, "multiply": {"x": 0.01}}
    assert_allclose(cohort_of(study_of("x"), path, **settings).sample.x[:, 0], [1, 0.1, 2])


def test_each_row_is_counted_under_one_cause(write):
    include = [{"column": "age", "min": 18, "max": 80}, {"column": "arm", "one_of": ["A", "B"]}]
    rows = [("17", "A", "")] * 6 + [("", "other", 1)] * 5 + [("", "A", 1)] * 4 + [("80", "B", "")] * 3
    rows += [("18", "A", 1)] * 12 + [("80", "B", 2)] * 8
    path = write("age,arm,y\n" + "".join(f"{age},{arm},{y}\n" for age, arm, y in rows))
    cohort = cohort_of(study_of({"column": "arm", "levels": ["A", "B"]}, study={"include": include}), path)
    assert cohort.flow.model_dump() == {"excluded": 11, "eligible": 27, "missing": 7, "heavy_loss": True}
    assert cohort.checks.rows() == [
        ("Read", "", "38"),
        ("Dropped", "age does not meet the inclusion criteria", "6"),
        ("Dropped", "arm does not meet the inclusion criteria", "5"),
        ("Dropped", "age is missing", "4"),
        ("Dropped", "y is missing", "3"),
        ("Kept", "", "20"),
        *[("Criterion", "arm=A", "22"), ("Criterion", "arm=B", "11")],
        ("Excluded", "arm='other'", "5"),
        *[("Level", "arm=A", "12"), ("Level", "arm=B", "8")],
    ]


def test_implausible_values_never_enter_the_fit(write):
    study = study_of({"column": "x", "range": [50, 300]})
    few = write(x=[0, *range(100, 139)], y=range(40))
    cohort = cohort_of(study, few)
    assert cohort.sample.x.min() == 100
    assert ("Implausible", "x outside 50 to 300: 0 (first on line 2)", "1") in cohort.checks.rows()
    assert "1 of 40" in refusal(study, few, out_of_range="refuse")
    many = write(x=[0] * 9 + [301, *range(100, 130)], y=range(40))
    assert "10 of 40 values lie outside 50 to 300: 0 to 301" in refusal(study, many)
    assert cohort_of(study, many, out_of_range="missing").flow.heavy_loss
    assert len(cohort_of(study, many, codes={"x": {"0": ""}}).sample.y) == 30


def test_follow_up_is_censored_at_the_horizon(write):
    outcome = {"column": "y", "time": "t", "entry": "e", "horizon": 30}
    path = write(x=range(5), y=[1] * 5, t=[10, 30, 31, 50, 7], e=[0, 5, 5, 30, 7])
    cohort = cohort_of(study_of("x", family="cox", outcome=outcome), path)
    assert_array_equal([cohort.sample.time, cohort.sample.y], [[10, 30, 30], [1, 1, 0]])
    assert cohort.checks.dropped == {"no time at risk": 2}


def test_offset_weights_and_groups(write):
    offset = {"column": "t", "transform": "log"}
    study = study_of("x", **COX, offset=offset, weights="w", strata="s", cluster="c")
    columns = {"s": ["a", "gone", " A", "b", "NA"], "c": ["7", "1", "7.0", "7", "9"], "w": [2, 0, 1, 3, 1]}
    sample = cohort_of(study, write(x=range(5), y=[1] * 5, t=[1, 2, 3, 4, 5], **columns)).sample
    assert_allclose(sample.offset, np.log([1, 3, 4]))
    assert_array_equal([sample.weights, sample.strata, sample.cluster], [[2, 1, 3], [0, 0, 1], [0, 0, 0]])


@pytest.mark.parametrize(
    ("study", "reason", "cause"),
    [
        (study_of("x", **COX), "invalid_time", "column t: -1 is a negative time"),
        (study_of({"column": "x", "transform": "log"}), "bad_data", "column x: 0 has no usable log"),
        (study_of("x", family="poisson", outcome={"column": "t"}), "bad_data", "column t: -1 is not a count"),
        (study_of("x", weights="t"), "bad_data", "column t: -1 is a negative weight"),
        (study_of("big"), "bad_data", "column big: 1e+300 is too large"),
    ],
)
def test_an_impossible_value_is_named(write, study, reason, cause):
    assert f"line 3, {cause}" in refusal(study, write(x=[1, 0], y=[1, 0], t=[1, -1], big=[1, 1e300]), reason)


def test_a_target_site_reads_no_outcome_or_treatment(write):
    analysis = {"kind": "tate", "target_site": "here", "treatment": "drug"}
    include = [{"column": "y", "min": 0}, {"column": "x", "min": 2}]
    covariates = {"column": "drug", "levels": [0, 1]}, "x", "z"
    study = study_of(*covariates, interactions=[["x", "z"]], study={"analysis": analysis, "include": include})
    assert study.columns_at("here") == ("x", "z")
    assert set(study.columns_at("elsewhere")) == {"x", "z", "y", "drug"}
    sample = cohort_of(study, write(x=[1, 2, 3], z=[4, 5, 6])).sample
    assert (sample.x.tolist(), sample.y.tolist()) == ([[2, 5, 10], [3, 6, 18]], [0, 0])


def test_no_rows_give_an_empty_sample(write):
    cohort = cohort_of(study_of("x", ARM, **COX, strata="s", patient="p"), write("x,arm,y,t,s,p\n"))
    assert (cohort.sample.x.shape, cohort.baseline) == ((0, 3), ())


@pytest.mark.parametrize(
    ("model", "settings"),
    [({"patient": "id"}, {}), ({}, {"identifier": "id", "accept": {"few_patients": True}})],
)
def test_patients_with_several_rows_count_once(write, model, settings):
    path = write(id=[*range(10)] * 3, x=range(30), y=[None, *range(29)])
    cohort = cohort_of(study_of("x", **model), path, **settings)
    assert (patients(cohort.sample), cohort.flow.eligible, cohort.flow.missing) == (10, 10, 0)
    assert cohort.sample.patient.tolist() == ([*range(10)] * 3)[1:]
    assert cohort.baseline[0].mean == 5.5


def test_entry_after_the_end_is_refused(write):
    study = study_of("x", family="cox", outcome={"column": "y", "time": "t", "entry": "e", "horizon": 5})
    assert "column e: 9 is not between" in refusal(study, write(x=[1], y=[1], t=[8], e=[9]), "invalid_time")


def test_every_patient_needs_the_identifier(write):
    assert "line 2, column id" in refusal(study_of("x"), write("id,x,y\n,1,2\n"), identifier="id")


def test_only_a_criterion_on_a_faulty_column_sets_its_row_aside(write):
    path, logarithm = write(x=[0, 1], z=[0, 1], y=[None, 1]), {"column": "x", "transform": "log"}
    on_itself, on_another = ({"include": [{"column": column, "min": 0.5}]} for column in "xz")
    assert cohort_of(study_of(logarithm, study=on_itself), path).sample.x.tolist() == [[0]]
    assert "has no usable log" in refusal(study_of(logarithm, study=on_another), path)


def test_a_covariate_that_is_the_outcome_in_another_spelling_is_refused(write):
    assert "is the outcome's column" in refusal(study_of("Y"), write(x=[1, 2], y=[1, 2]))


def test_a_site_that_is_large_enough_but_for_its_gaps_says_so(write):
    values = np.random.default_rng(0).normal(size=(2, 120)).tolist()
    gappy = write(x=values[0][:11] + [None] * 109, y=values[1])
    assert "x is missing in 109 rows" in refusal(study_of("x"), gappy, "missing_data")
    assert refusal(study_of("x"), write(x=values[0][:11], y=values[1][:11]), "too_few_patients")
