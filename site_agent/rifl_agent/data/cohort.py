"""From a site's table to the sample that one analysis fits, and what may be said about it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rifl import limits
from rifl.arrays import Ints
from rifl.disclosure.description import describe, patient_flow
from rifl.disclosure.keys import Contents, Identities, noise_keys
from rifl.disclosure.noise import Noise
from rifl.disclosure.protection import Protection
from rifl.disclosure.summaries import Baseline, Flow
from rifl.disclosure.terms import unmeasured
from rifl.models.sample import Sample
from rifl.pipeline.design import sample_of
from rifl.pipeline.steps import STEPS
from rifl.study.analysis import Analysis
from rifl.study.covariates.covariate import Covariate
from rifl.study.model import Model
from rifl.tables.table import Table
from rifl_agent.data.checks import Checks
from rifl_agent.data.checksums import checksum_of
from rifl_agent.data.patients import Patients
from rifl_agent.data.selection import Selection
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.source import Source


@dataclass(frozen=True)
class Cohort:
    """Only `flow` and `baseline` may leave the site."""

    sample: Sample
    protection: Protection
    question: str  # equal for the same question of the same data
    flow: Flow
    baseline: tuple[Baseline, ...]
    checks: Checks


@dataclass(frozen=True)
class SiteData:
    """A site's table, read once for all of a study's analyses."""

    table: Table
    source: Source
    physical: Mapping[str, str]
    identified: Ints | None


def prepare(
    analysis: Analysis,
    site: str,
    data: SiteData,
    policy: Policy,
    secret: Noise,
    seed: int,
    *,
    last: bool = False,
) -> Cohort:
    """Raises errors whose message may quote a cell, and must stay at the site. The `last` frees the table."""
    model, is_source = analysis.model_at(site), site != analysis.target_site
    blurring = Noise() if policy.exact else secret
    selection = Selection(data.table, data.source, data.physical, blurring)
    rows, identities = selection.rows, _read(analysis, site, selection)
    if last:
        data.table.numbers.clear()

    # Start-stop rows may name their patient as a cluster.
    named = rows.roles.get("patient", rows.roles.get("cluster") if "entry" in rows.roles else None)
    patients = Patients(len(rows.kept), data.identified, named)
    screened, eligible = patients.count(np.ones_like(rows.kept)), patients.count(rows.kept)
    described = _described(model, data.physical)
    usable = {covariate.label: selection.usable(covariate.column) for covariate in described}
    for step in STEPS:
        step(rows, model)
    analysed = patients.count(rows.kept)
    if patients.by_identifier and analysed < np.count_nonzero(rows.kept):
        rows.roles["patient"] = patients.first_row  # so that minimums and noise go by people

    once = patients.once(rows.kept)
    for covariate in described:  # which of a patient's rows comes first is not in the table's checksums
        values = rows.covariates[covariate.label]
        identities.described[covariate.label] = 0 if once is rows.kept else checksum_of(values[once])
    selection.checksums.add("rows kept", rows.kept)
    contents = Contents(len(rows.kept), screened, selection.checksums.joint())
    keys = noise_keys(analysis, site, identities, contents, secret, seed)
    noise = Noise() if policy.exact else keys
    minimums = policy.minimums.blurred(noise, len(analysis.model.terms))
    constant = unmeasured(rows.covariates, identities.covariates, blurring)
    protection = Protection(minimums, noise, identities.outcome, identities.covariates, constant)

    can_exclude = analysis.criteria_at(site) or rows.roles.keys() & {"entry", "weights"}
    flow = patient_flow(
        screened - eligible if can_exclude else None, eligible - analysed, analysed, protection
    )
    firsts = slice(None) if once.all() else once
    baseline = []
    for covariate in described if analysed > 1 else ():
        values, observed = rows.covariates[covariate.label], usable[covariate.label]
        whole = values if observed.all() else values[observed]
        baseline.append(describe(covariate, values[firsts], whole, protection))
    for covariate in model.covariates:
        if covariate.categories:
            selection.tally(covariate.label, covariate.categories, rows.covariates[covariate.label])
    if is_source and model.outcome.categories:
        selection.tally(model.outcome.column, model.outcome.categories, rows.roles["y"])
    question = keys.about("question").keys[-1].hex()
    return Cohort(sample_of(rows, model.terms), protection, question, flow, tuple(baseline), selection.checks)


def _read(analysis: Analysis, site: str, selection: Selection) -> Identities:
    """Fill in the selection's rows."""
    model, rows, identities = analysis.model_at(site), selection.rows, Identities()
    for criterion in analysis.criteria_at(site):
        selection.apply(criterion)
        identities.criteria.append(selection.identify(criterion.definition))
    for covariate in model.covariates:
        rows.covariates[covariate.label] = covariate.read(selection)
        identities.covariates[covariate.label] = selection.identify([covariate.KIND, covariate.definition])
    if site == analysis.target_site:
        rows.roles["y"] = np.zeros(len(rows.kept))
        return identities

    response = model.outcome.read(selection)._asdict()
    rows.roles |= {role: values for role, values in response.items() if values is not None}
    identities.outcome = selection.identify([model.outcome.KIND, model.outcome.definition])
    if model.offset:
        rows.roles["offset"] = model.offset.transformed(selection, selection.number(model.offset.column))
        identities.roles["offset"] = selection.identify(model.offset.definition)
    if model.weights:
        weights = rows.roles["weights"] = selection.number(model.weights)
        selection.refuse(weights < 0, weights, model.weights, "is a negative weight. Correct the cell.")
        selection.exclude(weights == 0, f"{model.weights} is zero")
        identities.roles["weights"] = selection.identify(None)
    for role, column in model.groupings.items():
        rows.roles[role] = selection.group(column)
        identities.roles[role] = selection.identify(None)
    return identities


def _described(model: Model, physical: Mapping[str, str]) -> list[Covariate]:
    """A column is described once, however many covariates it makes: each would be another look at it."""
    firsts: dict[str, Covariate] = {}
    for covariate in model.covariates:
        firsts.setdefault(physical[covariate.column], covariate)
    return [*firsts.values()][: limits.TERMS]
