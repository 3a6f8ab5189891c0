"""The life cycle of a study, whatever its analyses: whom a round asks, what it accepts, when it may close."""

from collections.abc import Collection, Mapping, Sequence

from rifl.analyses.kind import Transcript
from rifl.analyses.table import kind_of
from rifl.errors import InputError, TrustError
from rifl.study.study import Study
from rifl.wire import keys
from rifl.wire.documents import Envelope
from rifl.wire.messages import Plan
from rifl.wire.outbound import Answer, Note

Answers = Sequence[Mapping[str, Answer]]  # for each closed round, by site


def asked(study: Study, roster: Collection[str], earlier: Answers) -> list[str]:
    """The sites that the next round asks; none when the study is ready to conclude."""
    if len(earlier) == len(study.schedule) or not all(_contributors(answers) for answers in earlier):
        return []
    contributors = [_contributors(answers) for answers in earlier]

    def contributions(site: str) -> set[int]:
        return {round for round, sites in enumerate(contributors, start=1) if site in sites}

    return sorted(site for site in roster if may_answer(study, site, len(earlier) + 1, contributions(site)))


def may_answer(study: Study, site: str, round: int, contributions: set[int]) -> bool:
    """Whether a round is the next for a site that has sent a summary in these rounds."""
    role = "target" if site == study.target_site else "sources"
    own_rounds = {number for number, asks in enumerate(study.schedule[:round], start=1) if asks == role}
    return own_rounds - contributions == {round}


def quorum_holds(study: Study, roster: Collection[str], earlier: Answers, replied: Collection[str]) -> bool:
    """Whether the open round may close without the rest. Declining, now or earlier, is a reply."""
    if asked(study, roster, earlier) == [study.target_site]:
        return bool(replied)
    declined = {site for answers in earlier for site, answer in answers.items() if answer.refusal}
    sources = set(roster) - {study.target_site}
    return len((declined | set(replied)) & sources) >= min(
        study.quorum or len(sources) // 2 + 1, len(sources)
    )


def notes_for_next_round(earlier: Answers) -> tuple[Envelope, ...]:
    answers = earlier[-1] if earlier else {}
    return tuple(answer.note for _, answer in sorted(answers.items()) if answer.note)


def open_note(envelope: Envelope, plan: Plan, study_hash: str, round: int) -> Note:
    """A note counts only if a site on the roster signed it, for this study and round."""
    note = envelope.unverified(Note)
    if note.site not in plan.roster or (note.study, note.round) != (study_hash, round):
        raise TrustError("A note is not from this study's roster and round.")
    return keys.verify(envelope, Note, plan.roster[note.site])


def open_answer(envelope: Envelope, site: str, plan: Plan, study_hash: str, earlier: Answers) -> Answer:
    """Verify a site's answer to the round after `earlier`, and check that it suits the study."""
    if site not in plan.roster or not asked(plan.study, [site], earlier):
        raise TrustError(f"This round did not ask {site}.")
    answer = keys.verify(envelope, Answer, plan.roster[site])
    if (answer.site, answer.study, answer.round) != (site, study_hash, len(earlier) + 1):
        raise TrustError("The answer was signed for another site, study or round.")
    if len(answer.replies) != len(plan.study.analyses):
        raise InputError("An answer holds one reply for each of the study's analyses.")
    if any((r.summary is None) == (r.refusal is None) or (r.refusal and answer.note) for r in answer.replies):
        raise InputError("A reply holds either a summary or a refusal.")
    note = open_note(answer.note, plan, study_hash, answer.round) if answer.note else None
    if note and note.site != site:
        raise TrustError("The answer holds another site's note.")
    for at, (analysis, reply) in enumerate(zip(plan.study.analyses, answer.replies, strict=True)):
        if reply.summary:
            shared = note.content if note else None
            kind_of(analysis.kind).check(analysis, site, reply.summary, shared, transcript(earlier, at))
    return answer


def transcript(answers: Answers, analysis: int) -> Transcript:
    return [{site: answer.replies[analysis] for site, answer in given.items()} for given in answers]


def _contributors(answers: Mapping[str, Answer]) -> set[str]:
    return {site for site, answer in answers.items() if not answer.refusal}
