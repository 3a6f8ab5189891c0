"""The same question of the same data gets the same noise, and any other gets its own."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from rifl.errors import InputError
from rifl.study.study import Study
from tests.disclosure.analyst import SURVIVAL, described, flag, hospital, model

TABLE = hospital(0)
TABLE["pressure"][5] = np.nan
AGE, LOG = {"column": "age"}, {"column": "pressure", "transform": "log"}
DRUG = flag("drug")
FAMILIES = {
    "logistic": {},
    "risk_ratio": {},
    "poisson": {"outcome": {"column": "days"}},
    "gaussian": {"outcome": {"column": "days"}},
    "cox": {"outcome": SURVIVAL},
}
EXACT = "[policy]\nexact = true"


def invariants(answer):
    """An answer's numbers, free of names, order and units."""
    coef, variances = np.array(answer["coef"]), np.diag(answer["cov"])
    shares = [[*row["levels"].values()] or [row["mean"] / row["sd"]] for row in answer["baseline"]]
    return [
        *(answer[name] or 0 for name in ("n", "events", "proportional_hazards_p")),
        answer["flow"]["missing"],
        *sorted(coef / np.sqrt(variances)),
        *sorted(variances * [answer["information"][term] for term in answer["terms"]]),
        *sorted(np.concatenate(shares)),
    ]


@pytest.mark.parametrize("fields", [{}, {"name": "Another"}, {"seed": 7}, {"alpha": 0.01}])
def test_asking_again(analyst, fields):
    asked = model(DRUG, AGE, LOG)
    assert analyst.ask([TABLE], asked, **fields) == analyst.ask([TABLE], asked)


