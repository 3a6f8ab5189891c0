"""From a round's request and the site's data to a reply to each analysis. Nothing here sends or stores."""

import hashlib
import json
import logging
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cache, partial
from pathlib import Path
from typing import Self, cast

import numpy as np

from rifl.analyses.feasibility.site import Surveyed
from rifl.analyses.kind import Release, SiteRound
from rifl.analyses.table import kind_of
from rifl.disclosure.diagnostics import DiagnosticsError
from rifl.disclosure.noise import Noise
from rifl.disclosure.refusals import INELIGIBLE, Refusal
from rifl.disclosure.summaries import Shared
from rifl.errors import ColumnError, FitError, InputError, UnreachableError
from rifl.models.sample import Sample
from rifl.pipeline.prepared import Prepared
from rifl.study.analysis import Analysis
from rifl.study.expectations import expectations
from rifl.study.study import Study
from rifl.text import listing
from rifl.wire.outbound import Reply
from rifl_agent.data.checks import Checks
from rifl_agent.data.checksums import row_hashes
from rifl_agent.data.cohort import Cohort, SiteData, prepare
from rifl_agent.data.patients import identified_rows
from rifl_agent.data.reading import read
from rifl_agent.data.survey import Survey, unmatched
from rifl_agent.release import similar
from rifl_agent.storage.config import Config
from rifl_agent.storage.source import Source
from rifl_agent.storage.store import PastRelease, RoundMemory

log = logging.getLogger(__name__)


@dataclass
class Draft:
    """The reply to one analysis, and what stays at the site."""

    analysis: Analysis
    reply: Reply = field(default_factory=Reply)  # empty until it is drafted
    shared: Shared | None = None
    detail: str = ""  # of a refusal or a verdict; it may quote a cell
    columns: Collection[str] = ()  # in which a fault lies
    checks: Checks | None = None
    release: PastRelease | None = None
    memory: RoundMemory | None = None

    @contextmanager
    def declining_on_faults(self) -> Iterator[None]:
        try:
            yield
        except UnreachableError:  # the database may be back in a moment
            raise
        except FitError as error:
            self.decline(cast(Refusal, error.reason), str(error), error.columns)
        except ColumnError as error:
            self.decline("bad_data", str(error), error.columns)
        except InputError as error:
            self.decline("bad_data", str(error))
        except Exception as error:  # the study goes on, and the analyst learns only that the agent failed
            where = "".join(traceback.format_tb(error.__traceback__))  # its message may quote a cell
            log.error("The fit failed with %s.\n%s", type(error).__name__, where)
            self.decline("internal_error", f"{type(error).__name__}: {error}")

    def decline(self, refusal: Refusal, detail: str = "", columns: Collection[str] = ()) -> Self:
        self.reply, self.shared, self.detail, self.columns = Reply(refusal=refusal), None, detail, columns
        return self


