"""Inference from estimates that are already at hand. Needs no server."""

import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from itertools import compress
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from rifl import limits
from rifl.arrays import Bools, Floats
from rifl.errors import InputError
from rifl.inference import checks, inputs
from rifl.inference.engine import infer
from rifl.method import METHOD_VERSION
from rifl.report.result import Result
from rifl.results.analyses import AnalysisResult
from rifl.results.sites import SiteReport
from rifl.schema import Message, Name
from rifl.study.assumptions import AgreeOn, Alpha, Majority
from rifl.study.targets import Combination, SquaredNorm, StatedTarget
from rifl.summary_scales import GivenScale, failed_fits, from_limits

TargetLike = int | str | Combination | SquaredNorm | Mapping[str, Any]
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class _Options(Message):
    name: Name
    sites: tuple[Name, ...]
    terms: tuple[Name, ...]
    targets: tuple[StatedTarget, ...]
    majority: Majority
    agree_on: AgreeOn
    alpha: Alpha
    simultaneous: bool
    resamples: int = Field(ge=0, le=limits.RESAMPLES)
    seed: int = Field(ge=0, lt=2**53)


def combine(
    estimates: ArrayLike,
    covariances: ArrayLike | None = None,
    *,
    std_errors: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    scale: str | None = None,
    available: ArrayLike | None = None,
    n: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    sites: Iterable[str] | None = None,
    terms: Iterable[str] | None = None,
    targets: Iterable[TargetLike] | None = None,
    majority: int | float | Majority | Mapping[str, Any] | None = None,
    agree_on: str | Sequence[str] = "target",
    alpha: float = 0.05,
    simultaneous: bool = False,
    resamples: int = 1000,
    seed: int | None = None,
    name: str = "Combined estimates",
) -> Result:
    """An interval for the effect that most of L sites share.

    Args:
        estimates: (L, d) coefficients, or (L,) for one term.
        covariances: (L, d, d), or (L,) variances for one term.
        std_errors: (L,) or (L, d), in place of covariances. Several terms are then tested one at a time.
        lower: with `upper`, 95% confidence limits in place of standard errors.
        scale: what the estimates are: "difference", a ratio such as "hazard ratio", which needs limits, or
            its log, such as "log hazard ratio". Results are on the coefficient scale all the same.
        available: true for each estimate that a site gave; by default, all. The others count as missing,
            as does one whose standard error shows that its fit failed.
        n: (L,) patients. A majority of patients needs them.
        weights: (L,) pooling weights that do not move with the estimates; by default, from the variances.
        targets: terms by name or position, `{"name": ..., "weights": {term: weight}}` or
            `{"squared_norm": True}`; by default, every term.
        majority: a count of sites, a share of them such as 0.8, or `{"patients": 0.5}`; by default,
            more than half the sites.
        agree_on: what the majority shares: "target", "model" or a list of terms.
        simultaneous: whether `alpha` covers all the targets together.
        resamples: for the published interval; 0 leaves it out.
        seed: for the resampled interval and the median's bootstrap; by default, 0.
    """
    stated, limited = GivenScale.parse(scale), lower is not None or upper is not None
    if (covariances is not None) + (std_errors is not None) + limited != 1:
        raise InputError(
            "Give either covariances or std_errors, or else lower and upper; just one of the three."
        )
    if stated.takes_logs and not limited:
        raise InputError(
            "A ratio needs its 95% limits, lower and upper. "
            f'Or give logs, with scale="{stated.of_coefficients}".'
        )
    if not isinstance(estimates, Sized) or getattr(estimates, "ndim", 1) == 0:
        raise InputError("estimates must hold one entry for each site.")
    names = (
        [f"site {site + 1}" for site in range(len(estimates))] if sites is None else _names("sites", sites)
    )
    checks.check_names("site", names, limits.SITES)
    values = _by_site("estimates", estimates, names)
    _check_labels(
        estimates,
        names,
        covariances=covariances,
        std_errors=std_errors,
        lower=lower,
        upper=upper,
        available=available,
        n=n,
        weights=weights,
    )
    count = values.shape[1]
    terms = _default_terms(count) if terms is None else _names("terms", terms)
    if len(terms) != count:
        raise InputError(f"There are {len(terms)} term names for {count} terms; give one for each.")
    checks.check_names("term", terms, limits.TERMS)
    if isinstance(targets, Integral | str | Mapping | Message):
        raise InputError(f"targets must be a list; write targets=[{targets!r}].")
    given = {
        "name": name,
        "sites": names,
        "terms": terms,
        "targets": terms if targets is None else [_by_name(target, terms) for target in targets],
        "majority": _majority(majority),
        "agree_on": agree_on,
        "alpha": alpha,
        "simultaneous": simultaneous,
        "resamples": resamples,
        "seed": 0 if seed is None else seed,
    }
    options = _Options.parse(given, "The call to combine")
    for site in options.majority.sizes.keys() - set(options.sites):
        raise InputError(f"majority.sizes names {site!r}, which has no estimate; remove it or add the site.")

    given_terms = (
        np.ones(values.shape) if available is None else _by_site("available", available, names, (count,))
    )
    available = given_terms != 0
    if covariances is not None:
        matrices = _by_site("covariances", covariances, names, (count, count))
        variances = np.diagonal(matrices, axis1=1, axis2=2)
        failed = failed_fits(np.sqrt(np.maximum(variances, 0)), available & np.isfinite(variances))
    else:
        if std_errors is not None:
            errors = _by_site("std_errors", std_errors, names, (count,))
        else:
            low, high = _by_site("lower", lower, names, (count,)), _by_site("upper", upper, names, (count,))
            values, errors = _from_limits(values, low, high, available, stated, names)
        failed = failed_fits(errors, available)
        errors = np.where(available & ~failed, errors, 1.0)
        for column in errors.T:
            checks.check_positive(names, "the standard error", column)
        matrices = errors[:, :, None] ** 2 * np.eye(count)
    available &= ~failed
    sizes = np.full(len(names), np.nan) if n is None else _sizes(n, names)
    evidence = inputs.Evidence(
        options.sites,
        options.terms,
        values,
        matrices,
        available,
        sizes=sizes,
        weights=None if weights is None else _by_site("weights", weights, names, ()),
        # A vector test needs the correlations.
        calibrated=covariances is not None or count == 1 or options.agree_on == "target",
    )
    estimands = [_estimand(target, correlated=covariances is not None) for target in options.targets]
    rule = inputs.MajorityRule(**options.majority.model_dump())
    assumption = inputs.Assumption(rule, options.agree_on, options.alpha, options.simultaneous)
    combined = AnalysisResult(
        name=options.name,
        analysis="summaries",
        alpha=options.alpha,
        majority=options.majority,
        agree_on=options.agree_on,
        simultaneous=options.simultaneous,
        targets=infer(evidence, estimands, assumption, options.seed, inputs.Outputs(options.resamples)),
        measure=stated.measure,
        sites=tuple(
            _site_report(site, sizes[row], options.terms, available[row], failed[row])
            for row, site in enumerate(options.sites)
        ),
    )
    return Result(name=options.name, method_version=METHOD_VERSION, seed=options.seed, analyses=(combined,))


