"""From a site's table to the sample that one analysis fits, and what may be said about it."""

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rifl import limits
from rifl.arrays import Bools, Column, Ints
from rifl.cli.terminal import console
from rifl.disclosure.description import describe, patient_flow
from rifl.disclosure.keys import Contents, Identities, noise_keys
from rifl.disclosure.noise import Noise
from rifl.disclosure.protection import Protection
from rifl.disclosure.summaries import Baseline, Flow
from rifl.disclosure.terms import unmeasured
from rifl.models.sample import Sample
from rifl.pipeline.imputing import imputed_columns, missing_counts, sources
from rifl.pipeline.prepared import Draws, Prepared
from rifl.pipeline.steps import STEPS
from rifl.study.analysis import Analysis
from rifl.study.covariates.covariate import Covariate
from rifl.study.model import Model
from rifl.tables.table import Table
from rifl_agent.data.checks import Checks
from rifl_agent.data.checksums import checksum_of, row_hashes
from rifl_agent.data.patients import Patients
from rifl_agent.data.selection import Selection
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.source import Source

LOG_SECONDS = 10
_PUBLIC = Noise((b"",))

log = logging.getLogger(__name__)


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
    rows.may_lack = analysis.options.may_lack(analysis) | imputed_columns(analysis)
    row_keys = _row_keys(analysis, site, data) if model.imputation else None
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
    modelled = {covariate.label: rows.covariates[covariate.label] for covariate in model.covariates}
    constant = unmeasured(modelled, identities.covariates, blurring)
    protection = Protection(
        minimums, noise, identities.outcome, identities.covariates, constant, tuple(identities.criteria)
    )

    can_exclude = identities.criteria or rows.roles.keys() & {"entry", "weights"}
    flow = patient_flow(
        screened - eligible if can_exclude else None, eligible - analysed, analysed, protection
    )
    for covariate in model.covariates:
        if covariate.categories:
            selection.tally(covariate.label, covariate.categories, rows.covariates[covariate.label])
    if is_source and model.outcome.categories:
        selection.tally(model.outcome.label, model.outcome.categories, rows.roles["y"])
    question = keys.about("question").keys[-1].hex()
    remaining = [screened, *map(patients.count, passing), eligible]
    exclusions = tuple(before - after for before, after in pairwise(remaining))
    # An exact answer must repeat without a site's secret, as in a rehearsal.
    drawing = noise_keys(analysis, site, identities, contents, _PUBLIC, seed) if policy.exact else keys
    draws = Draws(int.from_bytes(drawing.about("draws").keys[-1]), row_keys, data.physical, _imputing)
    first_rows = None if screened == len(rows.kept) else patients.first_row
    prepared = Prepared(rows, model, first_rows, usable, exclusions, draws)
    baseline = _baseline(prepared, described, once, protection) if analysis.has_baseline else ()
    return Cohort(prepared, protection, question, flow, baseline, selection.checks)


def _baseline(
    prepared: Prepared, described: list[Covariate], once: Bools, protection: Protection
) -> tuple[Baseline, ...]:
    """Of observed values alone: an imputed one is a copy of some other patient's."""
    analysed, entries = protection.patients(int(np.count_nonzero(once))), []
    missing = missing_counts(prepared, protection)
    imputed = {key: source for source in sources(prepared, once) for key in source.keys}
    for covariate in described:
        values, usable = prepared.rows.covariates[covariate.label], prepared.usable[covariate.label]
        known, total = values if once.all() else values[once], analysed
        if source := imputed.get(covariate.label):
            known, total = known[source.observed], analysed - missing[source.column]
        if len(known) > 1:
            whole = values if usable.all() else values[usable]
            entries.append(describe(covariate, known, whole, protection, len(described), total))
    return tuple(entries)


def _row_keys(analysis: Analysis, site: str, data: SiteData) -> Column:
    """From the table's own values, which no choice of names, order or units can change."""
    table = data.table
    uses = {(data.physical[use.column], use.as_text): use.column for use in analysis.uses_at(site)}
    columns = [
        table.groups(name) if text else table.numbers[name] for (_, text), name in sorted(uses.items())
    ]
    return row_hashes([*columns, *([] if data.identified is None else [data.identified])])


def _imputing(imputations: range) -> Iterator[int]:
    """A bar on a terminal; elsewhere a line in the log, now and then."""
    from rich.progress import track

    screen, logged = console(stderr=True), time.monotonic()
    for done in track(
        imputations, "Imputing", console=screen, transient=True, disable=not screen.is_terminal
    ):
        if not screen.is_terminal and time.monotonic() - logged > LOG_SECONDS:
            log.info("Imputing: %d of %d done.", done, len(imputations))
            logged = time.monotonic()
        yield done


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
    for key, covariate in model.variables.items():
        rows.covariates[key] = covariate.read(selection)
        identities.covariates[key] = selection.identify([covariate.KIND, covariate.definition])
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
