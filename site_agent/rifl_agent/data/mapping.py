"""Which of a table's columns and codes may be the study's. These are proposals, for a person to judge."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment

from rifl import limits
from rifl.errors import AbsentColumnsError, InputError
from rifl.study.expectations import Expectation
from rifl.study.variables import Use
from rifl.tables.codes import Lookup
from rifl.tables.dates import readings
from rifl.tables.doubts import Doubt
from rifl.tables.request import fold, local_names
from rifl.tables.table import UNKNOWN, Table
from rifl_agent.data.reading import read
from rifl_agent.storage.source import Source

MOST_COLUMNS = 2000  # of the table
LEAST_LIKENESS = 0.6
SHOWN = 20  # values of a column

_SAME_COLUMN = (
    "sex gender geschlecht sexe sexo sesso geslacht",
    "age alter edad eta leeftijd",
    "died death dead deceased mortality verstorben tod deces muerte",
    "treatment arm rx trt therapy behandlung traitement",
    "days time followup futime tage jours dias",
    "weight gewicht poids peso",
    "height groesse taille altura",
)
_SAME_VALUE = (
    "1 y yes ja oui si sí j dead died deceased death event positive pos present",
    "0 n no nein non nee alive living censored negative neg absent",
    "m male man männlich masculin masculino homme hombre",
    "f w female woman weiblich féminin femenino femme mujer",
)
_NO_VALUE = (
    "unknown",
    "unk",
    "unbekannt",
    "inconnu",
    "missing",
    "n/a",
    "nd",
    "not done",
    "not known",
    "-",
    "--",
)


@dataclass(frozen=True)
class Proposal:
    column: str  # the study's
    local: str | None = None
    is_new: bool = False  # whether `columns` needs an entry
    codes: dict[str, str] = field(default_factory=dict)
    undecided: tuple[str, ...] = ()
    """Local values that only a person can explain; or, with no `local`, columns that could be this one."""


def propose(
    expected: Mapping[str, Expectation], titles: Mapping[str, str], source: Source, folder: Path
) -> list[Proposal]:
    """`titles` are the study's own words for its columns."""
    table = _whole_table(expected, source, folder)
    by_name = {fold(name): name for name in table.text}
    known = {
        c: by_name[fold(name)] for c, name in local_names(expected, source).items() if fold(name) in by_name
    }
    wanted = [column for column in expected if column not in known]
    if len(wanted) > limits.TERMS:
        raise InputError(
            f"The table lacks over {limits.TERMS} of the study's columns. Check that it is the one."
        )
    spare = [name for name in table.text if name not in known.values()]
    suits = np.array([[_suitability(table, name, expected[c]) for name in spare] for c in wanted])
    alike = np.array([[_likeness([c, titles.get(c, c)], name) for name in spare] for c in wanted])
    scores = np.where(suits > 0, np.maximum(alike, (suits == 1) * LEAST_LIKENESS) + suits / 10, 0)
    scores = np.where(scores >= LEAST_LIKENESS + 0.05, scores, 0).reshape(len(wanted), len(spare))
    guessed = {
        wanted[row]: spare[at]
        for row, at in zip(*linear_sum_assignment(scores, maximize=True), strict=True)
        if scores[row, at] and np.count_nonzero(scores[row] == scores[row, at]) == 1
    }
    proposals = []
    for column, expectation in expected.items():
        if local := known.get(column) or guessed.get(column):
            codes, undecided = _codes(table, local, expectation, Lookup(_own_codes(source, column)))
            proposals.append(Proposal(column, local, column in guessed, codes, undecided))
        else:
            row = wanted.index(column)
            ranked = np.argsort(-(alike[row] + suits[row]), kind="stable")
            others = [spare[at] for at in ranked if suits[row, at] and spare[at] not in guessed.values()]
            proposals.append(Proposal(column, undecided=tuple(others[:5])))
    return proposals


def _whole_table(expected: Iterable[str], source: Source, folder: Path) -> Table:
    """Every column, as text and under its own name."""
    accept = dict.fromkeys(get_args(Doubt), True)
    bare = source.model_copy(update={"columns": {}, "codes": {}, "identifier": None, "accept": accept})
    header: Sequence[str] = ()
    try:  # no table has the last name, so the reader says which it has
        read([Use(name, True) for name in (*local_names(expected, source).values(), "\0")], bare, folder)
    except AbsentColumnsError as error:
        header = error.header
    if len(header) > MOST_COLUMNS:
        raise InputError(f"The table has over {MOST_COLUMNS:,} columns. Map an export with fewer.")
    folded = [fold(name) for name in header]
    return read([Use(name, True) for name in header if folded.count(fold(name)) == 1], bare, folder)


