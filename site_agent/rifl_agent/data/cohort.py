"""From a site's table to the sample that one analysis fits, and what may be said about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rifl import limits
from rifl.arrays import Bools, Ints
from rifl.disclosure.description import describe, patient_flow
from rifl.disclosure.keys import Contents, Identities, noise_keys
from rifl.disclosure.noise import Noise
from rifl.disclosure.protection import Protection
from rifl.disclosure.summaries import Baseline, Flow
from rifl.disclosure.terms import unmeasured
from rifl.models.sample import Sample
from rifl.pipeline.prepared import Prepared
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

    prepared: Prepared
    protection: Protection
    question: str  # equal for the same question of the same data
    flow: Flow
    baseline: tuple[Baseline, ...]
    checks: Checks

    @property
    def sample(self) -> Sample:
        return self.prepared.sample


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
    rows, (identities, passing) = selection.rows, _read(analysis, site, selection)
    rows.may_lack = analysis.options.may_lack(analysis)
    selection.require_plausible(model if is_source else None, data.identified)
    if last:
        data.table.numbers.clear()

    # Start-stop rows may name their patient as a cluster.
    named = rows.roles.get("patient", rows.roles.get("cluster") if "entry" in rows.roles else None)
    patients = Patients(len(rows.kept), data.identified, named)
    screened, eligible = patients.count(np.ones_like(rows.kept)), patients.count(rows.kept)
    described = _described(model, data.physical, both_ways=analysis.kind == "description")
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
    minimums = policy.minimums.blurred(noise, len(analysis.model.terms) or 1)
    constant = unmeasured(rows.covariates, identities.covariates, blurring)
    protection = Protection(
        minimums, noise, identities.outcome, identities.covariates, constant, tuple(identities.criteria)
    )

    can_exclude = identities.criteria or rows.roles.keys() & {"entry", "weights"}
    flow = patient_flow(
        screened - eligible if can_exclude else None, eligible - analysed, analysed, protection
    )
    firsts = slice(None) if once.all() else once
    baseline = []
    for covariate in described if analysed > 1 and analysis.has_baseline else ():
        values, observed = rows.covariates[covariate.label], usable[covariate.label]
        whole = values if observed.all() else values[observed]
        baseline.append(describe(covariate, values[firsts], whole, protection, len(described)))
    for covariate in model.covariates:
        if covariate.categories:
            selection.tally(covariate.label, covariate.categories, rows.covariates[covariate.label])
    if is_source and model.outcome.categories:
        selection.tally(model.outcome.label, model.outcome.categories, rows.roles["y"])
    question = keys.about("question").keys[-1].hex()
    remaining = [screened, *map(patients.count, passing), eligible]
    exclusions = tuple(before - after for before, after in pairwise(remaining))
    prepared = Prepared(
        rows, model, None if screened == len(rows.kept) else patients.first_row, usable, exclusions
    )
    return Cohort(prepared, protection, question, flow, tuple(baseline), selection.checks)


def _read(analysis: Analysis, site: str, selection: Selection) -> tuple[Identities, list[Bools]]:
    """Fill in the selection's rows. Also gives the rows that remain after each criterion."""
    passing = []
    model, rows, identities = analysis.model_at(site), selection.rows, Identities()
    for criterion in analysis.criteria_at(site):
        selection.apply(criterion)
        identities.criteria.append(selection.identify(criterion.definition))
        passing.append(rows.kept)
    if subgroup := analysis.subgroup:
        levels = subgroup.by.read(selection)
        selection.exclude((levels >= 0) & (levels != subgroup.level), "outside the subgroup")
        identities.criteria.append(selection.identify([subgroup.by.definition, subgroup.level]))
    for covariate in model.covariates:
        rows.covariates[covariate.label] = covariate.read(selection)
        identities.covariates[covariate.label] = selection.identify([covariate.KIND, covariate.definition])
    if site == analysis.target_site:
        rows.roles["y"] = np.zeros(len(rows.kept))
        return identities, passing

    response = model.outcome.read(selection)._asdict() if model.family else {"y": np.zeros(len(rows.kept))}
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
    return identities, passing


def _described(model: Model, physical: Mapping[str, str], *, both_ways: bool) -> list[Covariate]:
    """A column is described once, however many covariates it makes: each would be another look at it.

    `both_ways` allows once as a number and once in groups."""
    firsts: dict[tuple[str, bool], Covariate] = {}
    for covariate in model.covariates:
        firsts.setdefault((physical[covariate.column], both_ways and bool(covariate.categories)), covariate)
    return [*firsts.values()][: limits.TERMS + both_ways]
