"""From a study and a site's source to the rows that it fits, and what may be said about them."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rifl.analyses.steps import Minimums
from rifl.arrays import Ints
from rifl.errors import FitError, InputError
from rifl.models.sample import Sample
from rifl.study.study import Study
from rifl.tables.read import read_query, read_table
from rifl.tables.request import fold, local_names
from rifl.tables.table import Table
from rifl.wire.outbound import Baseline, Flow
from rifl_agent.data.checks import Checks
from rifl_agent.data.description import baseline_table, patient_flow
from rifl_agent.data.design import Response, design_matrix, read_covariate, read_response
from rifl_agent.data.patients import Keys, Patients
from rifl_agent.data.selection import Selection
from rifl_agent.data.source import Source


@dataclass(frozen=True)
class Cohort:
    """Only `flow` and `baseline` may leave the site."""

    sample: Sample
    flow: Flow
    baseline: tuple[Baseline, ...]
    members: Keys  # sorted: one for each identifier, or else for each row
    basis: str  # equal for two cohorts when their members can be compared
    outcome: str  # the local column, folded; empty at a target site
    checks: Checks


def prepare(study: Study, site: str, source: Source, folder: Path, minimums: Minimums) -> Cohort:
    """Raises `FitError`, whose message may quote a cell and must stay at the site."""
    _protect_identifier(study, site, source)
    try:
        rows = Selection(_read(study, site, source, folder), source, study.criteria_at(site))
        few = not rows.eligible.all() and np.count_nonzero(rows.eligible) < minimums.patients
        try:
            return _assemble(study, site, rows, least=max(minimums.term_support, minimums.cell))
        except FitError as error:
            # Whether so few patients' values are at fault would itself describe them.
            raise FitError("too_few_patients" if few else error.reason, str(error)) from None
    except InputError as error:
        raise FitError("bad_data", str(error)) from None


def _protect_identifier(study: Study, site: str, source: Source) -> None:
    if source.identifier is not None:
        used = [study.model.outcome.column, *(covariate.column for covariate in study.covariates_at(site))]
        used += [criterion.column for criterion in study.criteria_at(site)]
        if fold(source.identifier) in map(fold, local_names(used, source).values()):
            raise FitError(
                "not_permitted", "The study selects or models patients by the `identifier` column."
            )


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


def _assemble(study: Study, site: str, rows: Selection, least: int) -> Cohort:
    model, covariates, table, source = study.model, study.covariates_at(site), rows.table, rows.source
    columns = {covariate.label: read_covariate(rows, covariate) for covariate in covariates}
    response, groups = Response(y=np.zeros(len(table.lines))), {}
    if site != study.target_site:
        response = read_response(rows, model)
        groups = {role: rows.group(column) for role, column in model.groupings.items()}
    table.numbers.clear()
    kept = rows.finish()

    # Start-stop rows may name their patient as a cluster.
    named = groups.get("patient", groups.get("cluster") if response.entry is not None else None)
    patients = Patients(table, source.identifier, named)
    members = patients.keys(kept)
    if patients.by_identifier and patients.count(kept) < np.count_nonzero(kept):
        groups["patient"] = patients.first_row  # so that the site's minimums count people
    flow = patient_flow(
        patients.count(np.ones_like(kept)), patients.count(rows.eligible), patients.count(kept), least
    )
    baseline = baseline_table(covariates, columns, response.y, patients.once(kept), least)

    for covariate in covariates:
        if categories := covariate.categories:
            rows.tally(covariate.label, categories, columns[covariate.label])
    if model.is_binary and site != study.target_site:
        rows.tally(model.outcome.column, model.outcome.values, response.y)

    terms = [term for term in model.terms if all(factor.label in columns for factor, _ in term.factors)]
    parts = {name: part[kept].astype(float) for name, part in response._asdict().items() if part is not None}
    parts |= {role: _renumbered(codes[kept]) for role, codes in groups.items()}
    sample = Sample(x=design_matrix(terms, columns, kept), **parts)
    (outcome,) = local_names([model.outcome.column], source).values()
    outcome = "" if site == study.target_site else fold(outcome)
    return Cohort(sample, flow, baseline, members, patients.basis, outcome, rows.checks)


def _renumbered(codes: Ints) -> Ints:
    return np.asarray((np.cumsum(np.bincount(codes) > 0) - 1)[codes])
