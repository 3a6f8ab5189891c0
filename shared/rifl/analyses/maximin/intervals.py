"""From Gamma and the sites' estimates to maximin's weights, intervals and model."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from rifl.analyses import exchange
from rifl.analyses.kind import Conclusion, Transcript
from rifl.disclosure.refusals import INELIGIBLE
from rifl.disclosure.summaries import LinearModel
from rifl.inference.maximin import Gamma, union
from rifl.models.debiasing import shared_bias
from rifl.results.analyses import MaximinResult
from rifl.results.maximin import MaximinModel
from rifl.results.targets import Counts, Interval, Standing, Target
from rifl.study.analysis import Analysis
from rifl.study.options import Maximin

SCREENED = 0.2  # the share of alpha spent on leaving out extreme resamples


def summarise(
    analysis: Analysis,
    roster: Sequence[str],
    transcript: Transcript,
    models: Mapping[str, LinearModel],
    gamma: Gamma | None,
    seed: int,
) -> Conclusion:
    """`models` are those of the sites in `gamma`, in its order. Without it there is no result."""
    names, alpha = analysis.target_names, analysis.alpha_of_each
    if gamma is None:
        bare = tuple(_bare(name, analysis, roster, transcript, {}) for name in names)
        return Conclusion("difference", bare, shape=MaximinResult)
    options, terms = cast(Maximin, analysis.options), analysis.model.term_names
    errors = gamma.perturbations(analysis.resamples, SCREENED * alpha, np.random.default_rng(seed))
    ridge = gamma.choose_ridge(errors) if options.ridge == "auto" else options.ridge
    weights, resampled = gamma.weights(ridge), gamma.weights(ridge, errors)
    shares = dict(zip(models, weights.tolist(), strict=True))
    smallest = min(model.n for model in models.values())
    bias = shared_bias(smallest, len(terms), logistic=False) if options.uses_lasso(len(terms)) else 0

    targets, pieces = [], {}
    for name in names:
        target = _bare(name, analysis, roster, transcript, shares)
        if all(name in model.estimates for model in models.values()):
            values, spreads = np.array(
                [[m.estimates[name].value, m.estimates[name].se] for m in models.values()]
            ).T
            # The estimate's own weights join the draws, so that the interval always holds it.
            pieces[name] = union(
                np.vstack([weights, resampled]), values, spreads, (1 - SCREENED) * alpha, bias
            )
            interval = Interval(lower=pieces[name][0][0], upper=pieces[name][-1][1])
            found = {"status": "ok", "estimate": float(weights @ values), "interval": interval}
            target = target.model_copy(update=found)
        targets.append(target)
    model = MaximinModel(
        terms=terms,
        coefficients=(weights @ [model.slopes for model in models.values()]).tolist(),
        intercept=weights @ [model.intercept for model in models.values()],
        ridge=ridge,
        instability=gamma.instability(ridge, errors),
        reward=gamma.reward(weights),
        pieces=pieces,
    )
    diagnostics = {site: {"weight": weight} for site, weight in shares.items()}
    return Conclusion("difference", tuple(targets), diagnostics, MaximinResult, {"maximin": model})


def _bare(
    name: str, analysis: Analysis, roster: Sequence[str], transcript: Transcript, weights: Mapping[str, float]
) -> Target:
    """The target with each source's standing, and as yet no interval."""
    models, sites = exchange.summaries(transcript[0], LinearModel), []
    for site in (site for site in roster if site != analysis.target_site):
        if site in weights and (found := models[site].estimates.get(name)):
            sites.append(Standing(name=site, estimate=found.value, se=found.se, weight=weights[site]))
        else:
            omitted = models[site].omitted.get(name) if site in models else None
            outside = omitted in INELIGIBLE or exchange.ineligible(site, transcript)
            sites.append(Standing(name=site, status="ineligible" if outside else "missing"))
    count = [standing.status for standing in sites].count
    return Target(
        name=name,
        status="too_few_sites",
        kind="combination" if exchange.is_combination(analysis, name) else "coefficient",
        alpha=analysis.alpha_of_each,
        counts=Counts(
            roster=len(sites),
            contributing=count("contributed"),
            ineligible=count("ineligible"),
            missing=count("missing"),
        ),
        sites=tuple(sites),
    )
