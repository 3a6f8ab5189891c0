"""Whole studies in memory, with the check that the coordinator makes of each answer."""

from dataclasses import replace

import numpy as np
import pytest

from rifl import rounds
from rifl.analyses.kind import SiteRound
from rifl.analyses.table import kind_of, words_of
from rifl.disclosure.summaries import Headcount, OutcomeModels, Slopes
from rifl.errors import FitError, InputError
from rifl.models.sample import Sample
from rifl.pipeline.prepared import Prepared
from rifl.simulation.engine import simulate
from rifl.simulation.extended import TARGET, HighdimDesign, MaximinDesign, TreatmentDesign, consortium, design
from rifl.simulation.in_memory import simulated_protection
from rifl.study.study import Study
from rifl.wire.outbound import Answer, Reply

FIRST = "Hospital 01"
HIGHDIM = HighdimDesign(patients=120, sites=5, agreeing=4, shift=30, terms=130)
TATE = TreatmentDesign(patients=600, sites=5, agreeing=4, shift=10, target_patients=300, varies=1)
BINARY = replace(TATE, logistic=True, shift=5)
MAXIMIN = MaximinDesign(patients=300, terms=12, sites=3, spread=0.3, target_patients=300)
LASSO = replace(MAXIMIN, patients=100, terms=60)
KNOWN = {"covariance": np.eye(12).tolist()}
DESIGNS = {
    "highdim": HIGHDIM,
    "highdim logistic": replace(HIGHDIM, patients=300, terms=60, logistic=True, mean=2),
    "tate": TATE,
    "tate binary": BINARY,
    "maximin": MAXIMIN,
    "maximin pooled": replace(MAXIMIN, shifted=False),
    "maximin known": replace(MAXIMIN, shifted=False, options=KNOWN),
    "maximin lasso": LASSO,
    "maximin lasso pooled": replace(LASSO, shifted=False),
    "maximin lasso known": replace(MAXIMIN, shifted=False, options=KNOWN | {"fit": "lasso"}),
}
every_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)


def draw(design):
    return design.draw(np.random.default_rng(0))


def run(study, samples, change=lambda step, release: release, *, secret=None):
    """`change` may alter a site's release, or silence it with None. Refused answers are left out.

    Without a `secret`, answers are exact.
    """
    (analysis,), answers, notes, memories, refused = study.analyses, [], {}, {}, []
    kind = kind_of(analysis.kind)
    for round in range(1, len(study.schedule) + 1):
        given, shared = {}, {}
        for site in rounds.asked(study, samples, answers):
            protection = simulated_protection(analysis, site, secret, exact=secret is None)
            request = SiteRound(analysis, site, round, 0, protection, notes, memories.get(site, {}))
            header = {"study": "0" * 64, "round": round, "site": site}
            try:
                if release := change(request, kind.answer(request, Prepared.of(samples[site]))):
                    answer = Answer.read(
                        Answer(**header, replies=[Reply(summary=release.summary)]).to_bytes()
                    )
                    earlier = rounds.transcript(answers, 0)
                    kind.check(analysis, site, answer.replies[0].summary, release.shared, earlier)
                    given[site], memories[site] = answer, release.memory
                    shared |= {site: release.shared} if release.shared else {}
            except FitError as error:
                given[site] = Answer(**header, replies=[Reply(refusal=error.reason)])
            except InputError:
                refused.append((site, round))
        answers.append(given)
        notes = shared
    transcript = rounds.transcript(answers, 0)
    return kind.combine(analysis, sorted(samples), transcript, 0), transcript, refused


def standing(conclusion, site=FIRST):
    return next(found for found in conclusion.targets[0].sites if found.name == site)


@every_design
@pytest.mark.parametrize("secret", [None, 1])
def test_a_study_finds_the_truth(design, secret):
    conclusion, _, refused = run(design.study, draw(design), secret=secret)
    (target,) = conclusion.targets
    assert not refused
    assert target.counts.contributing == design.sites
    assert design.truth in target.interval
    assert target.estimate in target.interval
    assert conclusion.particulars.get("maximin") or target.resampled


@every_design
def test_a_site_may_drop_out_in_any_round(design):
    for last in range(1, len(design.study.schedule) + 1):
        conclusion, transcript, _ = run(
            design.study,
            draw(design),
            lambda s, r, last=last: None if s.site == FIRST and s.round >= last else r,
        )
        assert conclusion.targets[0].status == "ok"
        if FIRST not in transcript[-1] and (design.study.analysis.kind != "maximin" or last == 1):
            assert standing(conclusion).status == "missing"


