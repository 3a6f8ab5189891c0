"""The coordinator's step: sources' estimates, correlated through the target's sample."""

from collections.abc import Sequence

import numpy as np

from rifl.analyses import exchange
from rifl.analyses.exchange import all_of_length, assumption_of, expect, require, summaries
from rifl.analyses.kind import Conclusion, Transcript
from rifl.analyses.tate.terms import confounder_terms, is_logistic
from rifl.disclosure.summaries import (
    Headcount,
    OutcomeModels,
    Shared,
    Summary,
    TargetMeans,
    TargetMoments,
    TreatmentEffect,
)
from rifl.inference.inputs import Evidence, Outputs
from rifl.study.analysis import Analysis

TARGET_NAME = "treatment effect"
OVERLAP = {"effective_size", "effective_treated", "effective_untreated", "extreme_propensities"}


def check(
    analysis: Analysis, site: str, summary: Summary, shared: Shared | None, earlier: Transcript
) -> None:
    terms = len(confounder_terms(analysis))
    if site == analysis.target_site:
        moments, note = expect(summary, TargetMoments), expect(shared, TargetMeans)
        sources = summaries(earlier[0], Headcount).keys() if earlier else set()
        require(moments.differences.keys() == note.gradients.keys() <= sources, "the sources' models only")
        require(note.suits(terms), "one mean for each term")
        exchange.require_covariance(moments.covariance, len(moments.differences) + terms)
    elif not earlier:
        expect(summary, Headcount)
        coefficients = expect(shared, OutcomeModels).coefficients
        require(all_of_length(coefficients, terms + 1), "a constant, and one coefficient for each term")
    else:
        slopes = expect(summary, TreatmentEffect).sensitivity
        require(len(slopes) == terms, "one slope for each term")
        (moments,) = summaries(earlier[-1], TargetMoments).values()
        variances = [row[-1] for row in moments.covariance[-terms:]]
        require(float(np.square(slopes) @ variances) < 1e50, "slopes of a plausible size")
        require(shared is None, "no note in the last round")


def combine(analysis: Analysis, roster: Sequence[str], transcript: Transcript, seed: int) -> Conclusion:
    from rifl.inference.engine import infer  # a site never needs it

    evidence, outputs = gather(analysis, roster, transcript), Outputs(resamples=analysis.resamples)
    targets = infer(evidence, None, assumption_of(analysis), seed, outputs)
    effects = summaries(transcript[-1], TreatmentEffect)
    return Conclusion("difference", targets, {s: e.model_dump(include=OVERLAP) for s, e in effects.items()})


def gather(analysis: Analysis, roster: Sequence[str], transcript: Transcript) -> Evidence:
    """Each source's estimate, and the covariance that they owe to sharing one target sample."""
    sources = [site for site in roster if site != analysis.target_site]
    target = next(iter(summaries(transcript[-2], TargetMoments).values()), None)
    effects = summaries(transcript[-1], TreatmentEffect)
    differences = target.differences if target else {}
    covariance = exchange.from_triangle(target.covariance if target else ())
    values, errors, weights = np.zeros((3, len(sources)))
    loadings = np.zeros((len(sources), len(covariance)))  # on the target's differences and means
    for row, site in enumerate(sources):
        if (effect := effects.get(site)) and (site in differences or not is_logistic(analysis)):
            values[row], errors[row] = differences.get(site, 0) + effect.estimate.value, effect.estimate.se
            loadings[row] = [*(site == other for other in sorted(differences)), *effect.sensitivity]
            # Proportional to the information, but free of the outcomes.
            weights[row] = 1 / (1 / effect.effective_treated + 1 / effect.effective_untreated)
    sizes = {site: s.n for site, s in (summaries(transcript[0], Headcount) | effects).items()}
    return Evidence(
        sites=sources,
        terms=[TARGET_NAME],
        estimates=values[:, None],
        covariances=errors[:, None, None] ** 2,
        available=errors[:, None] > 0,
        ineligible=np.array([[exchange.ineligible(site, transcript)] for site in sources]),
        sizes=np.array([sizes.get(site, np.nan) for site in sources]),
        weights=weights,
        shared=loadings @ covariance @ loadings.T,
    )
