"""From a study's signed answers to its result."""

from collections.abc import Mapping, Sequence
from itertools import compress

from rifl import rounds
from rifl.analyses.kind import Transcript
from rifl.analyses.table import kind_of
from rifl.interactions import subgroups_of
from rifl.method import METHOD_VERSION
from rifl.results.analyses import AnalysisResult
from rifl.results.findings import Findings, Run, SiteCopy
from rifl.rounds import Answers
from rifl.study.analysis import Analysis
from rifl.study.assumptions import Assumptions, Reanalysis
from rifl.study.study import Study
from rifl.wire.documents import Envelope
from rifl.wire.messages import Plan
from rifl.wire.outbound import Answer, Reply

_REPORTED = ("n", "events", "omitted", "proportional_hazards_p")  # of a first summary, where it has them


def conclude(
    plan: Plan, study_hash: str, envelopes: Sequence[Envelope], reanalysis: Reanalysis | None = None
) -> Findings:
    """The analyst's result from verified answers, the same in any order."""
    study, run = plan.study, Run(id=plan.id, hash=study_hash, study=plan.study, created_at=plan.created_at)
    if reanalysis:
        study = study.reanalysed(reanalysis)
        run = run.model_copy(update={"label": reanalysis.label, "changes": Assumptions(**reanalysis.stated)})
    answers: list[dict[str, Answer]] = [{} for _ in study.schedule]
    digests: dict[str, list[str]] = {site: [] for site in sorted(plan.roster)}
    opened = ((envelope.unverified(Answer), envelope.digest) for envelope in envelopes)
    for answer, digest in sorted(opened, key=lambda pair: (pair[0].round, pair[0].site)):
        answers[answer.round - 1][answer.site] = answer
        digests[answer.site].append(digest)
    silent = {site for site in digests if _fell_silent(site, study, answers)}
    each = [
        (
            analysis,
            _result(
                analysis,
                _sized(study, at, answers[0]),
                rounds.transcript(answers, at),
                plan.seed,
                digests,
                silent,
            ),
        )
        for at, analysis in enumerate(study.analyses)
    ]
    results = tuple(
        result.model_copy(update={"subgroups": subgroups_of(analysis, each, plan.seed)})
        for analysis, result in each
    )
    return Findings(name=study.name, method_version=METHOD_VERSION, seed=plan.seed, analyses=results, run=run)


def site_copy(findings: Findings, result_digest: str, site: str) -> SiteCopy:
    assert findings.run is not None
    visible = findings if findings.run.study.share_estimates else findings.for_site(site)
    return SiteCopy(study=findings.run.hash, site=site, result=result_digest, findings=visible)


def _fell_silent(site: str, study: Study, answers: Answers) -> bool:
    """Whether it never answered, or missed a round that asked it."""
    missed = [done for done, given in enumerate(answers) if site not in given]
    return len(missed) == len(answers) or any(rounds.asked(study, [site], answers[:done]) for done in missed)


def _sized(study: Study, at: int, answers: Mapping[str, Answer]) -> Analysis:
    """A site that declined one analysis holds no more of its patients than were eligible for a broader one.

    Of unknown size, it could hold the whole of a majority of patients."""
    analysis, sizes = study.analyses[at], {}
    if analysis.majority.patients is None:
        return analysis
    broader = [not other.subgroup and {*other.include} <= {*analysis.include} for other in study.analyses]
    for site, answer in answers.items():
        flows = [reply.flow for reply in compress(answer.replies, broader) if reply.flow]
        if answer.replies[at].refusal and flows:
            sizes[site] = max(max(flow.eligible or 0 for flow in flows), 1)
    majority = analysis.majority.model_copy(update={"sizes": sizes | analysis.majority.sizes})
    return analysis.model_copy(update={"majority": majority})


def _result(
    analysis: Analysis,
    sized: Analysis,
    transcript: Transcript,
    seed: int,
    digests: Mapping[str, list[str]],
    silent: set[str],
) -> AnalysisResult:
    conclusion = kind_of(analysis.kind).combine(sized, list(digests), transcript, seed)
    sites = [
        {
            "name": site,
            "role": "target" if site == analysis.target_site else "source",
            "diagnostics": conclusion.diagnostics.get(site, {}),
            "answers": used,
            **_part_played([replies[site] for replies in transcript if site in replies], site in silent),
        }
        for site, used in digests.items()
    ]
    fields = {
        "name": analysis.name,
        "analysis": analysis.kind,
        "measure": conclusion.measure,
        "targets": conclusion.targets,
        "sites": sites,
        "protected_sites": sum(site["status"] == "ok" and bool(site.get("protected")) for site in sites),
        "role": analysis.role,
        "subgroup_of": analysis.subgroup and analysis.subgroup.of,
    }
    assumptions = {name: getattr(analysis, name) for name in Assumptions.model_fields}
    return conclusion.shape.model_validate({**fields, **assumptions, **conclusion.particulars})


def _part_played(replies: Sequence[Reply], silent: bool) -> dict[str, object]:
    refusal = replies[-1].refusal if replies else None
    fields: dict[str, object] = {
        "status": "declined" if refusal else "absent" if silent else "ok",
        "reason": refusal,
    }
    if replies and replies[0].steps:
        fields |= {"steps": replies[0].steps, "protected": replies[0].protected}
    if replies and (summary := (first := replies[0]).summary):
        fields |= {"flow": first.flow, "baseline": first.baseline}
        fields["protected"] = all(reply.protected for reply in replies if reply.summary)
        fields |= {name: getattr(summary, name) for name in _REPORTED if hasattr(summary, name)}
    return fields
