"""What a person at the site sees before anything leaves. None of it is sent."""

import json
from collections.abc import Sequence

import typer

from rifl.analyses.table import kind_of, words_of
from rifl.cli.terminal import print_table, say
from rifl.disclosure.refusals import DATA_FAULTS, REASONS
from rifl.disclosure.rules import exact_parts
from rifl.disclosure.summaries import DescriptionSummary, Distribution, FeasibilitySummary, RegressionSummary
from rifl.study.analysis import Analysis
from rifl.study.study import Study
from rifl.text import listing
from rifl.wire.outbound import Note
from rifl_agent.data.checks import HEADINGS
from rifl_agent.release.drafting import Draft
from rifl_agent.release.gate import Preview
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.site import Request


def show_request(request: Request, site: str, policy: Policy) -> None:
    plan, study = request.plan, request.plan.study
    peers = " ".join(dict.fromkeys(words_of(a.kind).seen_by_peers(a) for a in study.analyses)).strip()
    if study.share_estimates:
        peers = f"Every site will receive this site's whole answer and its standing. {peers}"
    role = ", with this site as the target population" if site == study.target_site else ""
    kinds = [f"{a.kind} ({a.model.family or 'no outcome'}){role}" for a in study.analyses]
    if len(kinds) > 1:
        kinds = [f"{analysis.name}: {kind}" for analysis, kind in zip(study.analyses, kinds, strict=True)]
    facts = {
        "Study": study.name,
        "Asked by": plan.asked_by,
        "Description": study.description,
        "Id": plan.id,
        "Hash": request.study_hash,
        "Analysis" if len(kinds) == 1 else "Analyses": "\n".join(kinds),
        "Data set": study.dataset,
        "Columns read": listing(study.columns_at(site), 60),
        "Sites": listing(tuple(plan.roster), 60),
        "Protection": _protection(study, policy),
        "Other sites see": peers or "Only the consortium's intervals; not this site's estimates or standing.",
        "Reply by": f"{request.task.deadline:%Y-%m-%d %H:%M %Z} (round {request.task.round})",
    }
    print_table(["Request", ""], [(label, text) for label, text in facts.items() if text])
    say("The study in full:")
    _show_json(study.model_dump(mode="json", exclude_defaults=True))


def _protection(study: Study, policy: Policy) -> str:
    if policy.exact:
        return "NONE: this site's policy is to send exact numbers. Two such answers can describe one patient."
    exact = exact_parts(kind for a in study.analyses for kind in kind_of(a.kind).messages(a))
    if not exact:
        return "Every number carries noise as large as one patient's influence on it."
    return f"Numbers carry noise as large as one patient's influence. These are EXACT: {'; '.join(exact)}."


def show_preview(preview: Preview, request: Request, policy: Policy) -> None:
    show_drafts(preview.drafts)
    say("The message that would leave, signed:")
    _show_json(json.loads(preview.answer.to_bytes()))
    if preview.answer.note:
        say("Its note, which goes on to other sites, holds:")
        _show_json(preview.answer.note.unverified(Note).model_dump(mode="json"))
    say(
        f"Earlier releases about the same outcome and nearly the same patients: {preview.tally.earlier}. "
        f"A person must look after every {policy.similar_releases}."
    )
    if hold := preview.tally.hold or request.hold:
        say(f"HELD: {hold}")


def show_drafts(drafts: Sequence[Draft], *, explain_faults: bool = True) -> None:
    for draft in drafts:
        if len(drafts) > 1:
            say(f"Analysis: {draft.analysis.name}")
        if draft.checks:
            print_table(HEADINGS, draft.checks.rows())
        if refusal := draft.reply.refusal:
            detail = draft.detail if explain_faults or refusal not in DATA_FAULTS else ""
            say(f"This site would decline with the code {refusal}. {detail}")
        elif isinstance(summary := draft.reply.summary, RegressionSummary):
            fitted = [
                (term, f"{summary.coef[j]:.4g}", f"{summary.cov[j][j] ** 0.5:.3g}", "")
                for j, term in enumerate(summary.terms)
            ]
            withheld = [(term, "", "", REASONS[reason]) for term, reason in summary.omitted.items()]
            print_table(["Term", "Coefficient", "Standard error", "Withheld"], fitted + withheld)
        elif isinstance(summary, DescriptionSummary):
            _show_description(draft.analysis, summary)
        elif isinstance(summary, FeasibilitySummary):
            checks = [(name, column.verdict, column.missing) for name, column in summary.columns.items()]
            print_table(["Column", "Verdict", "Missing"], checks)
            if draft.detail:
                say(f"For this screen only:\n{draft.detail}")


def _show_description(analysis: Analysis, summary: DescriptionSummary) -> None:
    def cell(column: Distribution | None) -> str:
        if column is None:
            return "withheld"
        shown = " / ".join(map(str, column.counts)) or "withheld"
        if column.mean is not None:
            shown = f"{column.mean:.4g} (SD {max(column.variance or 0, 0) ** 0.5:.3g})"
        return f"{shown}; {column.missing} missing"

    arms, model = summary.arms, analysis.model
    rows = [["Patients", *(str(arm.n) for arm in arms)]]
    for covariate in model.covariates[bool(analysis.arm) :]:
        name = f"{covariate.label} {' / '.join(covariate.categories)}"
        rows.append([name, *(cell(arm.columns.get(covariate.label)) for arm in arms)])
    if model.family:
        rows.append([f"Outcome {model.outcome.label}", *(cell(arm.outcome) for arm in arms)])
    if any(arm.follow_up for arm in arms):
        rows.append(["Follow-up", *(cell(arm.follow_up) for arm in arms)])
    print_table(["", *(analysis.arm.categories if analysis.arm else ["All"])], rows)


def show_release(fields: dict[str, object], *, exact: bool) -> None:
    say("Without protection, for this screen only:" if exact else "What would leave:")
    _show_json(fields)


def _show_json(fields: dict[str, object]) -> None:
    for name, value in fields.items():
        say(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    typer.echo()
