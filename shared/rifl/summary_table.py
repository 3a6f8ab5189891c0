"""`rifl combine`'s table: one row for each site, or for each site and term."""

import re
import unicodedata
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from rifl import limits
from rifl.arrays import Bools, Floats
from rifl.errors import InputError
from rifl.inference import checks
from rifl.report.result import Result
from rifl.summaries import combine
from rifl.summary_scales import RATIOS, GivenScale, from_limits
from rifl.tables.read import read_table
from rifl.tables.request import fold
from rifl.tables.settings import Settings
from rifl.tables.table import Table

_TERMS = ("outcome", "term")
_ERRORS = ("se", "variance")
_LIMITS = ("lower", "upper")
_SE_MISMATCH = 0.1  # between a table's `se` and `variance`: more than rounding explains
# The foot of a forest plot, as in "Total (95% CI)" and "Random effects model".
_POOLED = re.compile(
    r"(\W*\b(pooled|(sub)?total|overall|combined|summary|all|"
    r"(fixed|random|common)[ -]effects?|[fr]e model)\b)+"
    r"( (estimate|effect|result|model|sites|studies|centres|centers|trials|hospitals|hr|or|rr))?\W*([(,].*)?"
)


class TableSettings(Settings):
    HOW_TO_RENAME: ClassVar[str] = "Rename the column that names each site or study"


def combine_table(
    path: Path | str, settings: Settings | None = None, *, scale: str | None = None, **options: Any
) -> Result:
    """Combine a table with the columns that docs/combine.md lists.

    `settings` say how to read an unusual file; `scale` and `options` are those of `combine`.
    """
    path, settings = Path(path), TableSettings(**dict(settings or {}))
    # Columns are first read as text, so that one which is not needed may hold anything.
    known = ("estimate", *RATIOS, *_ERRORS, *_LIMITS, *_TERMS, "n")
    cells = read_table(path, text=("site", *known), optional=known, settings=settings)
    effect, spread, given = _layout(path, set(cells.text), scale)
    table = read_table(
        path, numbers=(effect, *spread, "n"), text=("site",), optional=("n",), settings=settings
    )

    sites = _names(cells, "site")
    checks.check_names("site", list(dict.fromkeys(sites)), limits.SITES)
    if pooled := [row for row, site in enumerate(sites) if _POOLED.fullmatch(fold(site))]:
        raise InputError(
            f"{table.at(pooled[0])}: {sites[pooled[0]]!r} looks like a pool of the other rows. "
            "Remove it, or rename it if it is a site."
        )
    terms = _terms(cells, sites)
    site_rows, term_columns = (
        {name: at for at, name in enumerate(dict.fromkeys(names))} for names in (sites, terms)
    )
    checks.check_names("term", list(term_columns), limits.TERMS)
    blank = np.isnan([table.numbers[name] for name in (effect, *spread)]).all(axis=0)
    filled = np.asarray(~blank) if len(term_columns) > 1 else np.ones(len(sites), bool)
    places = [f"{table.at(row)}: site {site!r}" for row, site in enumerate(sites)]

    rows, columns = (
        np.array([site_rows[site] for site in sites]),
        np.array([term_columns[term] for term in terms]),
    )
    estimates, errors = np.full((2, len(site_rows), len(term_columns)), np.nan)
    estimates[rows, columns], errors[rows, columns] = _estimates(table, effect, given, filled, places)
    available = np.zeros(estimates.shape, bool)
    available[rows, columns] = filled
    sizes = np.full(len(site_rows), np.nan)
    np.fmax.at(
        sizes, rows, table.numbers.get("n", np.nan)
    )  # outcomes may rest on fewer than all the patients
    return combine(
        estimates,
        std_errors=errors,
        available=available,
        n=sizes,
        sites=list(site_rows),
        scale=given.of_coefficients,
        **{"name": path.name[: limits.NAME_LENGTH], "terms": list(term_columns), **options},
    )


