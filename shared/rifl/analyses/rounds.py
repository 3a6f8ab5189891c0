"""The course of a study, whatever its analysis: whom a round asks, when it may close, how it ends."""

from collections.abc import Collection, Mapping, Sequence

from rifl.analyses.steps import Memory, Minimums, Role, Step, Transcript, analysis_of
from rifl.errors import FitError, InputError, TrustError
from rifl.models.sample import Sample
from rifl.results.findings import Conclusion, Findings, Run, SiteCopy, SiteReport
from rifl.schema import Message, Name
from rifl.study.study import AgreeOn, Alpha, Majority, Study
from rifl.wire import keys
from rifl.wire.documents import Envelope
from rifl.wire.messages import Plan
from rifl.wire.outbound import Answer, Note, Shared


class Reanalysis(Message):
    """Other assumptions for the same answers. A field left out keeps the study's value."""

    label: Name
    majority: Majority | None = None
    agree_on: AgreeOn | None = None
    alpha: Alpha | None = None
    simultaneous: bool | None = None


def asked(study: Study, roster: Collection[str], earlier: Transcript) -> list[str]:
    """The sites that the next round asks; none when the study is ready to conclude."""
    schedule = analysis_of(study).schedule(study)
    if len(earlier) == len(schedule) or not all(_contributors(answers) for answers in earlier):
        return []
    contributors = [_contributors(answers) for answers in earlier]

    def contributions(site: str) -> set[int]:
        return {round for round, sites in enumerate(contributors, start=1) if site in sites}

    return sorted(
        site for site in roster if _is_due(schedule, study, site, len(earlier) + 1, contributions(site))
    )


def may_answer(study: Study, site: str, round: int, contributions: set[int]) -> bool:
    """The site's own check of a request, from the rounds in which it has sent a summary."""
    return _is_due(analysis_of(study).schedule(study), study, site, round, contributions)


def quorum_holds(
    study: Study, roster: Collection[str], earlier: Transcript, replied: Collection[str]
) -> bool:
    """Whether the open round may close without the rest. Declining, now or earlier, is a reply."""
    if asked(study, roster, earlier) == [study.target_site]:
        return bool(replied)
    declined = {site for answers in earlier for site, answer in answers.items() if answer.refusal}
    sources = set(roster) - {study.target_site}
    return len((declined | set(replied)) & sources) >= min(
        study.quorum or len(sources) // 2 + 1, len(sources)
    )


def notes_for_next_round(earlier: Transcript) -> tuple[Envelope, ...]:
    answers = earlier[-1] if earlier else {}
    return tuple(answer.note for _, answer in sorted(answers.items()) if answer.note)


def open_note(envelope: Envelope, plan: Plan, study_hash: str, round: int) -> Note:
    """A note counts only if a site on the roster signed it, for this study and round."""
    note = envelope.unverified(Note)
    if note.site not in plan.roster or (note.study, note.round) != (study_hash, round):
        raise TrustError("A note is not from this study's roster and round.")
    return keys.verify(envelope, Note, plan.roster[note.site])


def open_answer(envelope: Envelope, site: str, plan: Plan, study_hash: str, earlier: Transcript) -> Answer:
    """Verify a site's answer to the round after `earlier`, and check that it suits the study."""
    if site not in plan.roster or not asked(plan.study, [site], earlier):
        raise TrustError(f"This round did not ask {site}.")
    answer = keys.verify(envelope, Answer, plan.roster[site])
    if (answer.site, answer.study, answer.round) != (site, study_hash, len(earlier) + 1):
        raise TrustError("The answer was signed for another site, study or round.")
    if (answer.summary is None) == (answer.refusal is None) or (answer.refusal and answer.note):
        raise InputError("An answer holds either a summary or a refusal.")
    note = open_note(answer.note, plan, study_hash, answer.round) if answer.note else None
    if note and note.site != site:
        raise TrustError("The answer holds another site's note.")
    if answer.summary:
        analysis_of(plan.study).check(plan.study, answer, note.content if note else None, earlier)
    return answer