def _names(what: str, given: object) -> list[str]:
    if isinstance(given, set | frozenset):
        raise InputError(f"{what} is a set, which has no order. Give a list, in the order of the estimates.")
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InputError(f'{what} is {given!r:.40}. Give a list of names, such as ["first", "second"].')
    names = [str(name) for name in given]
    if broken := [name for name in names if _CONTROL.search(name.strip())]:
        raise InputError(
            f"The name {broken[0]!r:.80} holds a line break or another control character. Remove it."
        )
    return names


def _from_limits(
    values: Floats, lower: Floats, upper: Floats, available: Bools, scale: GivenScale, sites: Sequence[str]
) -> tuple[Floats, Floats]:
    places = [f"Site {sites[row]!r}" for row in np.nonzero(available)[0].tolist()]
    coefficients, errors = np.full((2, *values.shape), np.nan)
    coefficients[available], errors[available] = from_limits(
        values[available], lower[available], upper[available], scale, places
    )
    return coefficients, errors


def _site_report(site: str, size: float, terms: Sequence[str], used: Bools, failed: Bools) -> SiteReport:
    n = None if np.isnan(size) else int(size)
    if used.any():
        return SiteReport(
            name=site, status="ok", n=n, omitted=dict.fromkeys(compress(terms, failed), "separation")
        )
    if failed.any():
        return SiteReport(name=site, status="declined", reason="separation", n=n)
    return SiteReport(name=site, status="absent", n=n)


