"""The study form, in a browser without scripts."""

import random
import re
import tomllib
from pathlib import Path

import pytest

from rifl.study.study import Study
from rifl_server.console.forms import study as fields
from rifl_server.console.forms import text
from tests.report.samples import HOSTILE
from tests.server.support import make_study, unique

NEW = "/studies/new"
DOCUMENTED = [
    block
    for page in sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
    for block in re.findall(r"```toml\n(name = .*?)```", page.read_text("utf-8"), re.DOTALL)
    if "family" in block
]
EXAMPLE = next(block for block in DOCUMENTED if "Earlier fracture" in block)
TYPED = {
    "model.family": "logistic",
    "model.outcome.column": "died",
    "model.covariates.0.column": "drug",
    "model.covariates.0.levels": "no, yes",
    "majority": "{}",
}


@pytest.fixture(scope="module")
def sites(coordinator):
    return coordinator.sites(3)


def in_the_form(operator, written):
    return operator.press(operator.open("/studies/file"), NEW, text=written, do="switch")


def as_a_study(operator, page, changes=()):
    return Study.from_text(operator.press(page, NEW, changes, do="download").reply.text)


def created(coordinator, page):
    assert not page.invalid, page.words
    return coordinator.client.plan(page.reply.url.path.rpartition("/")[2]).study


def test_every_documented_study_goes_into_the_form_and_comes_out_the_same(operator):
    assert len(DOCUMENTED) > 10
    for written in DOCUMENTED:
        page = in_the_form(operator, written)
        assert "text" not in page.forms[NEW]
        assert as_a_study(operator, page).analyses == Study.from_text(written).analyses, written
        assert as_a_study(operator, page).labels == Study.from_text(written).labels


def test_the_worked_example_needs_hardly_any_further_settings(operator):
    further = [v for name, v in in_the_form(operator, EXAMPLE).forms[NEW].items() if "further" in name and v]
    assert [tomllib.loads(one) for one in further] == [
        {"model": {"outcome": {"missing_value": False}}},
        {"analysis": {"columns": []}},
    ]


def test_odd_text_survives_the_form_and_the_file():
    rng = random.Random(1)
    pieces = [*HOSTILE, ",", '"', " = ", "=", "{", "true", "#", "\\", "\u202e", "\u00a0", "é", "1", " "]
    for _ in range(300):
        a, b, c = (f"{at}{''.join(rng.choices(pieces, k=3))}x"[:200] for at in "abc")
        covariate = {"column": a, "levels": [b, c], "merge": {b: [a, b]}, "missing_value": "9"}
        document = {
            "name": a,
            "description": f"\n{b}\t\n",
            "model": {
                "family": "logistic",
                "outcome": {"column": b, "event_value": c},
                "covariates": [covariate],
            },
            "include": [{"column": c, "min": rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20)}],
            "labels": {a: {"levels": {b: c}}},
            "majority": {"patients": 0.6, "sizes": {a: 5}},
            "sites": [a, b, c],
        }
        reading = fields.read(fields.entries_of(document))
        assert reading.as_a(Study) == Study.from_text(text.written(document)) == Study.parse(document, "It")


def test_a_copy_keeps_every_part(coordinator, operator, sites):
    analyses = [{"name": "A"}, {"name": "B", "model": {"cluster": None, "outcome": {"missing_value": None}}}]
    model = {
        "family": "logistic",
        "outcome": {"column": "died", "missing_value": "9"},
        "covariates": [
            {"column": "x", "levels": ["a, b", "c"]},
            {"column": "y", "knots": [1, 2, 3], "at": [1.5]},
        ],
        "cluster": "ward",
        "estimator": "ml",
    }
    targets = [{"name": "Twice", "weights": {"x=c": 2}}]
    study = make_study(sites, model=model, analyses=analyses, targets=targets, seed=7, majority={"sites": 3})
    page = operator.open(NEW, copy=coordinator.client.create_study(study).id)
    copy = created(coordinator, operator.press(page, NEW, name="A copy", do="create"))
    assert (copy.name, copy.seed, copy.sites, copy.analyses) == ("A copy", 7, study.sites, study.analyses)


def test_a_study_too_wide_for_rows_is_copied_whole(coordinator, operator, sites):
    study = make_study(sites, terms=300, analysis="highdim", targets=["x0"])
    assert as_a_study(operator, operator.open(NEW, copy=coordinator.client.create_study(study).id)) == study


