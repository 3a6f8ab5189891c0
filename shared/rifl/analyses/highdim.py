"""High-dimensional RIFL: debiased lasso estimates, then the debiased distance between each pair of sites."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rifl.analyses import exchange, lasso_site, regression
from rifl.analyses.disclosure import require_size
from rifl.analyses.exchange import expect, require, summaries
from rifl.analyses.steps import Release, Role, Step, Transcript
from rifl.arrays import Floats
from rifl.errors import FitError
from rifl.inference.inputs import Evidence, Outputs
from rifl.models.debiasing import debias, shared_bias
from rifl.models.lasso import fit_lasso
from rifl.models.sample import Sample
from rifl.results.findings import INELIGIBLE, Conclusion
from rifl.study.study import Study
from rifl.wire.outbound import Answer, Distances, Effects, Estimate, Shared, Slopes

FITTED, HELD_OUT = slice(0, None, 2), slice(1, None, 2)


def schedule(study: Study) -> Sequence[Role]:
    return ("sources", "sources")


def seen_by_peers(study: Study) -> str:
    return (
        "Every other site receives the slopes of a lasso fitted to half of your patients, "
        "and the list of terms that too few of them have."
    )


def answer(step: Step, sample: Sample) -> Release:
    exchange.require_one_row_each(sample)
    require_size(sample, step.minimums, family=step.study.model.family, terms=0)
    x, y = lasso_site.shuffled(sample, step)
    return _estimate(step, x, y) if step.round == 1 else _compare(step, x[HELD_OUT], y[HELD_OUT])


def _estimate(step: Step, x: Floats, y: Floats) -> Release:
    family, rare = step.study.model.family, np.zeros(x.shape[1], dtype=bool)
    for half in (FITTED, HELD_OUT):  # each half releases something of its own
        try:
            require_size(Sample(x[half], y[half]), step.minimums, family=family, terms=0)
        except FitError as error:
            raise FitError(error.reason, f"{error} That holds for each half of the patients.") from None
        rare |= exchange.unsupported(step.study, x[half], step.minimums)
    fit = lasso_site.fit_for_targets(step, x, y)
    effects = lasso_site.estimate_targets(
        step.study, x, y, fit, exchange.unsupported(step.study, x, step.minimums)
    )
    fit = fit_lasso(x[FITTED], y[FITTED], logistic=family == "logistic")
    note = Slopes(slopes=np.where(rare, 0, fit.slopes).tolist(), withheld=np.flatnonzero(rare).tolist())
    return Release(effects, note, {**lasso_site.remember(fit), "withheld": note.withheld})


def _compare(step: Step, x: Floats, y: Floats) -> Release:
    """|b_l - b_k|^2 + 2 c_l(b_l - b_k) + 2 c_k(b_k - b_l) is a sum of two halves, one from each site."""
    fit = lasso_site.recall(step)
    received = exchange.notes(step.notes, Slopes)
    peers = [site for site, note in received.items() if site != step.site and _fits(note, x.shape[1])]
    if not peers:
        return Release(Distances(halves={}))
    gaps = fit.slopes - np.array([received[site].slopes for site in peers])
    gaps[:, np.array(step.memory["withheld"], dtype=int)] = 0
    for gap, site in zip(gaps, peers, strict=True):
        gap[list(received[site].withheld)] = 0
    found = debias(x, y, fit, gaps, held_out=True)
    halves = (gaps**2).sum(axis=1) / 2 + 2 * found.values
    # A peer's vector could aim at one patient. A pair left out here is compared on the targets alone.
    safe = ~exchange.dominated(found.weights**2) & (found.std_errors > 0) & (np.abs(halves) < 1e20)
    entries = zip(peers, halves, 2 * found.std_errors, safe, strict=True)
    return Release(Distances(halves={site: Estimate(value=d, se=se) for site, d, se, ok in entries if ok}))


def check(study: Study, answer: Answer, shared: Shared | None, earlier: Transcript) -> None:
    if not earlier:
        lasso_site.require_targets(expect(answer.summary, Effects), study)
        require(_fits(expect(shared, Slopes), len(study.model.terms)), "one slope for each term")
    else:
        peers = summaries(earlier[0], Effects).keys() - {answer.site}
        require(expect(answer.summary, Distances).halves.keys() <= peers, "distances to its peers only")
        require(shared is None, "no note in the last round")


def _fits(note: Slopes, terms: int) -> bool:
    return len(note.slopes) == terms and max(note.withheld, default=0) < terms


def conclude(study: Study, roster: Sequence[str], transcript: Transcript, seed: int) -> Conclusion:
    from rifl.inference.engine import infer  # a site never needs it

    effects, compared = summaries(transcript[0], Effects), summaries(transcript[1], Distances)
    logistic, terms = study.model.family == "logistic", len(study.model.terms)
    sizes = np.array([effects[site].n if site in effects else np.nan for site in roster])
    bias = np.array([shared_bias(n, terms, logistic=logistic) for n in sizes])
    distances = _distances(roster, compared, sizes) if study.agree_on == "model" else None
    assumption = replace(regression.assumption(study), alpha=exchange.level_of_each(study))

    targets = []
    for name in exchange.target_names(study):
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
        (target,) = infer(evidence, None, assumption, seed, Outputs(resamples=study.resamples))
        kind = "combination" if exchange.is_combination(study, name) else "coefficient"
        targets.append(target.model_copy(update={"kind": kind}))
    return Conclusion(regression.MEASURES[study.model.family], tuple(targets))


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
