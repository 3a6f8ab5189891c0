import re
import tomllib
from pathlib import Path

import pytest

from rifl.errors import InputError
from rifl.study.study import Study
from rifl.study.template import TEMPLATE
from rifl_agent.storage.source import Source
from tests.harness import MODEL

EVERY_OPTION = re.sub(r"(?m)^( *)# ", r"\1", TEMPLATE)
DOCS = Path(__file__).parents[2] / "docs"


def examples(page):
    return re.findall(r"```toml\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)


@pytest.mark.parametrize("text", [TEMPLATE, EVERY_OPTION, *examples("study-file.md")], ids=len)
def test_a_study_survives_round_trips(text):
    study = Study.from_text(text.replace("undecided = true", ""))
    assert study == Study.parse(study.model_dump(), "A dump") == Study.from_text(study.to_bytes().decode())


def test_the_documented_sources_are_valid():
    tables = [
        table for text in examples("data-sources.md") for table in tomllib.loads(text)["datasets"].values()
    ]
    assert len([Source.parse(table, "The manual") for table in tables]) >= 2


def test_every_column_that_is_read_is_listed():
    columns = "AGE RSBP RDELAY TD ENTRY DAYS WEIGHT RXASP STYPE DIED WARD PATIENT GLUCOSE RCONSC SEX"
    assert set(Study.from_text(EVERY_OPTION).columns_at("Bern")) == set(columns.split())


def test_a_copy_has_its_own_terms():
    model = Study.from_text(TEMPLATE).model
    assert model.model_copy(update={"covariates": model.covariates[1:]}).term_names == ("AGE",)


def covariate(**fields):
    return {"model.covariates": [{"column": "A", **fields}]}


def categories(count, levels):
    return {"model.covariates": [{"column": f"C{at}", "levels": list(range(levels))} for at in range(count)]}


FAULTS = [
    (covariate(type="categorical"), "model.covariates[0]: a category needs two or more `levels`"),
    (covariate(levels=["a", "a"]), "model.covariates[0]: 'a' appears twice"),
    (covariate(type="numeric", levels=[1, 2]), "model.covariates[0]: remove `levels`"),
    (covariate(levels=[1, 2], transform="log"), "model.covariates[0]: remove `transform`"),
    (covariate(cuts=[5, 5]), "model.covariates[0].cuts: each number must be greater"),
    (covariate(cuts=[5], scale=2), "model.covariates[0]: remove `scale`"),
    (covariate(range=[9, 1]), "model.covariates[0].range: each number"),
    (covariate(transform="__import__('os')"), "model.covariates[0].transform: Input should be 'log'"),
    (covariate(level=[1, 2]), "model.covariates[0].level: unknown field"),
    (covariate(column="DIED"), "model: remove `covariates[0]`"),
    (covariate(column="A" * 200, levels=[1, 2]), "model: the term"),
    ({"model.covariates": []}, "model.covariates: list at least one"),
    ({"model.covariates": [{"column": "A"}] * 2}, "model.covariates: 'A' appears twice"),
    (
        {"model.covariates": [{"column": "A", "levels": [0, 1]}, {"column": "A=1"}]},
        "model: 'A=1' appears twice",
    ),
    ({"model.interactions": [["AGE", "age"]]}, "model: interactions[0]: 'age' is not a covariate"),
    ({"model.interactions": [["AGE", "AGE"]]}, "model: interactions[0]: name two covariates"),
    ({"model.interactions": [["AGE", "RXASP"], ["RXASP", "AGE"]]}, "model: ('AGE', 'RXASP') appears twice"),
    (categories(2, 200) | {"model.interactions": [["C0", "C1"]]}, "model: 39,999 terms are more than 10,000"),
    (categories(2, 102), "model: a regression takes up to 200 terms"),
    ({"model.outcome": {"column": "DIED"}}, "model.outcome: this family needs `time`"),
    ({"model.outcome.end_date": "END"}, "model.outcome: remove `end_date`"),
    ({"model.outcome": {"column": "DIED", "end_date": "END"}}, "model.outcome: give both"),
    ({"model.outcome.event_value": 0}, "model.outcome: `event_value` and `non_event_value` are both"),
    ({"model.family": "logistic"}, "model.outcome: remove `time`"),
    (
        {"model.family": "poisson", "model.outcome": {"column": "N"}, "model.strata": "S"},
        "model: remove `strata`",
    ),
    ({"model.cluster": "C", "model.variance": "model"}, "model: remove `variance`"),
    ({"analysis": "highdim"}, "a highdim study needs the family"),
    (
        {"targets": ["AGE", "RXASP"]},
        "targets[1]: 'RXASP' is not a term of the model; write one such as 'RXASP=Y'",
    ),
    ({"targets": ["AGE", "AGE"]}, "targets: 'AGE' appears twice"),
    ({"targets": [3]}, "targets[0]: Input should be a valid string"),
    ({"targets": [{"name": "sum"}]}, "targets[0].weights: Field required"),
    ({"targets": [{"name": "sum", "weights": {"AGE": 0}}]}, "targets[0].weights: the largest weight"),
    ({"targets": [{"name": "sum", "weights": {"X": 1}}]}, "targets[0].weights: 'X' is not a term"),
    ({"targets": [{"squared_norm": "AGE"}]}, "targets[0].squared_norm: write true or a list"),
    ({"agree_on": "AGE"}, 'agree_on: write "model", "target" or a list'),
    ({"agree_on": ["X"]}, "agree_on: 'X' is not a term"),
    ({"agree_on": []}, "agree_on: the list is empty"),
    ({"majority": {"sites": 3, "share": 0.8}}, "majority: give only one"),
    ({"majority": {"sites": 3}, "sites": ["A", "B"]}, "majority.sites: 3 is more than the 2"),
    ({"model": None}, "give a `model`, or a list of `analyses`"),
    ({"model": None, "analyses": [{"name": "A"}]}, "analyses[0]: give a `model`"),
    ({"analyses": [{"name": "A"}, {"name": "A"}]}, "'A' appears twice; rename"),
    ({"analyses": [{"name": "A", "targets": ["X"]}]}, "analyses[0]: targets[0]: 'X' is not a term"),
    ({"analyses": [{"name": "A", "sites": ["X"]}]}, "analyses[0].sites: unknown field"),
    (
        {"analyses": [{"name": "A"}, {"name": "B", "analysis": "highdim", "model": MODEL}]},
        "analyses[1]: it takes several rounds",
    ),
    (
        {"sites": [*"ABC"], "analyses": [{"name": "A"}, {"name": "B", "majority": {"sites": 4}}]},
        "analyses[1]: majority.sites: 4 is more than the 3",
    ),
    (
        {"analyses": [{"name": "A"}, {"name": "B", "model": {"covariates": [{}] * 201}}]},
        "analyses: `analyses[1]` has over 200 covariates",
    ),
    ({"model.family": "weibull"}, "model.family: write one of 'logistic'"),
    ({"sites": ["A", "A"]}, "sites: 'A' appears twice"),
    ({"deadline": "a week"}, "deadline: write a whole number and a unit"),
    ({"include": [{"column": "AGE"}]}, "include[0]: give either"),
    ({"include": [{"column": "AGE", "min": 2, "max": 1}]}, "include[0]: `min` is above `max`"),
]


@pytest.mark.parametrize(("changes", "start"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_one_fault_gives_one_error_at_its_field(changes, start):
    study = tomllib.loads(TEMPLATE)
    for path, value in changes.items():
        *tables, field = path.split(".")
        table = study
        for name in tables:
            table = table[name]
        table[field] = value
    with pytest.raises(InputError) as caught:
        Study.parse(study, "It")
    message = str(caught.value).removeprefix("It is not valid: ")
    assert message.startswith(start)
    assert not re.search(r"; [\w.\[\]'-]+: ", message)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('name = "é"'.encode("cp1252"), "Save it as UTF-8"),
        (b"name = ", "not valid TOML"),
        (b"name = " + b"[" * 5000, "not valid TOML"),
        (b'{"name": ', "Invalid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_explained(write, content, cause):
    with pytest.raises(InputError, match=cause):
        Study.from_file(write(content, "study.toml"))


def test_a_file_from_notepad(write):
    assert Study.from_file(write(TEMPLATE.replace("\n", "\r\n").encode("utf-8-sig"))) == Study.from_text(
        TEMPLATE
    )
