"""Tables that would give a wrong fit stop for a person, and ordinary ones do not."""

import datetime

import numpy as np
import polars as pl
import pytest

from benchmarks.plausibility import TUNING, stops
from rifl_agent.data.anomalies import two_scales
from tests.data.helpers import AGE, COST, DAYS, PATIENTS, SEX, SURVIVAL, N, cohort_of, refusal, study_of

LINEAR = study_of("age", outcome={"column": "cost"})
START_STOP = study_of(
    "age", family="cox", outcome={"column": "died", "time": "days", "entry": "from"}, patient="id"
)
TIMED = PATIENTS.with_columns(days=DAYS, **{"from": 0})
DIAGNOSIS = study_of(
    "age", outcome={"column": "cost"}, study={"include": [{"column": "dx", "one_of": ["1882", "aa"]}]}
)


def spoilt(column, rows, value):
    return PATIENTS.with_columns(PATIENTS[column].clone().scatter(rows, value)).write_csv()


def with_rows(*rows):
    return PATIENTS.select("id", "age", "cost").write_csv() + "".join(
        f"{a},{b:.1f},{c:.2f}\n" for a, b, c in rows
    )


def with_column(**columns):
    return TIMED.with_columns(**{name: pl.Series(cells) for name, cells in columns.items()}).write_csv()


NOTES = PATIENTS.with_columns(note=pl.Series(["ok", "«tired", *["ok"] * 9, "scar 2«", *["ok"] * (N - 12)]))
DOUBTS = [
    ("far_values", LINEAR, spoilt("age", [3, 9], 999), "line 5, column age: 999 is far"),
    ("far_values", LINEAR, spoilt("age", [3], -1), "line 5, column age: -1 is far"),
    ("far_values", LINEAR, spoilt("age", [3], 6500), "line 5, column age: 6500 is far"),
    ("far_values", LINEAR, spoilt("age", [3], 0.65), "line 5, column age: 0.65 is far"),
    ("far_values", SURVIVAL, spoilt("admitted", [3], datetime.date(1970, 1, 1)), "1970-01-01 is far"),
    ("two_scales", LINEAR, spoilt("age", range(20), AGE[:20] * 12), "line 2, column age: the column seems"),
    ("follow_up", SURVIVAL, PATIENTS.write_csv().replace("202", "212"), "is in the future"),
    ("follow_up", START_STOP, with_column(days=[0] * N), "column days: follow-up is 0 in 60 of 60"),
    ("spellings", DIAGNOSIS, with_column(dx=["1882", "01882"] * 30), "line 3, column dx: '01882' would"),
    ("spellings", DIAGNOSIS, with_column(dx=["aa", "Aa"] * 30), "'Aa' would count as 'aa'"),
    (
        "spellings",
        study_of("age", outcome={"column": "cost"}, cluster="id"),
        with_column(id=["07", *map(str, range(1, N))]),
        "'7' would count as '07'",
    ),
    (
        "repeated_rows",
        LINEAR,
        pl.concat([PATIENTS, PATIENTS[5:15]]).write_csv(),
        "line 62: it repeats line 7",
    ),
    ("repeated_rows", START_STOP, with_column(id=[1, *range(1, N)]), "overlaps the same patient's on line 2"),
    (
        "repeated_rows",
        study_of(
            {"column": "age", "cuts": [70]},
            SEX,
            {"column": "cost", "cuts": [5000]},
            family="logistic",
            outcome={"column": "died"},
        ),
        pl.concat([PATIENTS, PATIENTS[20:30]]).write_csv(),
        "line 62: it repeats line 22",
    ),
    ("summary_rows", LINEAR, with_rows(("Ward median", 70, 5000), (7, 60, 999)), "begins with 'Ward median'"),
    ("summary_rows", LINEAR, with_rows(("Mean", AGE.mean(), COST.mean())), "line 62 holds the means"),
    (
        "line_breaks",
        LINEAR,
        NOTES.write_csv().replace("«", '"'),
        "line 3: a quote opens a cell that runs to line 13",
    ),
]


@pytest.mark.parametrize(("doubt", "study", "content", "cause"), DOUBTS, ids=[case[3] for case in DOUBTS])
def test_a_doubt_stops_the_fit_until_it_is_accepted(write, doubt, study, content, cause):
    message = refusal(study, path := write(content))
    assert cause in message and f"`accept.{doubt} = " in message
    assert cohort_of(study, path, accept={doubt: True}).checks.read > 40


