"""The wording, read back against the fields that it describes."""

import csv
import math
import re
from collections import Counter
from functools import cache

import numpy as np
import pytest

import rifl
from rifl.report import methods, tables
from rifl.report.wording import differences, explanations, finding
from rifl.results import version_1
from tests.report.samples import changed

SEEDS = range(120)
NUMBER = r"-?\d[\d.]*(?:e[-+]\d+)?"


@cache
def drawn(seed):
    """A simulated consortium of any size and temper, with its forms: a site's copy, and version 1's."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    sites, terms = pick(3, 4, 5, 7, 9, 12), pick(1, 2, 3)
    sizes = np.round(50 * np.exp(pick(0.2, 4) * rng.random(sites)))
    errors = np.outer(2 / np.sqrt(sizes), np.ones(terms))
    scatter = np.array([pick(1, 1, 2.5, 9) for _ in range(terms)])
    estimates = [pick(0, 0.15, -0.3, 0.8) for _ in range(terms)] + scatter * errors * rng.normal(
        size=errors.shape
    )
    estimates[: pick(0, 0, 1)] += 2
    available = rng.random(errors.shape) > pick(0, 0, 0.2, 0.55)
    available[0, 0] = True
    result = rifl.combine(
        estimates,
        [np.diag(row**2) for row in errors],
        n=sizes,
        available=available,
        scale=pick("log odds ratio", "log odds ratio", "difference", None),
        majority=pick(None, None, 0.75, sites, {"patients": 0.5}, {"patients": 0.6}),
        agree_on=pick("target", "model"),
        simultaneous=pick(False, False, True),
        resamples=100,
    )
    first = [version_1.as_version_1(target, target, ()) for target in result.targets]
    return result, result.for_site(pick(*result.sites).name), changed(result, targets=tuple(first))


def reads_as(text, value, result):
    """Whether `text` is `value`, to the digits that it has."""
    shown = math.exp(value) if result.measure.endswith("ratio") else value
    digits, _, exponent = text.partition("e")
    return abs(float(text) - shown) <= 0.501 * 10 ** (int(exponent or 0) - len(digits.partition(".")[2]))


def check_headline(result, target, text):
    lead, basis = target.headline or target.interval, target.headline and target.headline.basis
    quoted = re.search(rf"95% ([a-z-]+) interval ({NUMBER}) to ({NUMBER}?)[).] ?", text)
    assert bool(quoted) == bool(lead)
    if lead:
        assert quoted[1] == {"both": "guaranteed-and-middle", "middle": "middle"}.get(basis, "guaranteed")
        assert reads_as(quoted[2], lead.lower, result) and reads_as(quoted[3].rstrip("."), lead.upper, result)
        assert ("simultaneous" in text) == result.simultaneous
    scaled = result.measure != "estimate"
    assert ("which shows an effect" in text) == bool(scaled and lead and 0 not in lead)
    assert ("may be no effect" in text) == bool(scaled and lead and 0 in lead)
    assert ("interval is above" in text) == bool(scaled and lead and lead.lower > 0)
    assert ("effect at the median site" in text) == (scaled and basis == "middle")
    assert ("stands clear" in text) == (basis == "guaranteed")
    assert ("is in doubt" in text) == (basis == "both")
    assert ("There is no majority" in text) == ("data contradict" in text) == (target.status == "no_majority")
    assert "do not contradict" not in text or (target.status == "ok" and basis != "both")
    assert ("Not robust" in text) == bool(target.pool)
    assert ("the whole majority" in text) == (
        target.status == "too_few_sites" and target.counts.contributing > 2
    )
    assert ("other terms that fail" in text) == (target.contradicted == "other_terms")
    assert ("on this effect itself" in text) == (target.contradicted == "target")
    assert ("could be the majority" in text) == bool(target.smallest_majority)
    if basis == "middle":
        assert ("contributing sites alone" in text) == lead.contributors_only


def check_tipping(result, target, text):
    leaves_out = {point.may_differ: 0 not in point for point in target.curve}
    assert not re.search(r"[Uu]p to 0 |under 0%", text)
    if "Tipping point" in text:
        assert target.status == "ok" and result.measure != "estimate"
        assert ("did not assume this" in text) == ("which shows an effect" not in text)
    if found := re.search(r"up to (\d+) of the (\d+) sites may differ(, but not (\d+))?", text):
        assert leaves_out[int(found[1])] and int(found[2]) == target.counts.roster - target.counts.ineligible
        assert not found[3] or not leaves_out[int(found[4])]
    if "only if all" in text:
        assert [differ for differ, left_out in leaves_out.items() if left_out] == [0]
    if found := re.search(r"sites with under (\d+)% of them", text):
        assert int(found[1]) == round(100 * target.tipping_share)
    if "would not show an effect either" in text:
        assert not any(leaves_out.values()) and target.tipping_share is None


def check_all_targets(result):
    text, leads = finding.other_targets(result), [t.headline or t.interval for t in result.targets]
    if found := re.search(r"Of (\d+) targets?( with an interval)?, (\w+) shows? an effect", text):
        assert result.measure != "estimate" and int(found[1]) == sum(map(bool, leads))
        assert bool(found[2]) == (None in leads)
        assert found[3] == str(sum(0 not in lead for lead in leads if lead) or "none")
    if differences.who_stands_apart(result).endswith("shown to stand apart."):
        assert all(
            t.status == "ok" and all(s.plausible is not False for s in t.sites) for t in result.targets
        )
    paragraph, statuses = methods.paragraph(result), {target.status for target in result.targets}
    assert ("The majority stood clear." in paragraph) == all(
        t.headline and t.headline.basis == "guaranteed" for t in result.targets
    )
    assert ("middle interval" in paragraph) == any(target.headline for target in result.targets)
    explained = " ".join(explanations.needed(result))
    assert ("Resampled:" in explained) == any(target.resampled for target in result.targets)
    assert ("No majority:" in explained) == ("no_majority" in statuses)


@pytest.mark.parametrize("seeds", [SEEDS[part::4] for part in range(4)])
def test_no_sentence_contradicts_a_field(seeds):
    for result in (form for seed in seeds for form in drawn(seed)):
        records = csv.DictReader(result.to_csv().splitlines())
        for target, record in zip(result.targets, records, strict=True):
            text = " ".join(finding.about(result, target))
            check_headline(result, target, text)
            check_tipping(result, target, text)
            assert (record["shows_effect"] == "True") == ("which shows an effect" in text)
            marked = [row for row in tables.ladder(result, target).rows if "[assumed]" in row[0]]
            assert len(marked) == bool(target.ladder and target.counts.contributing)
            for _, cell in marked:
                assert (" to " in cell) == (target.status == "ok")
        check_all_targets(result)


def test_every_form_can_be_shown_and_a_copy_names_no_other_site():
    for result in (form for seed in SEEDS[:30] for form in drawn(seed)):
        for text in (result.summary(), result.to_html(), result._repr_html_()):
            assert not re.search(r"\bNone\b|\bnan\b", text)
            assert not result.only_site or set(re.findall(r"site \d+", text)) == {result.only_site}


def test_the_draws_reach_every_kind_of_finding():
    kinds = Counter(
        (t.status, t.headline and t.headline.basis, t.contradicted, bool(t.pool))
        for seed in SEEDS
        for t in drawn(seed)[0].targets
    )
    assert len(kinds) == 7 and min(kinds.values()) >= 2, kinds
