import datetime
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

from rifl.errors import InputError
from rifl.tables import SUFFIXES
from rifl.tables.read import read_table
from rifl_agent.storage.source import Source
from tests.data.helpers import (
    DAYS,
    MALE,
    PATIENTS,
    SURVIVAL,
    assert_is_the_hospital,
    cohort_of,
    refusal,
    study_of,
)

WRITERS = {
    ".parquet": pl.DataFrame.write_parquet,
    ".xlsx": pl.DataFrame.write_excel,
    ".dta": pyreadstat.write_dta,
    ".sav": pyreadstat.write_sav,
    ".xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_the_same_cohort_and_noise(tmp_path, write, suffix):
    path = tmp_path / f"site [1]{suffix.upper()}"
    WRITERS[suffix](PATIENTS.rename(str.upper), path)
    assert_is_the_hospital(cohort := cohort_of(SURVIVAL, path, identifier="id"))
    from_text = cohort_of(SURVIVAL, write(PATIENTS.write_csv()), identifier="id")
    assert cohort.question == from_text.question


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".sav"])
def test_no_rows_give_an_empty_sample(tmp_path, suffix):
    WRITERS[suffix](PATIENTS.clear(), path := tmp_path / f"site{suffix}")
    assert cohort_of(SURVIVAL, path, identifier="id").sample.x.shape == (0, 3)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_or_absent_file_is_named(write, tmp_path, suffix):
    assert "site" in refusal(SURVIVAL, write(bytes(range(256)) * 9, f"site{suffix}"))
    assert "Cannot read" in refusal(SURVIVAL, tmp_path / f"absent{suffix}")


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_cut_short_is_refused(tmp_path, suffix):
    WRITERS[suffix](PATIENTS, path := tmp_path / f"site{suffix}")
    path.write_bytes(path.read_bytes()[:-500])
    assert "again" in refusal(SURVIVAL, path)


def test_stata_single_precision_falls_on_the_right_side_of_a_cut(tmp_path):
    pd.DataFrame({"x": np.float32([5.1, 5]), "y": [1, 2]}).to_stata(path := tmp_path / "site.dta")
    assert cohort_of(study_of({"column": "x", "cuts": [5.1]}), path).sample.x.tolist() == [[1], [0]]


def test_parquet_types(tmp_path):
    types = {"age": pl.Float32, "cost": pl.Decimal(10, 2), "sex": pl.Categorical, "died": pl.Boolean}
    seen = pl.col("seen").cast(pl.Datetime("ns")).dt.replace_time_zone("Asia/Tokyo")
    PATIENTS.cast(types).with_columns(seen, nested=[1]).write_parquet(path := tmp_path / "site.parquet")
    assert_is_the_hospital(cohort_of(SURVIVAL, path))


