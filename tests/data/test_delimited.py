import csv
import io
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rifl.errors import InputError
from rifl.tables import delimited
from rifl.tables.read import read_table
from rifl.tables.settings import Settings
from tests.data.helpers import (
    AGE,
    COST,
    PATIENTS,
    SURVIVAL,
    assert_is_the_hospital,
    cohort_of,
    refusal,
    study_of,
)

CLEAN = PATIENTS.write_csv()
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)
GERMAN = PATIENTS.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y")
TOTALS = f"Total,{AGE.sum():.1f},{COST.sum():.2f},,,,\n"


def costs(spelt, **options):
    return PATIENTS.with_columns(cost=pl.Series([spelt(f"{cost:,}") for cost in COST])).write_csv(**options)


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "quoted decimal commas": PATIENTS.write_csv(decimal_comma=True),
    "tabs": PATIENTS.write_csv(separator="\t"),
    "bars": PATIENTS.write_csv(separator="|"),
    "byte-order mark": PATIENTS.drop("id").write_csv().encode("utf-8-sig"),
    "UTF-16": PATIENTS.write_csv(separator="\t", line_terminator="\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "a long note": HEADER.replace("id", "note") + '"a, ' + "b" * 140_000 + '"' + BODY[4:],
    "Windows-1252": GERMAN.encode("cp1252"),
    "separate accents": CLEAN.replace("é", "e\u0301"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title rows": 'Export, "stroke" ward\n\nage,in years\n' + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "empty rows": HEADER + "\n  \n" + BODY + "\n\n",
    "rows of separators": HEADER + ",,,,,,\n" + BODY + '"",,,,, ,\n',
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": HEADER + BODY.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": PATIENTS.write_csv(quote_style="always"),
    "spaces before quotes": PATIENTS.write_csv(quote_style="always").replace(",", ", "),
    "stray quotes in another column": HEADER + "".join(row.replace(",", '",', 1) for row in ROWS),
    "line breaks in another column": PATIENTS.with_columns(note=pl.lit('a,\n"b"')).write_csv(),
    "capitals": CLEAN.upper(),
    "1.0 for 1": PATIENTS.cast({"died": pl.Float64}).write_csv(),
    "true for 1": PATIENTS.cast({"died": pl.Boolean}).write_csv(),
    "column order": PATIENTS.select(reversed(PATIENTS.columns)).write_csv(),
    "thousands commas": costs(str),
    "thousands points": costs(lambda c: c.translate({44: 46, 46: 44}), separator=";", decimal_comma=True),
    "thousands spaces": costs(lambda c: c.replace(",", "\u202f")),
    "times of day": re.sub(r"(-\d\d),", r"\1T23:59:00+01:00,", CLEAN),
    **{
        form: PATIENTS.write_csv(date_format=form)
        for form in ("%d/%m/%Y", "%-m/%-d/%Y", "%d%b%Y", "%-d %B %Y")
    },
}


@pytest.mark.parametrize("block", [delimited.BLOCK, 400])
@pytest.mark.parametrize("variant", SAME)
def test_a_variant_gives_the_same_cohort(write, monkeypatch, variant, block):
    monkeypatch.setattr(delimited, "BLOCK", block)
    monkeypatch.setattr(delimited, "HEADER_ROWS", 10)
    assert_is_the_hospital(cohort_of(SURVIVAL, write(SAME[variant])))


SERIAL = PATIENTS.with_columns(pl.col("admitted", "seen").cast(pl.Int32) + 25569).write_csv()
NEED_A_SETTING = [
    (CLEAN + TOTALS, "line 62 holds the totals", {"skip_lines": [62]}),
    (CLEAN + "(60 rows)\n", "line 62 has 1 cells where 7", {"skip_lines": [62]}),
    (HEADER + ",years,EUR,,,,\n" + BODY, "line 2, column age: 'years' is not a number", {"skip_lines": [2]}),
    (CLEAN.replace("age", "Alter"), "no column 'age'", {"columns": {"age": "Alter"}}),
    (CLEAN.replace("Masculin", "H"), "column sex: 'H' is none", {"codes": {"sex": {"h": "Masculin"}}}),
    (CLEAN.replace(",", "^"), "no column", {"separator": "^"}),
    (CLEAN.encode("mac_roman"), "read as cp1252", {"encoding": "mac_roman"}),
    (PATIENTS.write_csv(date_format="%d/%m/%y"), "line 2, column admitted", {"date_format": "%d/%m/%y"}),
    (SERIAL, "is not a date", {"date_format": "days"}),
]


@pytest.mark.parametrize(
    ("content", "cause", "setting"), NEED_A_SETTING, ids=[case[1] for case in NEED_A_SETTING]
)
def test_a_message_names_the_setting_that_mends_the_file(write, content, cause, setting):
    message = refusal(SURVIVAL, write(content))
    assert cause in message
    assert f"`{next(iter(setting))}" in message
    assert_is_the_hospital(cohort_of(SURVIVAL, write(content), **setting))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("x,y,z\n1,2,3\n1,5,2,\n1,2\n", "line 3 has 4 cells"),
        ("x,y,z\n1,2,3\n1,2", "line 3 has 2 cells"),
        ('x,y,z\n1,2,"a\n1,2,3\n1,2,"b"\n', "line 2: a quoted cell does not end"),
        ("x,y\n" + "1,3\n1,-3\n" * 3 + "6,0\n", "line 8 holds the totals"),
        ("x,y,x\n1,2,3\n", "2 columns named 'x'"),
        ("x,y\n1,2\ninf,2\n", "line 3, column x is infinite"),
        ("x;y\n1,5;2\n1.5;2\n", "line 3, column x: '1.5' does not suit"),
        ("x,y\n10³,2\n", "'10³' is not a number"),
        ("x,y\n\x1b[2J,2\n", r"'\x1b[2J' is not a number"),
    ],
)
def test_a_fault_is_named_with_its_place(write, content, cause):
    assert cause in refusal(study_of("x"), write(content))


