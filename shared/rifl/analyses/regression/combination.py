"""The coordinator's step: line the sites' terms up, and infer each target."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from rifl.analyses.exchange import assumption_of, summaries
from rifl.analyses.kind import Conclusion, Transcript
from rifl.arrays import Floats
from rifl.disclosure.refusals import INELIGIBLE
from rifl.disclosure.summaries import RegressionSummary, Shared, Summary
from rifl.errors import InputError
from rifl.inference import inputs
from rifl.inference.checks import check_site
from rifl.study.analysis import Analysis
from rifl.study.targets import Combination, SquaredNorm, StatedTarget, name_of
from rifl.text import listing
from rifl.wire.outbound import Reply


def check(
    analysis: Analysis, site: str, summary: Summary, shared: Shared | None, earlier: Transcript
) -> None:
    if not isinstance(summary, RegressionSummary) or shared is not None:
        raise InputError(f"{site} must answer a regression study with a regression summary alone.")
    given = [*summary.terms, *summary.omitted]
    if len(set(given)) < len(given) or not {*analysis.needed_terms} <= {*given} <= {
        *analysis.model.term_names
    }:
        raise InputError(
            f"{site} must give or omit each term that the study needs, once, and no foreign one."
        )
    if {len(summary.coef), len(summary.cov), *map(len, summary.cov)} != {len(summary.terms)}:
        raise InputError(
            f"{site} must give one coefficient, and one covariance row and column, for each term."
        )
    if summary.n < 1 or summary.events == 0:
        raise InputError(f"{site} gave a fit without patients, or without events.")
    check_site(site, np.array(summary.coef), np.array(summary.cov))


def combine(
    analysis: Analysis,
    roster: Sequence[str],
    transcript: Transcript,
    seed: int,
    outputs: inputs.Outputs | None = None,
) -> Conclusion:
    from rifl.inference.engine import infer  # a site never needs it

    evidence = gather(analysis, roster, transcript[0] if transcript else {})
    outputs = outputs or inputs.Outputs(resamples=analysis.resamples)
    targets = infer(evidence, _estimands(analysis), assumption_of(analysis), seed, outputs)
    return Conclusion(analysis.model.distribution.measure, tuple(targets))


def gather(analysis: Analysis, roster: Sequence[str], replies: Mapping[str, Reply]) -> inputs.Evidence:
    """Line the replies up by term name, and say of each gap whether it follows from the site's margins."""
    model, given = analysis.model, summaries(replies, RegressionSummary)
    position = {name: at for at, name in enumerate(_released_terms(analysis, given.values()))}
    shape = len(roster), len(position)
    estimates, covariances = np.zeros(shape), np.zeros((*shape, len(position)))
    available, ineligible = np.zeros((2, *shape), dtype=bool)
    sizes = np.full(len(roster), np.nan)
    noisy = bool(model.imputation and (model.imputation.imputations < 10 or not model.allows_for_imputing))
    calibrated = np.ones(len(roster), dtype=bool)
    for row, site in enumerate(roster):
        if (summary := given.get(site)) is None:
            ineligible[row] = site in replies and replies[site].refusal in INELIGIBLE
            continue
        columns = [position[term] for term in summary.terms]
        available[row, columns] = True
        estimates[row, columns], covariances[row][np.ix_(columns, columns)] = summary.coef, summary.cov
        ineligible[row, [position[term] for term, why in summary.omitted.items() if why in INELIGIBLE]] = True
        sizes[row] = summary.n
        calibrated[row] = model.distribution.wald_is_calibrated(
            variance=model.variance,
            weighted=bool(model.weights or model.propensity) or noisy,
            clustered=model.cluster is not None,
            repeated=model.patient is not None,
            n=summary.n,
            events=summary.events,
            terms=len(summary.terms),
            sites=len(roster),
        )
    weights = {name_of(target): _weights(analysis, target, roster, given) for target in analysis.estimands}
    return inputs.Evidence(
        roster, tuple(position), estimates, covariances, available, ineligible, sizes, weights, calibrated
    )


def _weights(
    analysis: Analysis, target: StatedTarget, roster: Sequence[str], given: Mapping[str, RegressionSummary]
) -> Floats:
    """The target's own information under no effect, which does not move with its estimate.

    A squared norm has none, and nor has an answer from release 0.1.0. All sites then go by their counts.
    """
    family, name, terms = analysis.model.distribution, name_of(target), analysis.weights_of(target).keys()
    contributors = {site: summary for site, summary in given.items() if terms.isdisjoint(summary.omitted)}
    if all(name in summary.information for summary in contributors.values()):
        weights = {
            site: s.information[name] * family.weight_share(s.n, s.events) for site, s in contributors.items()
        }
    else:
        weights = {site: family.pooling_weight(s.n, s.events) for site, s in contributors.items()}
    return np.array([weights.get(site, 1.0) for site in roster])


def _released_terms(analysis: Analysis, given: Collection[RegressionSummary]) -> list[str]:
    """A re-analysis may need more than the study did."""
    released = {term for summary in given for term in (*summary.terms, *summary.omitted)}
    if given and (lacking := [term for term in analysis.needed_terms if term not in released]):
        raise InputError(
            f"The sites released only what the study needed, and not {listing(lacking)}. "
            "To assume agreement on more terms, create a new study."
        )
    return [term for term in analysis.model.term_names if term in released] or [*analysis.needed_terms]


def _estimands(analysis: Analysis) -> list[inputs.Estimand]:
    found: list[inputs.Estimand] = []
    for target in analysis.estimands:
        weights = analysis.weights_of(target)
        if isinstance(target, Combination):
            found.append(inputs.LinearEstimand(target.name, weights))
        elif isinstance(target, SquaredNorm):
            found.append(inputs.SquaredNormEstimand(target.name, tuple(weights)))
        else:
            found.append(target)
    return found
