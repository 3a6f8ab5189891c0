"""Inference from estimates that are already at hand. Needs no server."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from rifl import limits
from rifl.arrays import Floats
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
from rifl.tables.settings import Settings

TargetLike = int | str | Combination | SquaredNorm | Mapping[str, Any]
_SE_MISMATCH = 0.1  # between a table's `se` and `variance`: more than rounding explains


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
        n: (L,) patients. A majority of patients needs them.
        weights: (L,) pooling weights that do not move with the estimates; by default, from the variances.
        targets: terms by name or position, `{"name": ..., "weights": {term: weight}}` or
            `{"squared_norm": True}`; by default, every term.
        majority: a count of sites, a share of them such as 0.8, or `{"patients": 0.5}`; by default,
            more than half the sites.
        agree_on: what the majority shares: "model", "target" or a list of terms.
        simultaneous: whether `alpha` covers all the targets together.
        resamples: for the published interval; 0 leaves it out.
        seed: for the resampled interval and the median's bootstrap; by default, 0.
    """
    if (covariances is None) == (std_errors is None):
        raise InputError("Give either covariances or std_errors, and not both.")
    if not isinstance(estimates, Sized) or getattr(estimates, "ndim", 1) == 0:
        raise InputError("estimates must hold one entry for each site.")
    names = [f"site {site + 1}" for site in range(len(estimates))] if sites is None else [*map(str, sites)]
    checks.check_names("site", names, limits.SITES)
    values = _by_site("estimates", estimates, names)
    _check_labels(estimates, names, covariances=covariances, std_errors=std_errors, n=n, weights=weights)
    count = values.shape[1]
    terms = _default_terms(count) if terms is None else [*map(str, terms)]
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

    if covariances is not None:
        matrices = _by_site("covariances", covariances, names, (count, count))
    else:
        errors = _by_site("std_errors", std_errors, names, (count,))
        for column in errors.T:
            checks.check_positive(names, "the standard error", column)
        matrices = errors[:, :, None] ** 2 * np.eye(count)
    sizes = None if n is None else _sizes(n, names)
    evidence = inputs.Evidence(
        options.sites,
        options.terms,
        values,
        matrices,
        sizes=sizes,
        weights=None if weights is None else _by_site("weights", weights, names, ()),
        calibrated=covariances is not None or count == 1,  # a vector test needs the correlations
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
        sites=tuple(
            SiteReport(
                name=site, status="ok", n=None if sizes is None or np.isnan(sizes[row]) else int(sizes[row])
            )
            for row, site in enumerate(options.sites)
        ),
    )
    return Result(name=options.name, method_version=METHOD_VERSION, seed=options.seed, analyses=(combined,))


def combine_table(path: Path | str, settings: Settings | None = None, **options: Any) -> Result:
    """Combine a table with the columns `site`, `estimate`, `se` or `variance`, and optionally `n`.

    `settings` say how to read an unusual file; `options` are those of `combine`.
    """
    from rifl.tables.read import read_table  # Polars is slow to import

    optional = ("se", "variance", "n")
    table = read_table(
        Path(path), numbers=("estimate", *optional), text=("site",), optional=optional, settings=settings
    )
    columns, sites = table.numbers, table.strings("site")
    if not columns.keys() & {"se", "variance"}:
        raise InputError(f"{path} has no column 'se' or 'variance'. Add one of them.")
    if "" in sites:
        raise InputError(f"{table.at(sites.index(''), 'site')} is empty. Name every site.")
    checks.check_names("site", sites, limits.SITES)
    absent = np.full(len(sites), np.nan)
    errors, variances = columns.get("se", absent), columns.get("variance", absent)
    from_variances = np.sqrt(np.abs(variances))
    for faulty, fault in (
        (np.isnan(columns["estimate"]), "has no estimate. Give one, or remove the row"),
        (np.isnan(errors) & np.isnan(variances), "has no se or variance. Give one, or remove the row"),
        ((errors <= 0) | (variances <= 0), "has an se or variance that is not positive. Correct it"),
        (
            np.abs(errors - from_variances) > _SE_MISMATCH * errors,
            "has an se that is not the root of its variance. Correct it, or remove one column",
        ),
    ):
        if faulty.any():
            raise InputError(f"{table.at(faulty.argmax())}: site {sites[faulty.argmax()]!r} {fault}.")
    return combine(
        columns["estimate"],
        std_errors=np.where(np.isnan(errors), from_variances, errors),
        n=columns.get("n"),
        sites=sites,
        **{"name": Path(path).name[: limits.NAME_LENGTH], **options},
    )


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