@dataclass(frozen=True)
class Drafter:
    """One round of one study at one site."""

    study: Study
    site: str
    config: Config
    folder: Path
    secret: bytes = field(repr=False)
    seed: int = 0
    round: int = 1
    notes: Mapping[str, Shared] = field(default_factory=dict)
    earlier: RoundMemory | None = None

    def drafts(self) -> list[Draft]:
        drafts = [Draft(analysis) for analysis in self.study.analyses]
        source = self.config.datasets.get(self.study.dataset)
        physical = source.physical(self.study.columns_at(self.site)) if source else {}
        for draft in drafts:
            with draft.declining_on_faults():
                self._require_permitted(draft.analysis, source, physical)
        if source and self.study.analyses[0].kind == "feasibility":
            self._survey(_pending(drafts), source, physical)
        elif source and (data := self._read(drafts, source, physical)):
            pending = _pending(drafts)
            for draft in pending:
                with draft.declining_on_faults():
                    self._fit(draft, data, last=draft is pending[-1])
        return drafts

    def _require_permitted(
        self, analysis: Analysis, source: Source | None, physical: Mapping[str, str]
    ) -> None:
        dataset, model = self.study.dataset, analysis.model
        if objection := self.config.policy.objection(analysis, dataset, self.site):
            raise FitError("not_permitted", f"Under [policy] in site.toml, {objection}.")
        if source is None:
            raise FitError("unknown_dataset", f"site.toml has no [datasets.{dataset}].")
        values = {physical[use.column] for use in analysis.values_at(self.site)}
        if source.identifier and values & {*source.physical([source.identifier]).values()}:
            raise FitError("not_permitted", "The study reads the `identifier` column as a value.")
        if self.site != analysis.target_site:
            outcome = {physical[column] for column in model.outcome.sources}
            covariates = (*model.variables.values(), *([analysis.subgroup.by] if analysis.subgroup else []))
            if twins := [c.column for c in covariates if physical[c.column] in outcome]:
                message = f"Here the covariate {twins[0]} is the outcome's column. Check `columns`."
                raise ColumnError(message, twins)

    def _read(self, drafts: Sequence[Draft], source: Source, physical: Mapping[str, str]) -> SiteData | None:
        """A column that is absent or unreadable stops only the analyses that use it."""
        while pending := _pending(drafts):
            with pending[0].declining_on_faults():
                try:
                    uses = [use for draft in pending for use in draft.analysis.uses_at(self.site)]
                    table = read(uses, source, self.folder)
                    return SiteData(table, source, physical, identified_rows(table, source.identifier))
                except ColumnError as error:
                    users = [
                        d
                        for d in pending
                        if any(u.column in error.columns for u in d.analysis.uses_at(self.site))
                    ]
                    for draft in users or pending:
                        draft.decline("bad_data", str(error), error.columns)
                    continue
            for draft in pending[1:]:  # the fault is the whole table's
                draft.reply, draft.detail = pending[0].reply, pending[0].detail
        return None

    def _survey(self, drafts: Sequence[Draft], source: Source, physical: Mapping[str, str]) -> None:
        """Feasibility reports a column's fault, where any other analysis stops at it."""
        uses = [use for draft in drafts for use in draft.analysis.uses_at(self.site)]
        survey = cache(partial(Survey.read, uses, source, physical, self.folder))
        for draft in drafts:
            with draft.declining_on_faults():
                self._count(draft, survey())

    def _count(self, draft: Draft, survey: Survey) -> None:
        site, policy, secret = self.site, self.config.policy, Noise((self.secret,))
        analysis = draft.analysis.model_copy(update={"has_baseline": False})
        draft.release = fault = similar.fault_of(analysis, secret)
        cohort, faults = survey.attempt(
            lambda data: prepare(analysis, site, data, policy, secret, self.seed),
            expectations(analysis, site),
        )
        faults = {**unmatched(cohort), **faults}
        verdicts = {column: verdict for column, (verdict, _) in faults.items()}
        draft.release = similar.release_of(analysis, site, cohort.question, survey.data)
        if verdicts:  # each tells of a fault, as a refusal would
            asked = secret.about(fault.question, cohort.question, sorted(verdicts.items()))
            draft.release = fault._replace(question=asked.keys[-1].hex())
        given = {part.name: getattr(cohort.prepared, part.name) for part in fields(Prepared)}
        surveyed = Surveyed(**given, faults=verdicts, physical=survey.data.physical)
        request = SiteRound(analysis, site, self.round, self.seed, cohort.protection)
        draft.reply = Reply(
            summary=kind_of(analysis.kind).answer(request, surveyed).summary, protected=not policy.exact
        )
        draft.detail = "\n".join(dict.fromkeys(message for _, message in faults.values()))

    def _fit(self, draft: Draft, data: SiteData, *, last: bool) -> None:
        analysis, site, policy = draft.analysis, self.site, self.config.policy
        secret = Noise((self.secret,))
        draft.release = similar.fault_of(analysis, secret)  # unless the data suit it
        cohort = prepare(analysis, site, data, policy, secret, self.seed, last=last)
        draft.checks, draft.release = cohort.checks, similar.release_of(analysis, site, cohort.question, data)
        fingerprint = _fingerprint(cohort.sample) if len(analysis.schedule) > 1 else ""
        if self.earlier and self.earlier.fingerprint not in (fingerprint, _in_file_order(cohort.sample)):
            raise FitError("data_changed", "The data changed after the study's first round.")
        memory = json.loads(self.earlier.memory) if self.earlier else {}
        request = SiteRound(analysis, site, self.round, self.seed, cohort.protection, self.notes, memory)
        try:
            release = _release(request, cohort)
        except DiagnosticsError as error:
            draft.reply = Reply(refusal="failed_diagnostics", protected=not policy.exact, steps=error.steps)
            draft.detail = str(error)
            return
        first = self.earlier is None
        draft.shared = release.shared
        draft.reply = Reply(
            summary=release.summary,
            protected=not policy.exact,
            flow=cohort.flow if first else None,
            baseline=cohort.baseline if first else (),
            steps=release.steps,
        )
        if fingerprint:
            kept = {key: [float(value) for value in values] for key, values in release.memory.items()}
            draft.memory = RoundMemory(fingerprint, json.dumps(kept))


def _release(request: SiteRound, cohort: Cohort) -> Release:
    """A site that is large enough but for its gaps is missing, and not outside the majority's count."""
    try:
        return kind_of(request.analysis.kind).answer(request, cohort.prepared)
    except DiagnosticsError:
        raise
    except FitError as error:
        large_enough = (cohort.flow.eligible or 0) >= cohort.protection.minimums.patients
        if error.reason in INELIGIBLE and cohort.flow.heavy_loss and large_enough:
            lost = [f"{cause} in {rows:,} rows" for cause, rows in cohort.checks.dropped.items()]
            raise FitError(
                "missing_data", f"{error} Many eligible patients lack a value: {listing(lost)}."
            ) from None
        raise


def _pending(drafts: Sequence[Draft]) -> list[Draft]:
    return [draft for draft in drafts if not draft.reply.refusal]


def _fingerprint(sample: Sample) -> str:
    """The same in any order of the rows."""
    parts = (values for values in vars(sample).values() if values is not None)
    columns = [column for values in parts for column in np.atleast_2d(values.T)]
    return hashlib.sha256(np.sort(row_hashes(columns)).data).hexdigest()


def _in_file_order(sample: Sample) -> str:
    """The fingerprint that release 0.1.0 stored."""
    digest = hashlib.sha256()
    for part in fields(sample):
        if (values := getattr(sample, part.name)) is not None:
            digest.update(np.ravel(values, order="K").data)
    return digest.hexdigest()