def test_the_header_shows_the_sheet_and_its_place(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "site.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "age")
        book.add_worksheet("Blank")
        PATIENTS.write_excel(book, "Data", position="C4")
    assert_is_the_hospital(cohort_of(SURVIVAL, path))
    assert read_table(path, numbers=["age", "cost"]).lines[0] == 5


def test_two_fitting_sheets_are_never_guessed(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "site.xlsx") as book:
        PATIENTS.head(30).write_excel(book, "2019")
        PATIENTS.write_excel(book, "All")
    assert "`sheet`" in refusal(SURVIVAL, path)
    assert "no sheet" in refusal(SURVIVAL, path, sheet="2020")
    assert_is_the_hospital(whole := cohort_of(SURVIVAL, path, sheet="all"))
    assert whole.question != cohort_of(SURVIVAL, path, sheet="2019").question


def test_a_sheet_keeps_every_digit_beside_text(tmp_path):
    rows = [("x", "y", "note"), (1e-12, 1 / 3), (), ("NA", 2), (None, None, "seen"), (" 4 ", 3)]
    with xlsxwriter.Workbook(path := tmp_path / "site.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate(rows):
            sheet.write_row(at, 0, row)
    cohort = cohort_of(study_of("x"), path)
    assert (cohort.sample.x[:, 0].tolist(), cohort.sample.y.tolist()) == ([1e-12, 4], [1 / 3, 3])
    assert cohort.checks.dropped == {"x is missing": 2}


@pytest.mark.parametrize("suffix", [".dta", ".sav"])
def test_value_labels_or_their_codes_match_levels(tmp_path, suffix):
    path, labels = tmp_path / f"site{suffix}", {"sex": {1: "Féminin", 2: "Masculin"}}
    WRITERS[suffix](PATIENTS.with_columns(sex=MALE + 1), path, variable_value_labels=labels)
    assert_is_the_hospital(cohort_of(SURVIVAL, path))
    by_code = study_of({"column": "sex", "levels": [1, 2]}, outcome={"column": "age"})
    np.testing.assert_array_equal(cohort_of(by_code, path).sample.x[:, 0], MALE)


@pytest.mark.parametrize("covariate", ["x", {"column": "x", "levels": [0, 1, 2]}])
def test_labels_that_are_other_numbers_are_never_guessed(tmp_path, covariate):
    frame, study = pl.DataFrame({"x": [1, 2], "y": [5, 6]}), study_of(covariate)
    pyreadstat.write_dta(frame, path := tmp_path / "site.dta", variable_value_labels={"x": {1: "0", 2: "1"}})
    assert "`value_labels" in refusal(study, path)
    assert cohort_of(study, path, value_labels=True).sample.x[:, 0].tolist() == [0, 1]
    assert cohort_of(study, path, value_labels=False).sample.x[0, 0] == 1


def test_a_criterion_never_takes_both_a_value_and_a_label(tmp_path):
    frame = pl.DataFrame({"x": [3, 4], "y": [5, 6], "adult": [1, 2]})
    pyreadstat.write_dta(frame, path := tmp_path / "a.dta", variable_value_labels={"adult": {1: "0", 2: "1"}})
    study = study_of("x", study={"include": [{"column": "adult", "one_of": [1]}]})
    assert "`value_labels" in refusal(study, path)
    assert cohort_of(study, path, value_labels=True).sample.y.tolist() == [6]


def test_missing_values_that_spss_declares(tmp_path):
    frame = pl.DataFrame({"x": [1.0, 99], "y": [5, 6]})
    pyreadstat.write_sav(frame, path := tmp_path / "site.sav", missing_ranges={"x": [99]})
    assert cohort_of(study_of("x"), path).checks.dropped == {"x is missing": 1}


@pytest.mark.parametrize("suffix", [*WRITERS, ".csv"])
@pytest.mark.parametrize("settings", [{"missing": ["1901-01-01"]}, {"codes": {"admitted": {"1.1.1901": ""}}}])
def test_a_date_that_stands_for_none_is_missing_in_each_format(tmp_path, suffix, settings):
    admitted = PATIENTS["admitted"].clone().scatter([0, 1], datetime.date(1901, 1, 1)).cast(pl.Datetime)
    write = WRITERS.get(
        suffix, partial(pl.DataFrame.write_csv, datetime_format="%d/%m/%Y", date_format="%d/%m/%Y")
    )
    write(PATIENTS.with_columns(admitted), path := tmp_path / f"site{suffix}")
    np.testing.assert_array_equal(cohort_of(SURVIVAL, path, **settings).sample.time, DAYS[2:])


@pytest.mark.parametrize("suffix", [".dta", ".sav"])
def test_a_label_among_measurements_stops_the_fit_until_it_is_explained(tmp_path, suffix):
    frame = PATIENTS.with_columns(PATIENTS["age"].clone().scatter([0], 99))
    WRITERS[suffix](frame, path := tmp_path / f"site{suffix}", variable_value_labels={"age": {99: "Refused"}})
    assert "row 1, column age: 99 has the label 'Refused'" in refusal(SURVIVAL, path)
    for settings in {"missing": ["refused"]}, {"codes": {"age": {"Refused": ""}}}, {"missing": [99]}:
        assert cohort_of(SURVIVAL, path, **settings).checks.dropped == {"age is missing": 1}


@pytest.mark.parametrize(
    ("suffix", "display", "per_day"),
    [
        (".dta", "%tdDD/NN/CCYY", 1),
        (".dta", "%tcDDmonCCYY_HH:MM", 86_400_000),
        (".xpt", "DTDATE9.", 86_400),
        (".xpt", "DDMMYYP10.", 1),
    ],
)
def test_dates_are_dates_in_any_display_format(tmp_path, suffix, display, per_day):
    frame = PATIENTS.with_columns((pl.col("admitted", "seen").cast(pl.Float64) + 3653.5) * per_day)
    formats = dict.fromkeys(["admitted", "seen"], display)
    WRITERS[suffix](frame, path := tmp_path / f"site{suffix}", variable_format=formats)
    assert_is_the_hospital(cohort_of(SURVIVAL, path))
    assert_is_the_hospital(cohort_of(SURVIVAL, path, date_format="days"))


def test_a_transport_file_with_two_tables_is_refused(tmp_path):
    pyreadstat.write_xport(PATIENTS, path := tmp_path / "site.xpt")
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    assert "holds 2 tables" in refusal(SURVIVAL, path)


def workbook(path, change):
    """Columns x, y and note begin at C2."""
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([("x", "y", "note"), (1, 5), (None, 6), (3, 7)], start=1):
            sheet.write_row(at, 2, row)
        change(book, sheet)
    return path


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _, sheet: sheet.write_formula("C4", "=1+1"), "row 4, column x is a formula that was never"),
        (lambda _, sheet: sheet.write_formula("C4", "=1+1", value=""), "is a formula that was never"),
        (lambda _, sheet: sheet.write("XFD1048576", " "), "column XFD and row 1048576"),
        (
            lambda book, sheet: sheet.write("C4", 2, book.add_format({"num_format": "[h]:mm"})),
            "or a duration",
        ),
    ],
)
def test_a_workbooks_fault_is_named(tmp_path, change, cause):
    assert cause in refusal(study_of("x"), workbook(tmp_path / "site.xlsx", change))


def test_merged_cells_formulas_and_new_errors_are_read(tmp_path):
    def change(book, sheet):
        sheet.merge_range("C3:C4", 1, book.add_format())
        sheet.write_formula("C5", "=1+2", value=3)
        sheet.write_formula("E3", "=1/0", value="#REF!")
        sheet.write_formula("E4", "=1+1")

    with zipfile.ZipFile(workbook(tmp_path / "a.xlsx", change)) as old:
        parts = {name: old.read(name).replace(b"#REF!", b"#SPILL!") for name in old.namelist()}
    with zipfile.ZipFile(path := tmp_path / "b.xlsx", "w") as new:
        for name, content in parts.items():
            new.writestr(name, content)
    assert cohort_of(study_of("x"), path).sample.x[:, 0].tolist() == [1, 1, 3]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({}, "exactly one of"),
        ({"url": "sqlite:///ward.db"}, "needs a `query`"),
        ({"path": "a.csv", "encoding": "ansi-ish"}, "encoding: unknown encoding"),
    ],
)
def test_a_wrong_source_is_explained(table, cause):
    with pytest.raises(InputError, match=cause):
        Source.parse(table, "site.toml")