def test_a_study_is_built_previewed_and_created_once(coordinator, operator, sites):
    name, ticks = unique("Typed"), {f"sites#{at}": site.name for at, site in enumerate(sites)}
    page = operator.press(operator.open(NEW), NEW, TYPED | ticks, name=name, ethics="REC 7", do="add include")
    assert page.focus == "include.0.column" and not page.invalid
    page = operator.press(page, NEW, {"include.0.column": "gone", "include.0.min": "1"}, do="add include")
    page = operator.press(
        page, NEW, {"include.1.column": "age", "include.1.min": "18"}, do="remove include.0"
    )
    page = operator.press(page, NEW, sizes="900, 400, 80", event_rate="0.2", do="preview")
    for words in ("Patients whose age", "How died depends on drug", "REC 7", "3 sites with 1,380 patients"):
        assert words in page.words

    asked = [operator.press(page, NEW, do="feasibility") for _ in range(2)]
    assert "The sites have been asked" in asked[1].words and asked[1].forms[NEW] == page.forms[NEW]
    first = operator.press(page, NEW, do="create")
    coordinator.client.cancel(first.reply.url.path.rpartition("/")[2])
    assert operator.press(page, NEW, do="create").reply.url == first.reply.url
    assert operator.press(page, NEW, alpha="0.1", do="create").reply.url != first.reply.url
    assert [s.name for s in coordinator.client.studies() if name in s.name] == [
        name,
        name,
        f"Feasibility: {name}",
    ]
    study = created(coordinator, first)
    assert ([c.column for c in study.include], len(study.sites), len(study.model.covariates)) == (
        ["age"],
        3,
        1,
    )


@pytest.mark.parametrize(
    ("changes", "blamed"),
    [
        ({"name": ""}, "name"),
        ({"majority": ""}, "majority"),
        ({"alpha": "5%"}, "alpha"),
        ({"deadline": "a week"}, "deadline"),
        ({"quorum": "999"}, "quorum"),
        ({"sites#0": "Nowhere"}, "sites"),
        ({"targets": "drug=maybe"}, "targets"),
        ({"model.family": ""}, "model.family"),
        ({"model.family": "cox"}, "model.outcome.time"),
        ({"model.outcome.column": ""}, "model.outcome.column"),
        ({"model.outcome.horizon": "30"}, "model.outcome.horizon"),
        ({"model.covariates.0.levels": "no, no"}, "model.covariates.0.levels"),
        ({"model.covariates.0.levels": 'no, "yes'}, "model.covariates.0.levels"),
        ({"model.covariates.0.scale": "10"}, "model.covariates.0.scale"),
        ({"model.covariates.0.further": "levels = [1, 2]"}, "model.covariates.0.further"),
        ({"model.covariates.2": "", "model.covariates.2.cuts": "3"}, "model.covariates.2.column"),
        ({"model.interactions": "drug, sex"}, "model.interactions"),
        ({"further": "sed = 1"}, "further"),
        ({"further": "= 1"}, "further"),
        ({"arm.column": "sex"}, "arm.levels"),
        ({"analyses.0": "", "analyses.0.name": "A", "analyses.0.like": "B"}, "analyses.0.like"),
        ({"labels.0": "", "labels.0.label": "Death"}, "labels.0.of"),
        ({"labels.0": "", "labels.0.of": "dead", "labels.0.label": "Death"}, "labels.0.of"),
    ],
)
@pytest.mark.usefixtures("sites")
def test_an_error_stands_at_its_field_and_every_entry_is_kept(operator, changes, blamed):
    typed = TYPED | {"name": "<b>", "share_estimates": "true", "agree_on": "model"} | changes
    page = operator.press(operator.open(NEW), NEW, typed, do="create")
    assert (page.reply.status_code, page.invalid, page.focus) == (422, [blamed], blamed), page.words[:600]
    kept = {name.partition("#")[0]: value for name, value in page.forms[NEW].items()}
    assert all(kept[name.partition("#")[0]] == value for name, value in typed.items())


@pytest.mark.parametrize(
    "written",
    [
        'name = 5\nmodel = "x"\nlabels = [1]\nanalyses = [1, {}]\nsites = 2020-01-01\nmajority = 1979-05-27',
        'majority = {}\narm = 1\nanalysis = [1]\n[model]\ncovariates = "age"\ninteractions = [1, "a"]',
    ],
)
def test_a_file_that_is_no_study_yet_loses_nothing_in_the_form(operator, written):
    page = in_the_form(operator, written)
    assert tomllib.loads(operator.press(page, NEW, do="download").reply.text) == tomllib.loads(written)
    assert operator.press(page, NEW, do="preview").reply.status_code == 422


@pytest.mark.parametrize("written", ["= 1", '{"name": "\\ud800"}', "a = " + "[" * 300 + "]" * 300])
def test_a_file_that_cannot_be_read_stays_a_file(operator, written):
    page = in_the_form(operator, written)
    assert (page.invalid, page.forms[NEW]["text"]) == (["text"], written)


@pytest.mark.usefixtures("sites")
def test_a_draft_outlasts_its_session_but_is_not_sent_by_it(coordinator, operator):
    name, page = unique("Late"), operator.open(NEW)
    operator.post("/sign-in", data={"token": coordinator.profile.token})
    page = operator.press(page, NEW, TYPED, name=name, do="create")
    assert page.reply.status_code == 403 and name not in [
        study.name for study in coordinator.client.studies()
    ]
    assert created(coordinator, operator.press(page, NEW, do="create")).name == name
