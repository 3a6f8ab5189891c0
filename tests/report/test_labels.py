"""A study's own words for its columns."""

import json
import re
from xml.etree import ElementTree

import pytest

from rifl.errors import InputError
from rifl.study import features
from rifl.study.labels import Naming
from rifl.verification import verify
from rifl.wire import keys
from tests import harness
from tests.wire.test_formats import plan_of

LABELS = {
    "died": "death",
    "drug": {"label": "Treatment", "levels": {"yes": "Aspirin", "no": "none"}},
    "age": {"label": "Age", "unit": "years"},
}
COVARIATES = [
    {"column": "drug", "levels": ["no", "yes"]},
    {"column": "age", "scale": 10},
    {"column": "age", "transform": "log"},
    {"column": "age", "name": "band", "cuts": [70]},
]


@pytest.mark.parametrize(
    ("labels", "terms"),
    [
        (
            LABELS,
            "Aspirin, against none|Age, per 10 years|log(Age), per unit|Age >=70, against <70|"
            "Aspirin (against none) by Age (per 10 years)",
        ),
        (
            {},
            "drug=yes, against no|age, per 10 units|log(age), per unit|band=>=70, against <70|"
            "drug=yes (against no) by age (per 10 units)",
        ),
    ],
)
def test_terms_read_in_the_studys_words_or_else_by_their_columns(labels, terms):
    model = harness.MODEL | {"covariates": COVARIATES, "interactions": [["drug", "age"]]}
    study = harness.study(model=model, labels=labels)
    naming = Naming(study.model, study.labels)
    assert [naming.term(term) for term in study.model.terms] == terms.split("|")
    assert naming.outcome == labels.get("died", "died")


@pytest.mark.parametrize(
    ("labels", "error"),
    [
        ({"Died": "death"}, "'Died' is neither an outcome nor a covariate; write one of died, drug and age"),
        ({"drug": {"levels": {"Y": "Aspirin"}}}, "'Y' is not a level of drug; write one of no and yes"),
        ({"age": {"levels": {"old": "Old"}}}, "remove `levels`"),
        ({"age": {"units": "years"}}, "labels.age.units: unknown field"),
    ],
)
def test_a_label_for_nothing_is_refused(labels, error):
    with pytest.raises(InputError, match=error):
        harness.study(labels=labels)


def test_only_a_study_with_labels_holds_them_and_needs_the_feature():
    plain, labelled = harness.study(), harness.study(labels=LABELS)
    assert "labels" not in json.loads(plan_of(plain).to_bytes())["study"]
    assert features.required(labelled) - features.required(plain) == {"labels"} <= features.FEATURES


def test_labels_change_no_noise_and_make_no_new_question(hospitals):
    sites = [hospitals.add() for _ in range(3)]
    results = []
    for labels in ({}, LABELS):
        created = hospitals.create(labels=labels)
        hospitals.run()
        results.append(hospitals.client.wait(created.id, timeout=120))
    plain, labelled = results
    assert all(site.protected for site in plain.sites)
    for ours, theirs in zip(plain.sites, labelled.sites, strict=True):
        assert ours.model_dump(exclude={"answers"}) == theirs.model_dump(exclude={"answers"})
    for ours, theirs in zip(plain.targets, labelled.targets, strict=True):
        assert ours.name == theirs.name
        assert [(s.estimate, s.se) for s in ours.sites] == [(s.estimate, s.se) for s in theirs.sites]
    assert len({release.question for release in sites[0].store.releases()}) == 1

    subject = "Aspirin, against none: odds ratio for death"
    assert labelled.records()[0]["label"] == subject
    assert "drug=yes, against no: odds ratio for died" in plain.summary()
    page = labelled.to_html()
    for words in (
        subject,
        "Age, per year",
        "Treatment: Aspirin",
        "Age (years), mean",
        "of death on Treatment and Age",
    ):
        assert words in page
    assert "drug" not in page + labelled.summary() and re.search(
        r"Study created on \d+ \w+ \d{4}. Report made", page
    )
    assert {"Aspirin, against none", "Odds ratio for death"} <= set(
        ElementTree.fromstring(labelled.plot_ladder().to_svg()).itertext()
    )

    bundle = hospitals.client.bundle(created.id)
    dated = verify(bundle, key=keys.follow(bundle.keys)[-1]).run.created_at
    assert dated == hospitals.client.plan(created.id).created_at