def conclude(
    plan: Plan, study_hash: str, answers: Sequence[Envelope], reanalysis: Reanalysis | None = None
) -> Findings:
    """The analyst's result from verified answers, the same in any order."""
    study = plan.study
    if reanalysis:
        changes = reanalysis.model_dump(exclude={"label"}, exclude_none=True)
        study = Study.parse(study.model_dump() | changes, "The re-analysis")
    transcript: list[dict[str, Answer]] = [{} for _ in analysis_of(study).schedule(study)]
    digests: dict[str, dict[int, str]] = {site: {} for site in plan.roster}
    for envelope in answers:
        answer = envelope.unverified(Answer)
        transcript[answer.round - 1][answer.site] = answer
        digests[answer.site][answer.round] = envelope.digest
    transcript = [dict(sorted(answers.items())) for answers in transcript]
    roster = sorted(plan.roster)
    conclusion = analysis_of(study).conclude(study, roster, transcript, plan.seed)
    return Findings(
        name=study.name,
        analysis=study.analysis.kind,
        measure=conclusion.measure,
        alpha=study.alpha,
        majority=study.majority,
        agree_on=study.agree_on,
        simultaneous=study.simultaneous,
        seed=plan.seed,
        targets=conclusion.targets,
        sites=tuple(_report(site, study, transcript, conclusion, digests[site]) for site in roster),
        maximin=conclusion.maximin,
        run=Run(
            id=plan.id, hash=study_hash, study=plan.study, label=reanalysis.label if reanalysis else None
        ),
    )


def site_copy(findings: Findings, result_digest: str, site: str) -> SiteCopy:
    assert findings.run is not None
    visible = findings if findings.run.study.share_estimates else findings.for_site(site)
    return SiteCopy(study=findings.run.hash, site=site, result=result_digest, findings=visible)


def run_in_memory(
    study: Study, samples: Mapping[str, Sample | None], seed: int, minimums: Minimums | None = None
) -> tuple[Conclusion, Transcript]:
    transcript = answer_in_memory(study, samples, seed, minimums)
    return analysis_of(study).conclude(study, sorted(samples), transcript, seed), transcript


def answer_in_memory(
    study: Study, samples: Mapping[str, Sample | None], seed: int, minimums: Minimums | None = None
) -> Transcript:
    """The site steps without network or signatures, for simulation. A site with no sample is silent."""
    analysis, roster = analysis_of(study), sorted(samples)
    transcript: list[dict[str, Answer]] = []
    notes: dict[str, Shared] = {}
    memories: dict[str, Memory] = {}
    for round in range(1, len(analysis.schedule(study)) + 1):
        answers, shared = {}, {}
        for site in asked(study, roster, transcript):
            if (sample := samples[site]) is None:
                continue
            step = Step(study, site, round, seed, minimums or Minimums(), notes, memories.get(site, {}))
            header = {"study": "0" * 64, "round": round, "site": site}
            try:
                release = analysis.answer(step, sample)
            except FitError as error:
                answers[site] = Answer.model_validate(header | {"refusal": error.reason})
                continue
            answers[site] = Answer.model_validate(header | {"summary": release.summary})
            memories[site] = release.memory
            if release.shared:
                shared[site] = release.shared
        transcript.append(answers)
        notes = shared
    return transcript


def _is_due(schedule: Sequence[Role], study: Study, site: str, round: int, contributions: set[int]) -> bool:
    role = "target" if site == study.target_site else "sources"
    own_rounds = {number for number, asks in enumerate(schedule[:round], start=1) if asks == role}
    return own_rounds - contributions == {round}


def _contributors(answers: Mapping[str, Answer]) -> set[str]:
    return {site for site, answer in answers.items() if answer.summary}


def _report(
    site: str,
    study: Study,
    transcript: Transcript,
    conclusion: Conclusion,
    digests: Mapping[int, str],
) -> SiteReport:
    own = [answers[site] for answers in transcript if site in answers]
    role = "target" if site == study.target_site else "source"
    dropped = 0 < len(own) < len(transcript) and any(
        site not in answers and asked(study, [site], transcript[:done])
        for done, answers in enumerate(transcript)
    )
    refusal = own[-1].refusal if own else None
    fields: dict[str, object] = {
        "name": site,
        "role": role,
        "status": "declined" if refusal else "absent" if dropped or not own else "ok",
        "reason": refusal,
        "diagnostics": (conclusion.diagnostics or {}).get(site, {}),
        "answers": [digest for _, digest in sorted(digests.items())],
    }
    if own and own[0].summary:
        fields |= {"flow": own[0].flow, "baseline": own[0].baseline}
        fields |= own[0].summary.model_dump(include={"n", "events", "omitted", "proportional_hazards_p"})
    return SiteReport.model_validate(fields)