def test_a_doubt_is_accepted_column_by_column(write):
    path = write(spoilt("age", [3], 999))
    assert cohort_of(LINEAR, path, accept={"far_values": ["AGE"]}).sample.x.max() == 999
    assert "999" in refusal(LINEAR, path, accept={"far_values": ["cost"]})
    assert len(cohort_of(LINEAR, path, missing=[999]).sample.y) == N - 1


def test_codes_show_in_pairs_and_through_a_change_of_unit(write):
    path = write(spoilt("cost", [3, 4], [-1, -9]))
    assert "line 5, column cost: -0.5 is far" in refusal(LINEAR, path, multiply={"cost": 0.5})


def test_totals_are_found_among_other_statistics(write):
    rows = [("SD", AGE.std(), COST.std()), ("Summe", AGE.sum(), COST.sum()), ("Max", AGE.max(), COST.max())]
    assert "line 63 holds the totals" in refusal(LINEAR, write(with_rows(*rows)))
    header, *body, total = with_rows(rows[1]).splitlines(keepends=True)
    assert "line 2 holds the totals" in refusal(LINEAR, write(header + total + "".join(body)))


def test_identifiers_that_merge_patients(write):
    rounded = write(
        with_column(id=[f"4.1{at // 2:04}E+12" if at < 9 else f"4.2{at:04}E+12" for at in range(N)])
    )
    assert "a spreadsheet has rounded" in refusal(LINEAR, rounded, identifier="id")
    assert "60 rows have only 20" in refusal(LINEAR, write(with_column(id=[*range(20)] * 3)), identifier="id")


def test_two_spellings_can_be_told_apart(write):
    path, codes = write(with_column(dx=["1882", "01882"] * 30)), {"dx": {"1882": "1882", "01882": "other"}}
    assert len(cohort_of(DIAGNOSIS, path, codes=codes).sample.y) == 30


def test_harmless_spellings_and_repeats_pass(write):
    visits = pl.concat(
        [TIMED.with_columns(died=np.random.default_rng(k).integers(2, size=N)) for k in range(4)]
    )
    visits = visits.with_columns(visits["sex"].clone().scatter([0, 1], ["FÉMININ", "masculin"]))
    study = study_of("age", SEX, family="logistic", outcome={"column": "died"}, patient="id")
    assert len(cohort_of(study, write(visits.write_csv())).sample.y) == 4 * N


def test_ordinary_skewed_columns_seldom_stop():
    rng = np.random.default_rng(0)
    found = [stops(design(rng, n), name) for name, design in TUNING.items() for n in (50, 200, 2000) * 10]
    assert np.mean(found) < 0.005


def test_a_study_cannot_search_for_a_far_value(write):
    path = write(spoilt("age", [3], 6500))
    for most in 6000, 7000:
        below = study_of(
            "age", outcome={"column": "cost"}, study={"include": [{"column": "age", "max": most}]}
        )
        assert "is far" in refusal(below, path)
        assert cohort_of(study_of({"column": "age", "range": [0, most]}, outcome={"column": "cost"}), path)
    men = study_of("age", outcome={"column": "cost"}, study={"include": [{"column": "id", "min": 1030}]})
    assert "is far" in refusal(men, path)


def test_a_code_is_doubted_only_where_the_range_admits_it(write):
    path = write(spoilt("age", [3], 999))
    narrow, wide = (
        study_of({"column": "age", "range": [0, most]}, outcome={"column": "cost"}) for most in (120, 1000)
    )
    assert len(cohort_of(narrow, path).sample.y) == N - 1
    assert "999 is far" in refusal(wide, path)


def test_the_end_of_a_long_tail_is_no_second_unit():
    rng = np.random.default_rng(0)
    tail = np.concatenate([np.linspace(2.5, 6, 40), np.linspace(6.1, 22, 3000)])
    assert two_scales(np.sort(np.concatenate([tail, rng.normal(50, 8, 6_000_000).clip(22)]))) is None
    mixed = rng.lognormal(4, 0.25, 200_000)
    mixed[:30] /= 88
    assert two_scales(np.sort(mixed))
