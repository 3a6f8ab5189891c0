"""Every number of a description carries noise, and respelling a question gains none anew."""

import numpy as np
import pytest

from rifl.disclosure.description import count_sd
from tests.paper.offline import drafts, run, study_of

ARM, STAGE = {"column": "arm", "levels": ["a", "b"]}, {"column": "stage", "levels": ["1", "2", "3"]}
DIED = {"column": "died", "time": "days"}


def hospital(seed=0, n=200):
    rng = np.random.default_rng(seed)
    return {
        "arm": rng.choice(["a", "b"], n),
        "age": rng.uniform(30, 90, n).round(),
        "stage": rng.integers(1, 4, n),
        "died": rng.integers(2, size=n),
        "days": rng.integers(1, 100, n),
    }


def described(columns=({"column": "age"}, STAGE), **fields):
    model = {"family": "cox", "outcome": DIED}
    return study_of(
        **{"analysis": {"kind": "description", "columns": columns}, "arm": ARM, "model": model} | fields
    )


def numbers(value):
    if isinstance(value, dict):
        return numbers(list(value.values()))
    if isinstance(value, list | tuple):
        return [number for part in value for number in numbers(part)]
    return [value] if type(value) in (int, float) else []


def released(study, table, **options):
    return np.array(numbers(drafts(study, table, **options)[0].reply.summary.model_dump()))


def test_every_number_has_unbiased_noise():
    study, table = described(include=[{"column": "age", "min": 35}, {"column": "age", "max": 85}]), hospital()
    exact = released(study, table, exact=True)
    errors = np.array([released(study, table, secret=bytes([at])) for at in range(80)]) - exact
    spread = errors.std(axis=0)
    assert (np.abs(errors.mean(axis=0)) < 4 * spread / 80**0.5).all()
    assert spread[exact == exact.round()].min() > 0.75 * count_sd(1)


def test_a_longer_table_has_more_noise_in_each_count():
    table = hospital() | {f"x{at}": hospital(at)["stage"] for at in range(72)}
    study = described([STAGE | {"column": f"x{at}"} for at in range(72)])
    errors = released(study, table) - released(study, table, exact=True)
    assert errors.std() == pytest.approx(3 * count_sd(1), rel=0.15)


def test_a_column_is_described_once_whatever_it_is_called_and_a_small_arm_not_at_all():
    table = hospital()
    table["arm"][:2] = "c"
    study = described([{"column": "age"}, {"column": "AGE "}], arm=ARM | {"levels": ["a", "b", "c"]})
    first, _, small = drafts(study, table)[0].reply.summary.arms
    assert list(first.columns) == ["age"]
    assert (small.columns, small.outcome, small.follow_up) == ({}, None, None)


def test_which_small_arms_are_described_does_not_rank_their_sizes():
    levels = [str(at) for at in range(25)]
    table = hospital(n=225) | {"arm": np.repeat(levels, 9)}
    study = described([STAGE], arm=ARM | {"levels": levels})
    verdicts = [
        {bool(arm.columns) for arm in drafts(study, table, secret=bytes([at]))[0].reply.summary.arms}
        for at in range(8)
    ]
    assert {True, False} in verdicts


def test_an_outlier_is_pulled_in_so_that_no_number_shows_its_size():
    def costs(outlier):
        table = hospital() | {"cost": np.r_[outlier, hospital(1)["age"][1:]]}
        summary = drafts(described([{"column": "cost"}]), table, accept={"far_values": True})[0].reply.summary
        return [arm.columns["cost"] for arm in summary.arms]

    for cost in (*costs(1e4), *costs(1e9)):
        assert cost.limited and 50 < cost.mean < 70 and 200 < cost.variance < 400


def test_rare_events_keep_their_rate_and_their_mean():
    def rare(seed):
        rng = np.random.default_rng(seed)
        died = rng.random(200) < 0.025
        days = np.where(died, rng.integers(1, 30, 200), 30)
        return {"died": 1 * died, "days": days, "falls": rng.poisson(0.025, 200)}

    tables = {str(seed): rare(seed) for seed in range(20)}
    study = described([{"column": "falls"}], arm=None)
    exact, noisy = (run(study, tables, exact=exact).analyses[0].description for exact in (True, False))
    assert noisy.rates[0].person_time == pytest.approx(exact.rates[0].person_time, rel=0.02)
    assert noisy.columns[0].overall.mean == pytest.approx(exact.columns[0].overall.mean, abs=0.006)
    assert noisy.columns[0].overall.sites == 20


