"""The sites' steps: estimate the targets, then compare models on the half of the patients held out.

With b the lasso slopes, (p,), of half a site's patients, and c its correction on the other half, the squared
distance between sites l and k is |g|^2 + 2 c_l(g) + 2 c_k(-g), where g = b_l - b_k. Each site sends its half
of that sum (Guo, Li, Han and Cai, arXiv:2301.00718).
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from rifl.analyses import exchange, lasso
from rifl.analyses.kind import Memory, Release, SiteRound
from rifl.arrays import Floats
from rifl.disclosure.dominance import require_spread
from rifl.disclosure.minimums import require_size
from rifl.disclosure.summaries import Distances, Effects, Estimate, LassoSlopes, Slopes
from rifl.disclosure.terms import unsupported
from rifl.errors import FitError
from rifl.models.debiasing import debias
from rifl.models.lasso import fit_lasso
from rifl.models.sample import Sample
from rifl.schema import Tagged
from rifl.study.analysis import Analysis

FITTED, HELD_OUT = slice(0, None, 2), slice(1, None, 2)


def messages(analysis: Analysis) -> Sequence[type[Tagged]]:
    return (Effects, LassoSlopes, Distances) if analysis.agree_on == "model" else (Effects, Distances)


def answer(request: SiteRound, sample: Sample) -> Release:
    """Sites that need only agree on the targets share no model, and have nothing to add in round 2."""
    exchange.require_one_row_each(sample)
    _require_patients(request, sample)
    compares = request.analysis.agree_on == "model"
    if request.round > 1 and not compares:
        return Release(Distances(halves={}))
    x, y = lasso.shuffled(sample, request)
    if request.round > 1:
        return _compare(request, x[HELD_OUT], y[HELD_OUT])
    note, memory = _fit_half(request, x, y) if compares else (None, {})
    rare = unsupported(request.analysis.model.terms, x, request.protection.minimums)
    with exchange.collinear_as_rare(request):
        effects = lasso.estimate_targets(request, x, y, lasso.fit_for_targets(request, x, y), rare)
    return Release(effects, note, memory)


def _require_patients(request: SiteRound, sample: Sample) -> None:
    family = request.analysis.model.distribution
    require_size(sample, request.protection.minimums, family=family, terms=0)
    require_spread(sample, family, request.protection)


def _fit_half(request: SiteRound, x: Floats, y: Floats) -> tuple[Slopes, Memory]:
    model, rare = request.analysis.model, np.zeros(x.shape[1], dtype=bool)
    for half in (FITTED, HELD_OUT):  # each half releases something of its own
        try:
            _require_patients(request, Sample(x[half], y[half]))
        except FitError as error:
            raise FitError(error.reason, f"{error} That holds for each half of the patients.") from None
        rare |= unsupported(model.terms, x[half], request.protection.minimums)
    fit = fit_lasso(x[FITTED], y[FITTED], logistic=model.family == "logistic")
    released = lasso.perturbed(request, x[FITTED], y[FITTED], fit)
    note = Slopes(slopes=np.where(rare, 0, released.slopes).tolist(), withheld=np.flatnonzero(rare).tolist())
    errors = (released.slopes - fit.slopes).tolist()
    return note, {**lasso.remember(released), "withheld": note.withheld, "noise": errors}


def _compare(request: SiteRound, x: Floats, y: Floats) -> Release:
    fit = lasso.recall(request)
    received = exchange.notes(request.notes, Slopes)
    peers = [site for site, note in received.items() if site != request.site and note.suits(x.shape[1])]
    if not peers:
        return Release(Distances(halves={}))
    compared = np.ones((len(peers), x.shape[1]), dtype=bool)
    compared[:, np.array(request.memory["withheld"], dtype=int)] = False
    for terms, site in zip(compared, peers, strict=True):
        terms[list(received[site].withheld)] = False
    gaps = np.where(compared, fit.slopes - np.array([received[site].slopes for site in peers]), 0)
    found = debias(x, y, fit, gaps, held_out=True)
    # The distance falls short by the squared error of g. The part that is this site's own noise is put back.
    own_noise = np.square(request.memory.get("noise", np.zeros(x.shape[1])))  # none in a round of 0.1.0
    plugin = (gaps**2).sum(axis=1) / 2 + compared @ own_noise
    # A peer's vector could aim at one patient. A pair left out here is compared on the targets alone.
    safe = ~exchange.dominated_at(request, found.weights**2) & (found.std_errors > 0)
    safe &= np.abs(plugin + 2 * found.values) < 1e20
    values, errors = lasso.protect_debiased(found, safe, exchange.noise_of(request).about("distances"))
    entries = zip(compress(peers, safe), plugin[safe] + 2 * values, 2 * errors, strict=True)
    return Release(Distances(halves={site: Estimate(value=half, se=se) for site, half, se in entries}))
