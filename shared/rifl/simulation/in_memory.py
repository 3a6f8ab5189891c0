"""A study's rounds without files, network or signatures. The sites protect their answers as real ones do."""

from collections.abc import Mapping

from rifl import rounds
from rifl.analyses.kind import Conclusion, Memory, SiteRound, Transcript
from rifl.analyses.table import kind_of
from rifl.disclosure.diagnostics import DiagnosticsError
from rifl.disclosure.minimums import Minimums
from rifl.disclosure.noise import Noise
from rifl.disclosure.protection import Protection
from rifl.disclosure.summaries import Shared
from rifl.errors import FitError
from rifl.models.sample import Sample
from rifl.pipeline.prepared import Prepared
from rifl.study.analysis import Analysis
from rifl.study.study import Study
from rifl.wire.outbound import Answer, Reply


def run_in_memory(
    study: Study,
    samples: Mapping[str, Sample | Prepared | None],
    seed: int,
    minimums: Minimums | None = None,
    *,
    exact: bool = False,
) -> tuple[Conclusion, Transcript]:
    (analysis,), transcript = study.analyses, answer_in_memory(study, samples, seed, minimums, exact=exact)
    return kind_of(analysis.kind).combine(analysis, sorted(samples), transcript, seed), transcript


def answer_in_memory(
    study: Study,
    samples: Mapping[str, Sample | Prepared | None],
    seed: int,
    minimums: Minimums | None = None,
    *,
    exact: bool = False,
) -> Transcript:
    """For a study of one analysis. A site with no sample is silent."""
    (analysis,), roster = study.analyses, sorted(samples)
    answers: list[dict[str, Answer]] = []
    notes: dict[str, Shared] = {}
    memories: dict[str, Memory] = {}
    for round in range(1, len(study.schedule) + 1):
        given, shared = {}, {}
        for site in rounds.asked(study, roster, answers):
            if (sample := samples[site]) is None:
                continue
            prepared = sample if isinstance(sample, Prepared) else Prepared.of(sample)
            protection = simulated_protection(analysis, site, seed, minimums, exact=exact)
            request = SiteRound(analysis, site, round, seed, protection, notes, memories.get(site, {}))
            try:
                release = kind_of(analysis.kind).answer(request, prepared)
            except DiagnosticsError as error:
                reply = Reply(refusal="failed_diagnostics", protected=not exact, steps=error.steps)
            except FitError as error:
                reply = Reply.model_validate({"refusal": error.reason})
            else:
                reply = Reply(summary=release.summary, protected=not exact, steps=release.steps)
                memories[site] = release.memory
                if release.shared:
                    shared[site] = release.shared
            given[site] = Answer(study="0" * 64, round=round, site=site, replies=(reply,))
        answers.append(given)
        notes = shared
    return rounds.transcript(answers, 0)


def simulated_protection(
    analysis: Analysis, site: str, seed: int, minimums: Minimums | None = None, *, exact: bool = False
) -> Protection:
    noise = Noise() if exact else Noise((b"cohort", b"question")).about(site, seed)
    return Protection((minimums or Minimums()).blurred(noise, len(analysis.model.terms)), noise)
