"""Each way in which release 0.1.0 described one patient, tried on simulated hospitals.

On exact answers each guess is right nearly every time. Noise as large as a patient's influence leaves an
analyst better than a coin, but far from sure.
"""

from itertools import product

import numpy as np
import pytest

from tests.disclosure.analyst import SURVIVAL, described, flag, hospital, model, status

SEEDS = range(40)
COINS = [seed % 2 for seed in SEEDS]
MOST_RIGHT = 0.85  # of guesses at a coin
MOST_EXACT = 0.4  # of guesses at a number
USUAL = flag("drug"), flag("male"), "age"


def right(guesses, truths=COINS):
    return np.mean([guess == truth for guess, truth in zip(guesses, truths, strict=True)])


def pull(before, after):
    """Inverse covariance times the change in coefficients: a patient's centred row times their residual."""
    terms = before["terms"]
    change = np.array([after["coef"][after["terms"].index(term)] for term in terms]) - before["coef"]
    return dict(zip(terms, np.linalg.solve(before["cov"], change), strict=True))


def guesses_of_sex(befores, afters):
    """The analyst knows that the patient had the drug, which gives the sign of their residual."""
    rows = map(pull, befores, afters)
    return [row["male=1"] * row["drug=1"] > 0 for row in rows]


def treated(**first):
    """The first patient had the drug, and a coin gave their sex."""
    return [hospital(seed, drug=1, male=coin, **first) for seed, coin in enumerate(COINS)]


def test_a_covariate_that_one_patient_has(analyst):
    tables = treated(transplant=1)
    plain = analyst.ask(tables, model(*USUAL, estimator="ml"))
    adjusted = analyst.ask(tables, model(*USUAL, flag("transplant"), estimator="ml"))
    assert right(guesses_of_sex(plain, adjusted)) < MOST_RIGHT


def test_two_horizons_with_one_death_between(analyst):
    tables = treated(died=1)
    for table in tables:
        table["days"][np.isin(table["days"], [29, 30])] = 31
        table["days"][0] = 29
    answers = (
        analyst.ask(tables, model(*USUAL, family="cox", outcome=SURVIVAL | {"horizon": h})) for h in (28, 30)
    )
    assert right(guesses_of_sex(*answers)) < MOST_RIGHT


def test_the_patient_whom_two_subgroups_leave_over(analyst):
    tables = [hospital(seed, male=9) for seed in SEEDS]
    groups = [], [{"column": "male", "one_of": ["0"]}], [{"column": "male", "one_of": ["1"]}]
    everyone, women, men = (
        np.array(
            [a["n"] * described(a, "age")["mean"] for a in analyst.ask(tables, model("age"), include=group)]
        )
        for group in groups
    )
    errors = everyone - women - men - [table["age"][0] for table in tables]
    assert np.mean(abs(errors) < 5) < MOST_EXACT


def test_a_late_death(analyst):
    analyst.configure('identifier = "id"')
    before, after = (analyst.ask(treated(died=died), model(*USUAL)) for died in (0, 1))
    assert right(guesses_of_sex(before, after)) < MOST_RIGHT


def test_twelve_who_join_of_whom_one_has_a_trait(analyst):
    analyst.configure('identifier = "id"')
    later = [hospital(seed, psychiatric=1, died=coin) for seed, coin in enumerate(COINS)]
    for table in later:
        table["psychiatric"][1:12] = 0
    earlier = [{name: column[12:] for name, column in table.items()} for table in later]
    before, after = (analyst.ask(tables, model(flag("psychiatric"), "age")) for tables in (earlier, later))

    def log_odds(answer):
        """Among those with the trait, from the odds ratio and the margins."""
        share = described(answer, "psychiatric")["levels"]["1"] / answer["n"]
        odds = np.linspace(-4, 2, 6001)
        risk = share / (1 + np.exp(-odds)) + (1 - share) / (1 + np.exp(answer["coef"][0] - odds))
        return odds[np.searchsorted(risk, answer["events"] / answer["n"])]

    assert right([log_odds(b) > log_odds(a) for a, b in zip(before, after, strict=True)]) < MOST_RIGHT


@pytest.mark.parametrize(
    ("with_them", "without"),
    [
        ({"column": "age", "cuts": [90]}, {"column": "age", "cuts": [91]}),
        (flag("diabetes"), flag("metformin")),
    ],
)
def test_two_exposures_that_differ_in_one_patient(analyst, with_them, without):
    tables = [hospital(seed, age=90, diabetes=1, died=coin) for seed, coin in enumerate(COINS)]
    for table in tables:
        table["age"][1:40] = 95
        table["metformin"] = np.append(0, table["diabetes"][1:])
    first, second = (analyst.ask(tables, model(exposure, "pressure")) for exposure in (with_them, without))
    assert right([a["coef"][0] > b["coef"][0] for a, b in zip(first, second, strict=True)]) < MOST_RIGHT


def test_two_ranges_with_one_patient_between(analyst):
    tables = [hospital(seed, age=104, psychiatric=coin) for seed, coin in enumerate(COINS)]
    wide, narrow = (
        analyst.ask(tables, model({"column": "age", "range": [0, top]}, outcome={"column": "psychiatric"}))
        for top in (110, 100)
    )
    assert right([a["events"] > b["events"] for a, b in zip(wide, narrow, strict=True)]) < MOST_RIGHT


