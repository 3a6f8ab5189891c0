from rifl.results import version_1
from rifl.results.targets import Interval
from tests.inference.consortia import consortium, first, one_term

VOTES = ("resampled", "sites.score", "pairs", "comparators.vmc")


def test_only_what_version_1_worked_out_otherwise_is_skipped():
    def skipped(evidence, agree_on):
        return version_1.worked_out_otherwise(first(evidence, agree_on=agree_on), agree_on)

    assert skipped(consortium(0, 6, 3), "model") == skipped(consortium(0, 6), "target") == ()
    assert skipped(consortium(0, 2, 3), "target") == ()
    assert skipped(consortium(0, 6, 3), "target") == skipped(consortium(0, 6, 3), ["x1"]) == VOTES
    assert "tipping_point" in skipped(one_term([0, 10, 20]), "model")


def test_skipping_takes_nothing_else_on_trust():
    recomputed, other = first(consortium(0, 6, 3)), first(consortium(1, 6, 3))
    stated = version_1.as_version_1(recomputed, other, VOTES)
    assert (stated.resampled, stated.comparator("vmc")) == (other.resampled, other.comparator("vmc"))
    assert version_1.as_version_1(recomputed, stated, VOTES) == stated
    for field in ("interval", "target_alone"):
        forged = stated.model_copy(update={field: Interval(lower=1, upper=2)})
        assert version_1.as_version_1(recomputed, forged, VOTES) != forged