def test_the_patients_of_small_arms_are_accounted_for():
    tables = {site: hospital(at) for at, site in enumerate("ABC")}
    tables["C"]["arm"][6:] = "a"
    rows = run(described([STAGE]), tables, exact=True).exhibits()["Table 1"].content.rows
    assert rows[-1][:3] == ["stage: withheld, in small arms", "0", str((tables["C"]["arm"] == "b").sum())]


def test_a_question_keeps_its_answer_under_another_spelling_and_no_other_question_shares_it():
    def answer(outcome, stage=STAGE):
        model = {"family": "logistic", "outcome": outcome, "covariates": [ARM, stage]}
        return drafts(study_of(model=model, targets=["arm=b"]), table)[0].reply.summary.coef

    table = hospital() | {"grade": hospital(1)["stage"], "fell": hospital(2)["died"]}
    grade = {"column": "grade", "event_value": [2, 3], "non_event_value": 1}
    assert answer(grade) == answer(grade | {"event_value": [3, 2], "non_event_value": ["1"]})
    assert answer(grade) == answer(grade, STAGE | {"levels": ["x", "2", "3"], "merge": {"x": 1}})
    # Equal answers would show that no patient has grade 4.
    assert answer(grade) != answer(grade | {"event_value": [2, 3, 4]})
    parts = [{"column": "died"}, {"column": "fell"}]
    assert answer({"any_of": parts}) == answer({"any_of": parts[::-1], "name": "Either"})


def test_another_order_of_criteria_is_another_question_for_the_flow():
    criteria = [{"column": "age", "min": 40}, {"column": "stage", "one_of": [1, 2]}]
    one, other = (drafts(described(include=order), hospital())[0] for order in (criteria, criteria[::-1]))
    assert one.release.question != other.release.question


def test_where_a_protocol_has_a_description_no_other_analysis_describes_again():
    model = {"family": "cox", "outcome": DIED, "covariates": [ARM, {"column": "age"}]}
    analyses = [{"name": "Effect", "subgroups": [STAGE]}, {"name": "Table 1", "analysis": "description"}]
    replies = drafts(study_of(model=model, arm="arm", analyses=analyses), hospital(n=400))
    assert len(replies) == 5 and all(d.reply.summary and not d.reply.baseline for d in replies)


def test_analyses_of_the_same_patients_and_covariates_share_one_baseline():
    model = {"family": "cox", "outcome": DIED, "covariates": [ARM, {"column": "age"}]}
    own = [
        {},
        {"model": {"covariates": [ARM]}},
        {"role": "primary"},
        {"include": [{"column": "age", "min": 50}]},
    ]
    study = study_of(model=model, analyses=[{"name": str(at), **fields} for at, fields in enumerate(own)])
    assert [bool(draft.reply.baseline) for draft in drafts(study, hospital())] == [True, False, True, True]


def test_a_site_s_copy_describes_that_site_alone():
    result = run(described(), {site: hospital(at, 100 * at) for at, site in enumerate("ABC", start=1)})
    copy = result.for_site("A")
    assert abs(sum(result.analyses[0].description.n) - 600) < 15
    assert abs(sum(copy.analyses[0].description.n) - 100) < 8 and copy.analyses[0].by_site == {}


@pytest.mark.parametrize(("sites", "shown"), [("ABC", "Too few sites"), ("ABCD", "patients at 4 sites")])
def test_readers_get_a_description_only_where_it_blends_enough_sites(sites, shown):
    copy = run(described(), {f"Site {name}": hospital(at) for at, name in enumerate(sites)}).for_readers()
    text = " ".join(copy.summary().split())
    assert shown in text and "this site" not in text.lower() and "Site A" not in copy.model_dump_json()
