"""What a person at the site sees before anything leaves. None of it is sent."""

import json

import typer

from rifl.analyses.steps import analysis_of
from rifl.cli.terminal import print_table, say
from rifl.results.findings import REASONS
from rifl.wire.outbound import Note, RegressionSummary
from rifl_agent.data.checks import HEADINGS
from rifl_agent.release.drafting import Draft
from rifl_agent.release.gate import Proposal
from rifl_agent.storage.site import Request


def show_request(request: Request, site: str) -> None:
    plan, study = request.plan, request.plan.study
    peers = analysis_of(study).seen_by_peers(study)
    if study.share_estimates:
        peers = f"Every site will receive this site's whole answer and its standing. {peers}"
    role = ", with this site as the target population" if site == study.target_site else ""
    facts = {
        "Study": study.name,
        "Description": study.description,
        "Id": plan.id,
        "Hash": request.study_hash,
        "Analysis": f"{study.analysis.kind} ({study.model.family}){role}",
        "Data set": study.dataset,
        "Columns read": _some(study.columns_at(site)),
        "Sites": _some(tuple(plan.roster)),
        "Other sites see": peers or "Only the consortium's intervals; not this site's estimates or standing.",
        "Reply by": f"{request.task.deadline:%Y-%m-%d %H:%M %Z} (round {request.task.round})",
    }
    print_table(["Request", ""], [(label, text) for label, text in facts.items() if text])
    say("The study in full:")
    _show_json(
        study.model_dump(mode="json", exclude_defaults=True)
        | {"analysis": study.analysis.model_dump(mode="json")}
    )


def show_proposal(proposal: Proposal) -> None:
    show_draft(proposal.draft)
    say("The exact message that would leave, signed:")
    _show_json(proposal.answer.model_dump(mode="json", by_alias=True))
    if proposal.answer.note:
        say("Its note, which goes on to other sites, holds:")
        _show_json(proposal.answer.note.unverified(Note).model_dump(mode="json"))
    if proposal.hold:
        say(f"HELD: {proposal.hold} Together, the two releases could describe those patients.")


def show_draft(draft: Draft, *, explain: bool = True) -> None:
    if draft.cohort:
        print_table(HEADINGS, draft.cohort.checks.rows())
    if draft.refusal:
        say(f"This site would decline with the code {draft.refusal}. {draft.detail if explain else ''}")
    elif draft.release and isinstance(summary := draft.release.summary, RegressionSummary):
        fitted = [
            (term, f"{summary.coef[j]:.4g}", f"{summary.cov[j][j] ** 0.5:.3g}", "")
            for j, term in enumerate(summary.terms)
        ]
        withheld = [(term, "", "", REASONS[reason]) for term, reason in summary.omitted.items()]
        print_table(["Term", "Coefficient", "Standard error", "Withheld"], fitted + withheld)


def show_release(fields: dict[str, object]) -> None:
    say("What would leave:")
    _show_json(fields)


def _show_json(fields: dict[str, object]) -> None:
    for name, value in fields.items():
        say(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    typer.echo()


def _some(names: tuple[str, ...], most: int = 60) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