def _by_site(what: str, given: Any, sites: Sequence[str], shape: tuple[int, ...] | None = None) -> Floats:
    """One array of `shape` for each site; by default, a vector as long as most sites' are."""
    entries = given.to_numpy() if hasattr(given, "to_numpy") else given  # a data frame iterates over columns
    listed = isinstance(entries, Sequence | np.ndarray) and not isinstance(entries, str | bytes)
    if not listed or getattr(entries, "ndim", 1) == 0:
        raise InputError(f"{what} must be a list or an array, with one entry for each site.")
    if len(entries) != len(sites):
        hint = (
            f"site {sites[len(entries)]!r} has none" if len(entries) < len(sites) else "remove the extra ones"
        )
        raise InputError(f"{what} has {len(entries)} entries for {len(sites)} sites; {hint}.")
    rows = []
    for site, entry in zip(sites, entries, strict=True):
        try:
            rows.append(_reals(entry))
        except (TypeError, ValueError, OverflowError):
            raise InputError(
                f"In {what}, site {site!r} has something other than an array of numbers."
            ) from None
    if shape is None:
        shape = (int(np.bincount([len(np.atleast_1d(row)) for row in rows]).argmax()),)
    for site, row in zip(sites, rows, strict=True):
        if row.shape != shape and not row.size == 1 == np.prod(shape):
            raise InputError(f"In {what}, site {site!r} has shape {row.shape}; it needs {shape}.")
    return np.array([row.reshape(shape) for row in rows])


def _reals(entry: Any) -> Floats:
    """A plain cast would drop an imaginary part, and put a number for a masked value."""
    if np.iscomplexobj(entry):
        raise TypeError
    return np.where(np.ma.getmask(entry), np.nan, np.asarray(entry, float))


def _check_labels(estimates: object, sites: Sequence[str], **others: object) -> None:
    """Arguments are matched by position, but users of pandas expect a match by label."""
    for what, other in others.items():
        axes = zip(getattr(estimates, "axes", ()), getattr(other, "axes", ()), strict=False)
        for axis, (ours, theirs) in enumerate(axes):
            if len(ours) == len(theirs) and set(ours) == set(theirs) and not ours.equals(theirs):
                first = int((ours.to_numpy() != theirs.to_numpy()).argmax())
                where = f"column {ours[first]!r}" if axis else f"site {sites[first]!r}"
                raise InputError(
                    f"{what} has the labels of estimates in another order, from {where} on; "
                    "put both in the same order."
                )


def _sizes(n: ArrayLike, sites: Sequence[str]) -> Floats:
    sizes = _by_site("n", n, sites, ())
    if (fractional := np.floor(sizes) < sizes).any():
        site = int(fractional.argmax())
        raise InputError(f"Site {sites[site]!r} has n = {sizes[site]:g}; give a whole number of patients.")
    return sizes


def _default_terms(count: int) -> list[str]:
    return ["effect"] if count == 1 else [f"x{term}" for term in range(count)]


def _by_name(target: TargetLike, terms: Sequence[str]) -> object:
    if not isinstance(target, Integral):
        return target
    if not -len(terms) <= int(target) < len(terms):
        raise InputError(f"There is no term {target}; positions run from 0 to {len(terms) - 1}.")
    return terms[int(target)]


def _majority(majority: object) -> object:
    if isinstance(majority, Real):
        return {"sites" if isinstance(majority, Integral) else "share": majority}
    return {} if majority is None else majority


def _estimand(target: str | Combination | SquaredNorm, correlated: bool) -> inputs.Estimand:
    if isinstance(target, str):
        return target
    if not correlated:
        raise InputError(f"The target {target.name!r} needs the terms' covariances, not just std_errors.")
    if isinstance(target, Combination):
        return inputs.LinearEstimand(target.name, target.weights)
    return inputs.SquaredNormEstimand(
        target.name, None if target.squared_norm is True else target.squared_norm
    )
