"""The sites' steps: estimate the targets, then compare models on the half of the patients held out."""

from collections.abc import Sequence

import numpy as np

from rifl.analyses import exchange, lasso
from rifl.analyses.kind import Release, SiteRound
from rifl.arrays import Floats
from rifl.disclosure.dominance import dominated
from rifl.disclosure.minimums import require_size
from rifl.disclosure.summaries import Distances, Effects, Estimate, Slopes
from rifl.disclosure.terms import unsupported
from rifl.errors import FitError
from rifl.models.debiasing import debias
from rifl.models.lasso import fit_lasso
from rifl.models.sample import Sample
from rifl.schema import Tagged
from rifl.study.analysis import Analysis

FITTED, HELD_OUT = slice(0, None, 2), slice(1, None, 2)


def messages(analysis: Analysis) -> Sequence[type[Tagged]]:
    return Effects, Slopes, Distances


def answer(request: SiteRound, sample: Sample) -> Release:
    exchange.require_one_row_each(sample)
    require_size(sample, request.protection.minimums, family=request.analysis.model.distribution, terms=0)
    x, y = lasso.shuffled(sample, request)
    return _estimate(request, x, y) if request.round == 1 else _compare(request, x[HELD_OUT], y[HELD_OUT])


def _estimate(request: SiteRound, x: Floats, y: Floats) -> Release:
    family, rare = request.analysis.model.distribution, np.zeros(x.shape[1], dtype=bool)
    for half in (FITTED, HELD_OUT):  # each half releases something of its own
        try:
            require_size(Sample(x[half], y[half]), request.protection.minimums, family=family, terms=0)
        except FitError as error:
            raise FitError(error.reason, f"{error} That holds for each half of the patients.") from None
        rare |= unsupported(request.analysis.model.terms, x[half], request.protection.minimums)
    fit = lasso.fit_for_targets(request, x, y)
    effects = lasso.estimate_targets(
        request.analysis, x, y, fit, unsupported(request.analysis.model.terms, x, request.protection.minimums)
    )
    fit = fit_lasso(x[FITTED], y[FITTED], logistic=family.name == "logistic")
    note = Slopes(slopes=np.where(rare, 0, fit.slopes).tolist(), withheld=np.flatnonzero(rare).tolist())
    return Release(effects, note, {**lasso.remember(fit), "withheld": note.withheld})


def _compare(request: SiteRound, x: Floats, y: Floats) -> Release:
    """|b_l - b_k|^2 + 2 c_l(b_l - b_k) + 2 c_k(b_k - b_l) is a sum of two halves, one from each site."""
    fit = lasso.recall(request)
    received = exchange.notes(request.notes, Slopes)
    peers = [site for site, note in received.items() if site != request.site and note.suits(x.shape[1])]
    if not peers:
        return Release(Distances(halves={}))
    gaps = fit.slopes - np.array([received[site].slopes for site in peers])
    gaps[:, np.array(request.memory["withheld"], dtype=int)] = 0
    for gap, site in zip(gaps, peers, strict=True):
        gap[list(received[site].withheld)] = 0
    found = debias(x, y, fit, gaps, held_out=True)
    halves = (gaps**2).sum(axis=1) / 2 + 2 * found.values
    # A peer's vector could aim at one patient. A pair left out here is compared on the targets alone.
    safe = ~dominated(found.weights**2) & (found.std_errors > 0) & (np.abs(halves) < 1e20)
    entries = zip(peers, halves, 2 * found.std_errors, safe, strict=True)
    return Release(Distances(halves={site: Estimate(value=d, se=se) for site, d, se, ok in entries if ok}))
