"""From a study and a site's source to the rows that it fits, and what may be said about them."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rifl.analyses.steps import Minimums
from rifl.arrays import Bools, Ints
from rifl.errors import FitError, InputError
from rifl.models.sample import Sample
from rifl.protocol.outbound import Baseline, Flow
from rifl.protocol.study import Study
from rifl.tables.read import read_query, read_table
from rifl.tables.table import Table
from rifl_agent.data.checks import Checks
from rifl_agent.data.description import baseline_table, patient_flow
from rifl_agent.data.design import Response, design_matrix, read_covariate, read_response
from rifl_agent.data.members import Keys, basis_of, member_keys
from rifl_agent.data.selection import Selection
from rifl_agent.data.source import Source


@dataclass(frozen=True)
class Cohort:
    """Only `flow` and `baseline` may leave the site."""

    sample: Sample
    flow: Flow
    baseline: tuple[Baseline, ...]
    members: Keys  # sorted, one for each patient
    basis: str  # equal for two cohorts when their members can be compared
    checks: Checks


def prepare(study: Study, site: str, source: Source, folder: Path, minimums: Minimums) -> Cohort:
    """Raises `FitError`, whose message may quote a cell and must stay at the site."""
    try:
        return _assemble(study, site, source, _read(study, site, source, folder), minimums.term_support)
    except InputError as error:
        raise FitError("bad_data", str(error)) from None


def _read(study: Study, site: str, source: Source, folder: Path) -> Table:
    numbers, text = study.numbers_and_text_at(site)
    if source.identifier is not None:
        text = (*text, source.identifier)
    digest = source.identifier is None
    if source.path is not None:
        return read_table(folder / source.path, numbers=numbers, text=text, settings=source, digest=digest)
    url = source.url or os.environ.get(source.url_env or "")
    if not url:
        raise InputError(f"The environment variable {source.url_env} is not set. Set it to the database URL.")
    query = source.query or ""
    return read_query(url, query, folder, numbers=numbers, text=text, settings=source, digest=digest)


def _assemble(study: Study, site: str, source: Source, table: Table, least: int) -> Cohort:
    model, covariates = study.model, study.covariates_at(site)
    rows = Selection(table, source, study.criteria_at(site))
    columns = {covariate.label: read_covariate(rows, covariate) for covariate in covariates}
    if site == study.target_site:
        response, groups = Response(y=np.zeros(len(table.lines))), {}
    else:
        response = read_response(rows, model)
        groups = {role: rows.group(column) for role, column in model.groupings.items()}
    table.numbers.clear()
    kept = rows.kept
    keys = member_keys(table, source.identifier, kept)
    members = keys if source.identifier is None else np.unique(keys)

    # Start-stop rows may name their patient as a cluster; the site's identifier serves if nothing else does.
    person = groups.get("patient", groups.get("cluster") if response.entry is not None else None)
    if person is None and source.identifier is not None:
        person = table.groups(source.identifier)
        if len(members) < len(keys):
            groups["patient"] = person
    flow = patient_flow(*(_count(person, part) for part in (np.ones_like(kept), rows.eligible, kept)), least)
    described = (
        kept if person is None else np.flatnonzero(kept)[np.unique(person[kept], return_index=True)[1]]
    )
    baseline = baseline_table(covariates, columns, response.y, described, least)

    rows.checks.kept = len(keys)
    categories = {c.label: (c.categories, columns[c.label]) for c in covariates if c.categories}
    if model.is_binary and site != study.target_site:
        outcome = model.outcome
        categories[outcome.column] = ((outcome.non_event_value, outcome.event_value), response.y)
    for name, (levels, values) in categories.items():
        counts = np.bincount(values[kept], minlength=len(levels))
        rows.checks.levels[name] = dict(zip(levels, counts.tolist(), strict=True))

    terms = [term for term in model.terms if all(factor.label in columns for factor, _ in term.factors)]
    sample = Sample(
        x=design_matrix(terms, columns, kept),
        **{name: part[kept].astype(float) for name, part in response._asdict().items() if part is not None},
        **{role: _renumbered(codes[kept]) for role, codes in groups.items()},
    )
    return Cohort(sample, flow, baseline, members, basis_of(table, source.identifier), rows.checks)


def _count(person: Ints | None, rows: Bools) -> int:
    """Patients who have one of these rows. A row that names nobody counts as one."""
    if person is None:
        return int(np.count_nonzero(rows))
    tally = np.bincount(person[rows] + 1, minlength=1)
    return int(tally[0] + np.count_nonzero(tally[1:]))


def _renumbered(codes: Ints) -> Ints:
    return np.asarray((np.cumsum(np.bincount(codes) > 0) - 1)[codes])