@every_design
def test_a_misshapen_answer_is_refused_and_the_study_goes_on(design):
    def shorten(message):
        fields = {
            name: value[:-1] for name, value in message if isinstance(value, tuple) and name != "coefficients"
        }
        short = {"coefficients": ((0.0,), (0.0,))} if isinstance(message, OutcomeModels) else fields
        return message.model_copy(update=short)

    for spoil in (
        lambda r: replace(r, summary=shorten(r.summary), shared=r.shared and shorten(r.shared)),
        lambda r: replace(r, summary=Headcount(n=5), shared=None),
    ):
        conclusion, _, refused = run(
            design.study, draw(design), lambda s, r, f=spoil: f(r) if s.site == FIRST else r
        )
        assert [site for site, _ in refused] == [FIRST]
        assert conclusion.targets[0].status == "ok"


@every_design
def test_a_study_that_nobody_can_answer_ends_without_an_interval(design):
    samples = {site: sample.take(np.arange(8)) for site, sample in draw(design).items()}
    conclusion, transcript, _ = run(design.study, samples)
    assert {answer.refusal for answer in transcript[0].values()} == {"too_few_patients"}
    assert conclusion.targets[0].status == "too_few_sites"


@pytest.mark.parametrize("design", [TATE, BINARY, MAXIMIN, LASSO])
def test_a_small_target_declines(design):
    samples = draw(design)
    conclusion, transcript, _ = run(design.study, samples | {TARGET: samples[TARGET].take(np.arange(15))})
    assert [answers[TARGET].refusal for answers in transcript if TARGET in answers] == ["too_few_patients"]
    assert conclusion.targets[0].interval is None


@pytest.mark.parametrize("design", [HIGHDIM, TATE, LASSO])
def test_row_order_does_not_matter_and_repeated_patients_are_refused(design):
    samples = draw(design)
    backwards = {site: sample.take(np.arange(len(sample.y))[::-1]) for site, sample in samples.items()}
    one, other = (run(design.study, given)[0].targets[0].interval for given in (samples, backwards))
    assert (one.lower, one.upper) == pytest.approx((other.lower, other.upper), abs=1e-6)
    repeated = replace(samples[FIRST], patient=np.arange(design.patients) // 2)
    assert run(design.study, samples | {FIRST: repeated})[1][design is TATE][FIRST].refusal == "bad_data"


def test_distances_single_out_the_site_with_another_model():
    design = replace(HIGHDIM, patients=400)
    target = run(design.study, draw(design))[0].targets[0]
    distances = np.zeros((5, 5))
    distances[np.triu_indices(5, 1)] = target.pairs.model_z
    assert distances[:4, :4].max() < 2 < 4 < distances[:4, 4].min()


def test_terms_that_few_patients_have_stay_at_the_site():
    samples, sent = draw(HIGHDIM), {}
    x, y = samples[FIRST].x, samples[FIRST].y
    x[:, 20], x[:, 21], y[:3] = np.arange(120) < 3, 0, 50
    study = HIGHDIM.study.model_copy(update={"targets": ("x11", "x21")})
    conclusion = run(study, samples, lambda s, r: sent.setdefault((s.site, s.round), r))[0]
    assert sent[FIRST, 1].summary.omitted == {"x21": "too_few_patients"}
    assert (sent[FIRST, 1].shared.withheld, sent[FIRST, 1].shared.slopes[20]) == ((20, 21), 0)
    assert conclusion.targets[1].counts.ineligible == 1


def test_the_target_does_not_apply_a_steep_model():
    steep = OutcomeModels(coefficients=((-150, 50, *[0] * 9), (0,) * 11))
    conclusion, transcript, _ = run(
        BINARY.study,
        draw(BINARY),
        lambda s, r: replace(r, shared=steep) if (s.site, s.round) == (FIRST, 1) else r,
    )
    assert FIRST not in transcript[1][TARGET].summary.differences
    assert (standing(conclusion).status, conclusion.targets[0].status) == ("missing", "ok")


def test_the_target_does_not_apply_a_model_aimed_at_one_patient():
    design = replace(LASSO, target_patients=40)
    target = draw(design)[TARGET]
    aimed = Slopes(slopes=np.linalg.pinv(target.x - target.x.mean(axis=0))[:, 0].tolist())
    step = SiteRound(
        design.study.analyses[0], TARGET, 2, notes={"aimed": aimed, "plain": Slopes(slopes=[1] * 60)}
    )
    assert list(kind_of("maximin").answer(step, Prepared.of(target)).summary.vectors) == ["plain"]


def test_a_site_far_from_the_target_declines_and_the_rest_report_their_overlap():
    samples = draw(TATE)
    samples[FIRST].x[:, 3] += 2
    conclusion, transcript, _ = run(TATE.study, samples)
    assert transcript[1][FIRST].refusal == "no_overlap"
    overlap = [conclusion.diagnostics[f"Hospital 0{number}"]["effective_size"] for number in (2, 4)]
    assert 600 > overlap[0] > overlap[1] > 200  # only the first has the target's means


def test_maximin_follows_the_outcomes_units_and_its_model_has_the_estimate():
    design = replace(MAXIMIN, patients=2000, spread=0.02, shifted=False, options={"ridge": "auto"})
    samples = draw(design)
    rescaled = {site: Sample(sample.x, sample.y / 1000) for site, sample in samples.items()}
    one, other = (run(design.study, given)[0] for given in (samples, rescaled))
    assert one.particulars["maximin"].ridge == pytest.approx(other.particulars["maximin"].ridge * 1e6) != 0
    assert one.targets[0].interval.upper == pytest.approx(other.targets[0].interval.upper * 1000)
    assert np.diff(one.particulars["maximin"].predict([0 * design.loading, design.loading])) == pytest.approx(
        one.targets[0].estimate
    )
    assert sum(site["weight"] for site in one.diagnostics.values()) == pytest.approx(1)


@pytest.mark.parametrize("fit", ["least_squares", "lasso"])
def test_maximin_weighs_by_the_targets_covariance(fit):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, 3000, 12))
    samples = {site: Sample(x[j], rng.normal(x[j, :, j])) for j, site in enumerate((FIRST, "Other"))}
    samples[TARGET] = Sample(x[2] * np.r_[2, np.ones(11)], np.zeros(3000))
    conclusion = run(replace(MAXIMIN, options={"fit": fit}).study, samples)[0]
    assert standing(conclusion).weight == pytest.approx(0.2, abs=0.03)  # Gamma is diag(4, 1)