def _own_codes(source: Source, column: str) -> dict[str, str]:
    return next((codes for name, codes in source.codes.items() if fold(name) == fold(column)), {})


def _given(table: Table, name: str) -> pl.Series:
    return table.text[name].values.filter(table.identities(name).is_not_null())


def _is_number(values: pl.Series) -> pl.Series:
    return values.str.contains(r"^[+−-]?[\d\s'.,]*\d([eE][+-]?\d+)?$|^(?i:true|false)$")


def _suitability(table: Table, name: str, expected: Expectation) -> float:
    """0 if the column's values rule it out, and 1 if they alone point to it."""
    values = _given(table, name)
    if not len(values):
        return 0
    if expected.kind == "date":
        days = readings(values.head(200), table.settings.date_format)[0][1]
        return 0.5 if np.isnan(days).mean() < 0.2 else 0
    if expected.kind == "number":
        return 0.5 * (_is_number(values).sum() > 0.7 * len(values))
    if expected.kind == "group" or not expected.closed:
        return 0.5
    if len(values) > 2 * len(expected.values) + 4:
        return 0
    found = {_meaning(value, expected.values) for value in values.to_list()} - {""}
    telling = not {*map(fold, expected.values)} <= {*" ".join(_SAME_VALUE[:2]).split(), *"23456789"}
    return 1 if telling and found == set(expected.values) else 0.5


def _likeness(names: Sequence[str], local: str) -> float:
    theirs = _words(local)
    best = 0.0
    for ours in filter(None, map(_words, names)):
        best = max(best, SequenceMatcher(None, "".join(ours), "".join(theirs)).ratio() ** 2)
        shared = {*map(_concept, ours)} & {*map(_concept, theirs)}
        if shared and len(shared) == min(len(set(ours)), len(set(theirs))):
            best = max(best, 0.6 + 0.3 * len(shared) / max(len(ours), len(theirs)))
    return best


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def _concept(word: str, groups: Sequence[str] = _SAME_COLUMN) -> str:
    return next((group for group in groups if word in group.split()), word)


def _meaning(value: str, levels: Sequence[str]) -> str | None:
    """The one level that it may stand for; "" for none. Codes such as 1 and 2 say nothing by themselves."""
    if (level := Lookup({level: level for level in levels}).get(value)) is not None:
        return level
    word = fold(value)
    found = [level for level in levels if _concept(fold(level), _SAME_VALUE) == _concept(word, _SAME_VALUE)]
    if not found and word in _NO_VALUE:
        return ""
    if not found and word.isalpha():
        found = [level for level in levels if fold(level).startswith(word) or word.startswith(fold(level))]
    return found[0] if len(found) == 1 else None


def _codes(
    table: Table, name: str, expected: Expectation, listed: Lookup[str]
) -> tuple[dict[str, str], tuple[str, ...]]:
    values, rows = table.text[name]
    if expected.kind == "number":
        odd = (~_is_number(values) & table.identities(name).is_not_null()).to_numpy()
    elif expected.kind == "category":
        odd = np.zeros(len(values), np.bool_)
        odd[rows[table.levels(name, expected.values) == UNKNOWN]] = True
    else:
        return {}, ()
    counts, labels = np.bincount(rows, minlength=len(values)), Lookup(table.origin.labels.get(name, {}))
    commonest = (values[int(at)] for at in np.argsort(-counts, kind="stable") if odd[at])
    unexplained = [value for value in commonest if listed.get(value) is None][: limits.LEVELS]
    meanings = {value: _meaning(labels.get(value) or value, expected.values) for value in unexplained}
    if expected.closed and any(value.isdigit() and meanings[value] is None for value in unexplained):
        # Where 2 has no meaning, 1 need not mean "yes".
        meanings |= {value: None for value in unexplained if value.isdigit() and not labels.get(value)}
    codes = {value: meaning for value, meaning in meanings.items() if meaning is not None}
    undecided = [value for value in unexplained if value not in codes] if expected.closed else []
    return codes, tuple(undecided[:SHOWN])
