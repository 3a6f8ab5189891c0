"""What leaves a site in the treatment-effect, high-dimensional and maximin studies."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import audit_extended
from rifl.analyses.kind import SiteRound
from rifl.analyses.maximin.noise import protect_population
from rifl.analyses.table import kind_of, words_of
from rifl.disclosure.noise import Noise
from rifl.disclosure.rules import rules_of
from rifl.disclosure.summaries import Slopes
from rifl.disclosure.vectors import protect_jointly
from rifl.errors import FitError
from rifl.models.population import describe_population
from rifl.models.sample import Sample
from rifl.pipeline.prepared import Prepared
from rifl.report.briefing import protection as protection_in_words
from rifl.simulation.extended import TARGET
from rifl.simulation.in_memory import answer_in_memory, simulated_protection
from rifl.study.study import Study
from tests.extended.test_studies import (
    BINARY,
    DESIGNS,
    FIRST,
    HIGHDIM,
    LASSO,
    MAXIMIN,
    TATE,
    draw,
    every_design,
    run,
)

ON_TARGETS = Study.parse(HIGHDIM.study.model_dump() | {"agree_on": "target"}, "The study")
JOINS = "one unusual patient joins"


def releases(study, samples, secret):
    sent = {}
    run(
        study, samples, lambda step, release: sent.setdefault((step.site, step.round), release), secret=secret
    )
    return sent


def refusal(design, samples, site, **options):
    transcript = answer_in_memory(design.study, samples, 1, **options)
    return [replies[site].refusal for replies in transcript if site in replies][-1]


@every_design
def test_every_number_has_noise_that_repeats_for_the_same_secret(design):
    samples = draw(design)
    exact, one, again = (releases(design.study, samples, secret) for secret in (None, 1, 1))
    assert one == again
    declared = kind_of(design.study.analysis.kind).messages(design.study.analyses[0])
    for step, release in one.items():
        for message in filter(None, (release.summary, release.shared)):
            assert any(issubclass(kind, type(message)) and rules_of(kind) for kind in declared)
        plain = audit_extended.fields(exact[step])
        for name, values in audit_extended.fields(release).items():
            if name not in ("n", audit_extended.EXACT):
                assert not np.isclose(values, plain[name], rtol=1e-9, atol=0)[values != 0].any(), (step, name)

    sizes = {
        (site, part.n) for (site, _), r in one.items() for part in (r.summary, r.shared) if hasattr(part, "n")
    }
    assert len(sizes) == len(samples)  # each site gives one size, however often
    assert any(n != len(samples[site].y) for site, n in sizes)


def test_a_lassos_slopes_have_noise_besides_that_of_the_secret_folds():
    (analysis,), sample = LASSO.study.analyses, draw(LASSO)[FIRST]
    protection = simulated_protection(analysis, FIRST, 1)
    one, other = (
        kind_of("maximin").answer(SiteRound(analysis, FIRST, 1, 0, protection, notes), Prepared.of(sample))
        for notes in ({}, {"peer": Slopes(slopes=[1])})  # the same folds, and other noise
    )
    slopes, others = np.array(one.summary.slopes), np.array(other.summary.slopes)
    assert ((slopes != others) == (slopes != 0)).all()
    assert one.memory["lasso"] == [one.summary.intercept, *one.shared.slopes]


def test_another_model_from_a_peer_gets_other_noise():
    (analysis,), target = MAXIMIN.study.analyses, draw(MAXIMIN)[TARGET]
    request = SiteRound(analysis, TARGET, 2, protection=simulated_protection(analysis, TARGET, 1))
    one, other = (
        kind_of("maximin")
        .answer(replace(request, notes={FIRST: Slopes(slopes=[b] * 12)}), Prepared.of(target))
        .summary
        for b in (1, 1 + 1e-9)
    )
    assert np.abs(np.subtract(one.vectors[FIRST], other.vectors[FIRST])).max() > 0.01


def test_the_stated_covariance_counts_the_noise_though_it_be_singular():
    moves = np.array([[1.0, 0], [1, 0], [0.5, 1], [0, 0]]) @ np.random.default_rng(0).normal(size=(2, 30))
    cov = moves @ moves.T
    found = [protect_jointly(np.zeros(4), cov, [moves], Noise((b"",)).about(k)) for k in range(2000)]
    values, stated = map(np.array, zip(*found, strict=True))
    added = stated.mean(axis=0) - cov
    assert np.cov(values.T) == pytest.approx(added, abs=0.1 * added.max())
    assert (values[:, 0] != values[:, 1]).all()
    assert not values[:, 3].any()


def test_a_populations_covariance_counts_the_noise_on_its_vectors():
    rng = np.random.default_rng(0)
    x, slopes = rng.normal(size=(400, 60)), rng.normal(1, 1, (2, 60))
    vectors, cov = describe_population(x := x - x.mean(axis=0), slopes)
    found = [protect_population(x, slopes, vectors, cov, Noise((b"",)).about(k)) for k in range(400)]
    errors = [slopes @ (noisy - vectors).T for noisy, _ in found]
    added = np.var([(error + error.T)[np.triu_indices(2)] / 2 for error in errors], axis=0)
    stated = np.mean([stated for _, stated in found], axis=0).diagonal()
    assert (added > 0.3 * cov.diagonal()).all()
    assert (stated / (cov.diagonal() + added) > 0.95).all()
    assert (stated / (cov.diagonal() + added) < 1.5).all()


def test_sites_that_agree_on_the_targets_alone_share_no_model():
    sent = releases(ON_TARGETS, draw(HIGHDIM), 1)
    assert not any(release.shared for release in sent.values())
    assert sent[FIRST, 2].summary.halves == {}
    assert not words_of("highdim").seen_by_peers(ON_TARGETS.analyses[0])
    assert HIGHDIM.truth in run(ON_TARGETS, draw(HIGHDIM), secret=1)[0].targets[0].interval


@pytest.mark.parametrize("name", [*DESIGNS, "on targets"])
def test_the_approval_screen_names_what_is_exact(name):
    words = protection_in_words(DESIGNS[name].study if name in DESIGNS else ON_TARGETS, exact=False)
    if "highdim" in name or "lasso" in name:
        assert words.endswith("EXACT: which terms a lasso kept in its model (their slopes carry noise).")
    else:
        assert words.startswith("Every number carries random noise")


@pytest.mark.parametrize("design", [TATE, HIGHDIM, MAXIMIN, LASSO])
def test_an_outcome_that_one_patient_dominates_is_declined(design):
    samples = draw(design)
    samples[FIRST].y[0] = 1000
    assert refusal(design, samples, FIRST) == "dominated"


@pytest.mark.parametrize("design", [TATE, MAXIMIN])
@pytest.mark.parametrize("site", [FIRST, TARGET])
def test_columns_that_differ_for_one_patient_or_none_get_one_code(design, site):
    samples = draw(design)
    samples[site].x[:, 4] = samples[site].x[:, 3]
    for differing in (0, 1):
        samples[site].x[:differing, 4] += 1
        assert refusal(design, samples, site) == "rare_terms"


def test_an_empty_cell_of_an_arm_is_not_given_away():
    fields = BINARY.study.model_dump()
    fields["model"]["estimator"] = "ml"
    study, samples = Study.parse(fields, "The study"), draw(BINARY)
    x, y = samples[FIRST].x, samples[FIRST].y
    x[:, 9] = x[:, 9] > 1
    samples[FIRST] = Sample(x, y * (1 - x[:, 9] * x[:, 10]))
    codes = [answer_in_memory(study, samples, 1, exact=exact)[0][FIRST].refusal for exact in (True, False)]
    assert codes == ["separation", None]


def test_the_least_effective_arm_is_blurred():
    samples, codes = draw(TATE), set()
    samples[FIRST] = samples[FIRST].take(np.arange(400))
    for shift in np.arange(0.5, 1.5, 0.02):  # to where exact answers only just go on
        moved = replace(samples[FIRST], x=samples[FIRST].x + shift * np.eye(11)[3])
        sites = {FIRST: moved, TARGET: samples[TARGET]}
        effect = answer_in_memory(TATE.study, sites, 0, exact=True)[1][FIRST].summary
        if min(effect.effective_treated, effect.effective_untreated) < 24:
            break
    (analysis,), notes = TATE.study.analyses, {TARGET: releases(TATE.study, sites, None)[TARGET, 1].shared}
    for secret in range(20):
        request = SiteRound(analysis, FIRST, 2, 0, simulated_protection(analysis, FIRST, secret), notes)
        try:
            codes.add(kind_of("tate").answer(request, Prepared.of(moved)).summary.kind)
        except FitError as error:
            codes.add(error.reason)
    assert codes == {"treatment_effect", "no_overlap"}


@pytest.mark.parametrize(
    "case",
    [
        "binary tate, target",
        "tate, effect",
        "highdim, distances",
        "maximin, least squares",
        "maximin, population",
    ],
)
def test_an_analyst_who_knows_the_rest_cannot_be_sure_of_one_patient(case):
    case = audit_extended.cases(400)[case]
    protected = audit_extended.audit(case, JOINS, 6, np.random.default_rng(1), draws=25)
    assert max(protected.values()) <= audit_extended.MOST_AUC[JOINS]
    bare = audit_extended.audit(case, JOINS, 2, np.random.default_rng(1), draws=8, noisy=False)
    assert np.median(list(bare.values())) == 1