@pytest.mark.parametrize("family", FAMILIES)
def test_names_order_and_units_gain_nothing(analyst, family):
    ways = [
        (DRUG, AGE, LOG),
        (LOG, DRUG, AGE),
        (DRUG | {"name": "z"}, {"column": "AGE", "name": "years"}, LOG),
        (DRUG, AGE | {"scale": 10}, LOG),
        (DRUG, AGE | {"center": 65}, LOG | {"center": 5}),
        (DRUG, AGE | {"center": 1e15}, LOG),  # subtracting this would round the ages
        (DRUG, AGE, LOG | {"transform": "log2"}),
    ]
    first, *others = analyst.ask_each(TABLE, [model(*way, family=family, **FAMILIES[family]) for way in ways])
    for other in others:
        assert_allclose(invariants(other), invariants(first), rtol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_row_order_and_file_format_gain_nothing(analyst, family):
    frame = pl.DataFrame(TABLE).fill_nan(None)
    files = [analyst.folder / name for name in ("a.csv", "b.tsv", "c.parquet")]
    frame.write_csv(files[0])
    frame.reverse().write_csv(files[1], separator="\t")
    frame.sample(fraction=1, shuffle=True, seed=0).cast({"pressure": pl.Int32}).write_parquet(files[2])
    first, *others = analyst.ask_files(files, model(DRUG, AGE, LOG, family=family, **FAMILIES[family]))
    for other in others:
        assert_allclose(invariants(other), invariants(first), rtol=1e-5)


def noise_on(analyst, tables, asked, **fields):
    """What was added to the first estimate, in standard deviations of that noise."""
    analyst.configure("")
    noisy = analyst.ask(tables, asked, **fields)
    analyst.configure(EXACT)
    pairs = zip(noisy, analyst.ask(tables, asked, **fields), strict=True)
    return np.array(
        [(a["coef"][0] - b["coef"][0]) / (a["cov"][0][0] - b["cov"][0][0]) ** 0.5 for a, b in pairs]
    )


def test_a_change_of_one_patient_gives_new_noise(analyst):
    before, *afters = (
        noise_on(
            analyst,
            [hospital(seed, **{"died": 0, "age": 60} | change) for seed in range(40)],
            model(DRUG, AGE),
        )
        for change in ({}, {"died": 1}, {"age": 60.1})
    )
    for after in afters:
        assert abs(np.corrcoef(before, after)[0, 1]) < 0.5


def test_effects_at_two_ages_do_not_share_their_noise(analyst):
    twins = AGE | {"name": "young", "center": 50}, AGE | {"name": "old", "center": 80}
    young, old = (
        noise_on(
            analyst,
            [TABLE],
            model(DRUG, flag("male"), *twins, interactions=[["drug", a], ["male", b]]),
            targets=["drug=1"],
        )
        for a, b in (("young", "old"), ("old", "young"))
    )
    assert young != pytest.approx(old)


def test_the_covariate_that_describes_a_column_is_part_of_the_question(analyst):
    """Or each order of many such twins would be a free look at the column's mean."""
    twins = AGE | {"name": "a", "range": [0, 120]}, AGE | {"name": "b", "range": [0, 121]}
    first, second = analyst.ask_each(
        TABLE, [model(DRUG, *twins), model(DRUG, *twins[::-1])], targets=["drug=1"]
    )
    assert first["coef"] != pytest.approx(second["coef"])


def test_another_first_row_for_one_patient_gives_new_noise(analyst):
    table = hospital(0) | {"id": np.arange(200) // 2}
    swapped = {name: column[[1, 0, *range(2, 200)]] for name, column in table.items()}
    first, second = analyst.ask([table, swapped], model(DRUG, AGE, patient="id"))
    change = 100 * (described(second, "age")["mean"] - described(first, "age")["mean"])
    assert change != pytest.approx(table["age"][1] - table["age"][0], rel=0.1)


def test_more_targets_tell_no_more_than_one_noisy_matrix(analyst):
    """Targets are no part of a question. Noise that varied with them would trace the outermost patients."""
    angles = np.linspace(0.1, 3, 30)
    a, b = np.cos(angles) / 20, np.sin(angles) / 10
    targets = [{"name": str(k), "weights": {"age": a[k], "pressure": b[k]}} for k in range(30)]
    (answer,) = analyst.ask([TABLE], model(AGE, "pressure"), targets=targets)
    variances, squares = (
        1 / np.array([*answer["information"].values()]),
        np.column_stack([a * a, a * b, b * b]),
    )
    assert_allclose(squares @ np.linalg.lstsq(squares, variances)[0], variances, rtol=1e-9)


def test_counts_add_up_and_their_noise_is_unbiased(analyst):
    tables = [hospital(seed, n=100 + seed) for seed in range(150)]
    answers = analyst.ask(tables, model(DRUG, {"column": "age", "cuts": [60, 70]}))
    errors = []
    for table, answer in zip(tables, answers, strict=True):
        drug, bands = ([*row["levels"].values()] for row in answer["baseline"])
        assert (
            sum(drug) == sum(bands) == answer["n"] == answer["flow"]["eligible"] - answer["flow"]["missing"]
        )
        exact = len(table["id"]), table["died"].sum(), 0, table["drug"].sum(), (table["age"] < 60).sum()
        errors.append(
            np.subtract((answer["n"], answer["events"], answer["flow"]["missing"], drug[1], bands[0]), exact)
        )
    assert_allclose(np.mean(errors, axis=0), 0, atol=0.6)
    assert_allclose(np.std(errors, axis=0), 2, rtol=0.25)  # a level also has its share of the noise on n


def test_a_sites_policy_can_choose_exact_answers(analyst):
    analyst.configure(EXACT)
    (answer,) = analyst.ask([TABLE], model(DRUG, AGE))
    assert (answer["protected"], answer["n"], answer["events"]) == (False, 200, TABLE["died"].sum())
    assert described(answer, "age")["mean"] == pytest.approx(TABLE["age"].mean())


@pytest.mark.parametrize("wish", [{"exact": True}, {"protected": False}, {"policy": {"exact": True}}])
@pytest.mark.parametrize("place", ["study", "model", "analysis"])
def test_a_study_cannot(wish, place):
    fields = {
        "study": wish,
        "model": {"model": model(AGE) | wish},
        "analysis": {"analysis": {"kind": "regression"} | wish},
    }
    with pytest.raises(InputError, match=next(iter(wish))):
        Study.parse({"name": "Test", "model": model(AGE)} | fields[place], "The study")