def _layout(path: Path, present: set[str], scale: str | None) -> tuple[str, list[str], GivenScale]:
    """The column of estimates, the columns that give their errors, and what the estimates are."""
    given, ratios = GivenScale.parse(scale), [name for name in RATIOS if name in present]
    errors = [name for name in _ERRORS if name in present]
    limits = list(_LIMITS) if present.issuperset(_LIMITS) else []
    if "estimate" in present and not (ratios and limits and (given.takes_logs or not errors)):
        if given.takes_logs and not limits:
            raise InputError(
                f"{path} has no columns 'lower' and 'upper', which a ratio needs. Add its 95% limits; "
                f'or give logs with their se, and the scale "{given.of_coefficients}".'
            )
        if not errors and not limits:
            raise InputError(
                f"{path} has no column 'se' or 'variance'. Add one of them, or 'lower' and 'upper'."
            )
        return "estimate", limits if given.takes_logs else errors + limits, given
    if not ratios:
        raise InputError(f"{path} has no column 'estimate'. Add it, or a ratio: one of {', '.join(RATIOS)}.")
    if len(ratios) > 1:
        raise InputError(f"{path} has the ratios {' and '.join(ratios)}. Combine one kind at a time.")
    if not limits:
        raise InputError(
            f"{path} has {ratios[0]!r} but not both 'lower' and 'upper'. Add the ratio's 95% limits."
        )
    if scale is not None and not given.takes_logs:
        raise InputError(
            f"The scale is {scale!r}, but the column {ratios[0]!r} holds ratios. Leave the scale out, "
            "or rename the column to 'estimate'."
        )
    return ratios[0], limits, given if scale else GivenScale.parse(ratios[0])


def _names(table: Table, column: str) -> list[str]:
    names = [unicodedata.normalize("NFC", name) for name in table.strings(column)]
    first: dict[str, str] = {}
    for row, name in enumerate(names):
        if not name:
            raise InputError(f"{table.at(row, column)} is empty. Name every {column}.")
        earlier = first.setdefault(fold(name).strip(".,;: "), name)
        if earlier != name:
            raise InputError(
                f"{table.at(row, column)}: {name!r} differs from {earlier!r} only in case or punctuation. "
                "Spell them alike if they are the same, or else rename one."
            )
    return names


def _terms(table: Table, sites: list[str]) -> list[str]:
    """Each row's term. Where no site has two rows, a column such as `outcome` only describes the sites."""
    columns = [name for name in _TERMS if name in table.text]
    if len(set(sites)) == len(sites):
        return ["effect"] * len(sites)
    if not columns:
        repeated = next(site for row, site in enumerate(sites) if site in sites[:row])
        raise InputError(
            f"The site name {repeated!r} appears {sites.count(repeated)} times. Give each site its own name, "
            "or tell its rows apart in a column 'term' or 'outcome'."
        )
    terms = [": ".join(parts) for parts in zip(*(_names(table, name) for name in columns), strict=True)]
    first: dict[tuple[str, str], int] = {}
    for row, (site, term) in enumerate(zip(sites, terms, strict=True)):
        if first.setdefault((site, term), row) != row:
            raise InputError(f"{table.at(row)}: site {site!r} has a second row for {term!r}. Keep one.")
    return terms


def _estimates(
    table: Table, effect: str, scale: GivenScale, filled: Bools, places: list[str]
) -> tuple[Floats, Floats]:
    """Each row's coefficient and standard error. A stated error goes before the one that limits imply."""

    def refuse(faulty: Bools, fault: str) -> None:
        if (faulty := faulty & filled).any():
            raise InputError(f"{places[faulty.argmax()]} {fault}.")

    absent, values = np.full(len(places), np.nan), table.numbers[effect].copy()
    stated, variances, lower, upper = (table.numbers.get(name, absent) for name in (*_ERRORS, *_LIMITS))
    if scale.takes_logs:  # a failed fit's infinite limit is left empty
        upper = np.where(np.isnan(upper) & (lower == 0), np.inf, upper)
    roots, limited = np.sqrt(np.abs(variances)), ~np.isnan(lower) & ~np.isnan(upper)
    errors = np.where(np.isnan(stated), roots, stated)
    wanted = "lacks a limit" if scale.takes_logs else "has no se, variance or pair of limits"
    refuse(np.isnan(values), "has no estimate. Give one, or remove the row")
    refuse(np.isnan(errors) & ~limited, f"{wanted}. Fill that in, or remove the row")
    refuse((stated <= 0) | (variances <= 0), "has an se or variance that is not positive. Correct it")
    refuse(
        np.abs(stated - roots) > _SE_MISMATCH * stated,
        "has an se that is not the root of its variance. Correct it, or remove one column",
    )
    rows = np.flatnonzero(limited)
    values[rows], implied = from_limits(
        values[rows], lower[rows], upper[rows], scale, [places[row] for row in rows]
    )
    errors[rows] = np.where(np.isnan(errors[rows]), implied, errors[rows])
    return values, errors