@pytest.mark.parametrize(("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)])
def test_an_ambiguous_mark_is_never_guessed(write, cell, point, comma):
    path = write(f"x;y\n{cell};1\n12;2\n")
    assert "line 2, column x" in (message := refusal(study_of("x"), path)) and "`decimal" in message
    assert cohort_of(study_of("x"), path, decimal=".").sample.x[0, 0] == point
    assert cohort_of(study_of("x"), path, decimal=",").sample.x[0, 0] == comma
    assert cohort_of(study_of("x"), write(f"x;y\n{cell};0,5\n")).sample.x[0, 0] == comma


def test_ambiguous_dates_are_never_guessed(write):
    path = write("age,cost,sex,died,admitted,seen\n1,1,Masculin,1,01/02/2024,01/03/2024\n")
    assert "two readings" in refusal(SURVIVAL, path)
    assert cohort_of(SURVIVAL, path, date_format="%d/%m/%Y").sample.time == [29]
    assert cohort_of(SURVIVAL, path, date_format="%m/%d/%Y").sample.time == [1]


def test_a_wrong_encoding_cannot_exclude_patients_silently(write):
    study = study_of("x", study={"include": [{"column": "town", "one_of": ["Łódź", "Radom"]}]})
    path = write("x,y,town\n1,2,Łódź\n2,3,Radom\n".encode("cp1250"))
    assert "`encoding`" in refusal(study, path)
    assert len(cohort_of(study, path, encoding="cp1250").sample.y) == 2


def test_accents_far_down_the_file(write):
    content = "x,name\n" + "1,plain\n" * 40_000 + "2,Zoë\n"
    assert read_table(write(content), text=["name"]).strings("name")[-1] == "Zoë"
    assert read_table(write(content.encode("cp1252")), numbers=["x"]).numbers["x"][-1] == 2
    with pytest.raises(InputError, match=r"line 40002, column name .* `encoding`"):
        read_table(write(content.encode("cp1252")), text=["name"])


def test_a_value_that_first_appears_far_down_keeps_its_own_code(write):
    arms, wards = ["a", "b", ""] * 2000, ["x"] * 5999 + ["y"]
    table = read_table(write(arm=arms, ward=wards), text=["arm", "ward"])
    assert (table.strings("arm"), table.strings("ward")) == (arms, wards)


def test_optional_columns_and_the_exact_name(write):
    path = write("Site,se,SE\n A ,−1,5\nB,NA,6\n")
    table = read_table(path, text=["site"], numbers=["se", "n"], optional=["n"], settings=Settings())
    assert table.strings("site") == ["A", "B"]
    np.testing.assert_equal(table.numbers, {"se": [-1, np.nan]})


_NOTES = st.text('ab ,";\né', max_size=6)
_ROWS = st.lists(
    st.tuples(_NOTES, st.none() | st.floats(-1e9, 1e9), _NOTES.map("w{}".format), _NOTES), max_size=30
)


@given(rows=_ROWS, block=st.integers(8, 200), quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_any_csv_reads_back_wherever_its_blocks_end(tmp_path_factory, rows, block, quoting):
    written = io.StringIO()
    csv.writer(written, quoting=quoting).writerows([("before", "x", "word", "after"), *rows])
    path = tmp_path_factory.mktemp("csv") / "any.csv"
    path.write_bytes(written.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK", block)
        patch.setattr(delimited, "HEADER_ROWS", 1)
        table = read_table(path, numbers=["x"], text=["word"])
    np.testing.assert_array_equal(table.numbers["x"], np.array([row[1] for row in rows], dtype=float))
    assert table.strings("word") == [row[2].strip() for row in rows]
    heights = [1 + "".join(map(str, row)).count("\n") for row in rows]
    assert table.lines.tolist() == np.cumsum([2, *heights])[:-1].tolist()
