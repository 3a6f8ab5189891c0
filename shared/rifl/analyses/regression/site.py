"""The site's step: fit the whole model, then release only the terms that are needed and well supported."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np

from rifl.analyses.kind import Release, SiteRound
from rifl.arrays import Floats
from rifl.disclosure.dominance import require_spread
from rifl.disclosure.estimates import protect_information, protect_terms, protect_test
from rifl.disclosure.minimums import require_clusters, require_size
from rifl.disclosure.noise import Noise
from rifl.disclosure.protection import Protection
from rifl.disclosure.refusals import Omission
from rifl.disclosure.summaries import RegressionSummary
from rifl.disclosure.terms import has_outliers, screen_terms
from rifl.errors import FitError, InputError
from rifl.inference.checks import check_site
from rifl.models.fit import Fit
from rifl.models.sample import Sample
from rifl.schema import Tagged
from rifl.study.analysis import Analysis
from rifl.study.model import Model
from rifl.study.targets import SquaredNorm


def messages(analysis: Analysis) -> Sequence[type[Tagged]]:
    return (RegressionSummary,)


def answer(request: SiteRound, sample: Sample) -> Release:
    """Terms are withheld from the whole model. A smaller model would estimate something else."""
    analysis, protection = request.analysis, request.protection
    terms, family, noise = analysis.model.terms, analysis.model.distribution, protection.own_noise
    n = require_size(sample, protection.minimums, family=family, terms=len(terms))
    require_clusters(sample, noise, terms=len(terms))
    require_spread(sample, family, protection)
    rare = screen_terms(sample, protection, terms, family=family)
    needed = [at for at, term in enumerate(terms) if term.name in analysis.needed_terms]
    omitted: dict[int, Omission] = {at: rare[terms[at].name] for at in needed if terms[at].name in rare}
    omitted |= {
        at: "too_few_patients"
        for at in needed
        if at not in omitted and has_outliers(sample, at, terms[at], protection)
    }
    if len(omitted) == len(needed):
        raise FitError("rare_terms", "Each term that the study needs rests on too few patients.")

    fitted = _fit(analysis.model, sample, [at for at in needed if at not in omitted], protection)
    omitted = _inestimable(fitted, needed, protection) | omitted
    if not (kept := [at for at in needed if at not in omitted]):
        if fitted.separated.any():
            raise FitError(
                "separation", "The terms separate the outcome. The bias-reduced estimator stays finite."
            )
        reason = "collinear" if protection.exact else "rare_terms"
        raise FitError(reason, "No term can be told apart from the others, or from the strata.")
    _require_usable(request.site, fitted.coef[kept], fitted.cov[np.ix_(kept, kept)])

    # The noise follows the terms, in whatever order the study lists them.
    order = sorted(kept, key=lambda at: protection.term_identity(terms[at]))
    coef, cov = protect_terms(fitted, order, noise)
    back, events, test = np.argsort(order), family.events(sample), fitted.hazards_test(order)
    summary = RegressionSummary(
        n=protection.patients(n),
        events=None if events is None else protection.events(events),
        terms=tuple(terms[at].name for at in kept),
        coef=coef[back].tolist(),
        cov=cov[np.ix_(back, back)].tolist(),
        omitted={terms[at].name: omitted[at] for at in sorted(omitted)},
        information=_information(analysis, fitted, kept, noise),
        proportional_hazards_p=None if test is None else protect_test(test, noise),
    )
    return Release(summary)


def _fit(model: Model, sample: Sample, released: list[int], protection: Protection) -> Fit:
    fit = partial(model.distribution.fit, sample, variance=model.variance, efron=model.ties == "efron")
    fitted = fit(bias_reduced=model.estimator == "bias_reduced")
    if fitted.separated[released].any() and not protection.exact:  # to say so would give away an empty cell
        return fit(bias_reduced=True)
    return fitted


def _inestimable(fitted: Fit, needed: list[int], protection: Protection) -> dict[int, Omission]:
    """Columns that differ for nobody get the same code as those that differ for a few."""
    collinear: Omission = "collinear" if protection.exact else "too_few_patients"
    return {
        at: collinear if fitted.collinear[at] else "separation" for at in needed if not fitted.estimable[at]
    }


def _require_usable(site: str, coef: Floats, cov: Floats) -> None:
    try:
        check_site(site, coef, cov)
    except InputError as error:
        raise FitError("collinear", str(error)) from None


def _information(analysis: Analysis, fitted: Fit, kept: list[int], noise: Noise) -> dict[str, float]:
    """Of each linear target that rests on released terms alone."""
    loadings = analysis.loadings()
    linear = np.array([not isinstance(target, SquaredNorm) for target in analysis.estimands])
    given = linear & ~np.delete(loadings, kept, axis=1).any(axis=1)
    values = protect_information(fitted, loadings[given], noise).tolist()
    return {
        name: value
        for name, value in zip(compress(analysis.target_names, given), values, strict=True)
        if 1e-100 <= value <= 1e100
    }
