"""The coordinator's step: vote on the debiased distances, and infer each target."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rifl.analyses import exchange, lasso
from rifl.analyses.exchange import assumption_of, expect, require, summaries
from rifl.analyses.kind import Conclusion, Transcript
from rifl.arrays import Floats
from rifl.disclosure.refusals import INELIGIBLE
from rifl.disclosure.summaries import Distances, Effects, Shared, Slopes, Summary
from rifl.inference.inputs import Evidence, Outputs
from rifl.models.debiasing import shared_bias
from rifl.study.analysis import Analysis


def check(
    analysis: Analysis, site: str, summary: Summary, shared: Shared | None, earlier: Transcript
) -> None:
    if not earlier:
        lasso.require_targets(expect(summary, Effects), analysis)
        if shared or analysis.agree_on == "model":  # release 0.1.0 sent slopes in any case
            require(expect(shared, Slopes).suits(len(analysis.model.terms)), "one slope for each term")
    else:
        peers = summaries(earlier[0], Effects).keys() - {site}
        require(expect(summary, Distances).halves.keys() <= peers, "distances to its peers only")
        require(shared is None, "no note in the last round")


def combine(analysis: Analysis, roster: Sequence[str], transcript: Transcript, seed: int) -> Conclusion:
    from rifl.inference.engine import infer  # a site never needs it

    effects, compared = summaries(transcript[0], Effects), summaries(transcript[1], Distances)
    logistic, terms = analysis.model.family == "logistic", len(analysis.model.terms)
    sizes = np.array([effects[site].n if site in effects else np.nan for site in roster])
    bias = np.array([shared_bias(n, terms, logistic=logistic) for n in sizes])
    distances = _distances(roster, compared, sizes)
    assumption = replace(assumption_of(analysis), alpha=analysis.alpha_of_each)

    targets = []
    for name in analysis.target_names:
        values, errors = np.zeros((2, len(roster)))
        outside = np.array([exchange.ineligible(site, transcript) for site in roster])
        for row, site in enumerate(roster):
            if site in effects and effects[site].omitted.get(name) in INELIGIBLE:
                outside[row] = True
            elif site in compared and (estimate := effects[site].estimates.get(name)):
                values[row], errors[row] = estimate.value, estimate.se
        evidence = Evidence(
            sites=roster,
            terms=[name],
            estimates=values[:, None],
            covariances=errors[:, None, None] ** 2,
            available=errors[:, None] > 0,
            ineligible=outside[:, None],
            sizes=sizes,
            weights=sizes,
            distances=distances,
            shared=np.outer(bias * errors, bias * errors),
        )
        (target,) = infer(evidence, None, assumption, seed, Outputs(resamples=analysis.resamples))
        kind = "combination" if exchange.is_combination(analysis, name) else "coefficient"
        targets.append(target.model_copy(update={"kind": kind}))
    return Conclusion(analysis.model.distribution.measure, tuple(targets))


def _distances(
    roster: Sequence[str], compared: Mapping[str, Distances], sizes: Floats
) -> tuple[Floats, Floats]:
    halves, variances = np.full((2, len(roster), len(roster)), np.nan)
    row = {site: index for index, site in enumerate(roster)}
    for site, summary in compared.items():
        for peer, half in summary.halves.items():
            halves[row[site], row[peer]], variances[row[site], row[peer]] = half.value, half.se**2
    errors = np.sqrt(variances + variances.T + 1 / np.minimum.outer(sizes // 2, sizes // 2))
    # A pair without both halves gives no evidence of a difference.
    return np.fmax(halves + halves.T, 0), np.nan_to_num(errors, nan=1)