def test_weights_that_are_one_for_all_but_one(analyst):
    tables = [table | {"weight": 1 + table["weight"]} for table in treated(weight=1)]
    plain, weighted = (
        analyst.ask(tables, model(*USUAL, estimator="ml", weights=w)) for w in (None, "weight")
    )
    assert right(guesses_of_sex(plain, weighted)) < MOST_RIGHT


def scored():
    """A score of 0 to 5, which is 3 for only one patient or two."""
    tables = [hospital(seed) for seed in SEEDS]
    for seed, (table, coin) in enumerate(zip(tables, COINS, strict=True)):
        table["risk score"] = np.random.default_rng(seed).choice([0, 1, 2, 4, 5], 200)
        table["risk score"][: 1 + coin] = 3
    return tables


def test_a_rare_score_under_three_transforms(analyst):
    scores, transforms = np.arange(6), (None, "log1p", "sqrt")
    powers = [scores**0, *(f**k for f in (scores, np.log1p(scores), np.sqrt(scores)) for k in (1, 2))]
    answers = (analyst.ask(scored(), model({"column": "risk score", "transform": t})) for t in transforms)

    def threes(*answers):
        """Each mean and SD is one linear equation in the six counts."""
        sums = [n := answers[0]["n"]]
        for row in (answer["baseline"][0] for answer in answers):
            sums += [n * row["mean"], (n - 1) * row["sd"] ** 2 + n * row["mean"] ** 2]
        return np.linalg.lstsq(powers, sums)[0][3]

    assert right([count > 1.5 for count in map(threes, *answers)]) < MOST_RIGHT


def test_a_rare_score_under_two_spellings(analyst):
    twice = model({"column": "risk score", "cuts": [3]}, {"column": "risk  score", "cuts": [4]}, "age")

    def threes(answer):
        levels = {name: count for row in answer["baseline"] for name, count in row["levels"].items()}
        return levels[">=3"] - levels.get(">=4", np.nan)

    assert right([threes(answer) > 1.5 for answer in analyst.ask(scored(), twice)]) < MOST_RIGHT


def test_the_covariance_of_a_category_with_a_rare_level(analyst):
    tables = [hospital(seed) for seed in SEEDS]
    for table, coin in zip(tables, COINS, strict=True):
        table["stage"] = np.append([2, 2, 2], 1 - table["drug"][3:])
        table["died"][:3] = coin
    answers = analyst.ask(tables, model({"column": "stage", "levels": ["0", "1", "2"]}, estimator="ml"))

    def rare_level(answer):
        """Its patients and deaths: what is left by the two-by-two table that best gives the estimate."""
        reference = described(answer, "stage")["levels"]["0"]
        size, deaths, a = np.array([*product(range(1, 5), range(5), range(1, reference))]).T
        c = answer["events"] - deaths - a
        b, d = reference - a, answer["n"] - reference - size - c
        with np.errstate(all="ignore"):
            misfit = abs(np.log(b * c / (a * d)) - answer["coef"][0])
            misfit += abs(1 / a + 1 / b + 1 / c + 1 / d - answer["cov"][0][0])
        return size[np.nanargmin(misfit)], deaths[np.nanargmin(misfit)]

    assert right(map(rare_level, answers), [(3, 3 * coin) for coin in COINS]) < MOST_EXACT


def test_an_outcome_that_is_zero_for_all_but_two(analyst):
    tables = treated(transfused=4000)
    for table in tables:
        table["transfused"][1] = 250
    answers = analyst.ask(
        tables, model(*USUAL, family="gaussian", outcome={"column": "transfused"}, variance="model")
    )
    guesses = [a["status"] == "ok" and np.linalg.solve(a["cov"], a["coef"])[1] > 0 for a in answers]
    assert right(guesses) < MOST_RIGHT


def test_the_codes_of_an_absent_level_and_a_rare_one(analyst):
    tables = [hospital(seed, age=101, male=1) for seed in SEEDS[:20]]
    bands = model("pressure", {"column": "age", "cuts": [100]})
    women, men = (analyst.ask(tables, bands, include=[{"column": "male", "one_of": [sex]}]) for sex in "01")
    assert [*map(status, women)] == [*map(status, men)]
    assert all("age=>=100" in answer["omitted"] for answer in men)


@pytest.mark.parametrize(
    "role",
    [
        {"family": "gaussian", "outcome": {"column": "age"}, "offset": {"column": "id"}},
        {"weights": "id"},
        {"family": "cox", "outcome": {"column": "psychiatric", "time": "id"}},
    ],
    ids=["offset", "weights", "time"],
)
def test_the_identifier_as_a_value(analyst, role):
    analyst.configure('identifier = "id"')
    (answer,) = analyst.ask([hospital(0)], model(flag("drug"), "pressure", **role))
    assert answer == {"status": "declined", "reason": "not_permitted"}


def test_a_fault_that_only_the_dead_have(analyst):
    tables = [hospital(seed, male=9, died=1) for seed in SEEDS[:5]]
    by_sex = model(flag("male"), "age", outcome={"column": "psychiatric"})
    survivors, dead = (analyst.ask(tables, by_sex, include=[{"column": "died", "one_of": [d]}]) for d in "01")
    assert [answer.get("reason") for answer in survivors + dead] == ["bad_data"] * 10