@pytest.mark.parametrize(
    ("design", "method"),
    [
        (replace(TATE, agreeing=3, target_patients=120), "guaranteed"),
        (replace(MAXIMIN, spread=0.02), "resampled"),
    ],
)
def test_intervals_cover(design, method):
    assert simulate(design, 120)[method].coverage > 0.9


@pytest.mark.parametrize(
    ("design", "change", "message"),
    [
        (HIGHDIM, {"targets": [{"squared_norm": True}]}, "linear combinations"),
        (HighdimDesign(), {"targets": None}, "list up to 200"),
        (HIGHDIM, {"agree_on": ["x1"]}, "agree_on"),
        (TATE, {"targets": ["x1"]}, "remove `targets`"),
        (TATE, {"analysis": {"kind": "tate", "target_site": "T", "treatment": "x1"}}, "two levels"),
        (BINARY, {"analysis": "maximin"}, "family gaussian"),
        (MAXIMIN, {"analysis": {"kind": "maximin", "covariance": [[1]]}}, "12 rows"),
        (MAXIMIN, {"analysis": {"kind": "maximin", "covariance": (-np.eye(12)).tolist()}}, "semi-definite"),
        (MAXIMIN, {"sites": [TARGET, *map(str, range(60))]}, "list fewer"),
    ],
)
def test_a_study_that_does_not_suit_its_analysis_says_what_to_change(design, change, message):
    with pytest.raises(InputError, match=message):
        Study.parse(design.study.model_dump() | change, "The study")


@pytest.mark.parametrize("analysis", ["highdim", "tate", "maximin"])
def test_each_analysis_has_a_demonstration_that_says_what_peers_see(analysis):
    study, tables, truth = consortium(analysis, 1)
    assert all("y" in table for site, table in tables.items() if site != study.target_site)
    assert "receive" in words_of(analysis).seen_by_peers(study.analyses[0])
    assert len(truth) == 1
    with pytest.raises(InputError, match="agreeing"):
        design(analysis, agreeing=2)
