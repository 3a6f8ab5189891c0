"""What a person at the site reads before anything leaves. The command line and the console show the same."""

import json
from collections.abc import Sequence

from rifl.disclosure.refusals import DATA_FAULTS, REASONS
from rifl.disclosure.summaries import DescriptionSummary, Distribution, FeasibilitySummary, RegressionSummary
from rifl.report import briefing
from rifl.report.exhibits import Block, Exhibit, Facts, Prose, Section
from rifl.report.tables import Table
from rifl.study.analysis import Analysis
from rifl.tables.request import local_names
from rifl.text import listing, plural
from rifl.wire.outbound import Answer, Note
from rifl_agent.data.checks import HEADINGS
from rifl_agent.release import approval
from rifl_agent.release.drafting import Draft
from rifl_agent.release.gate import Preview
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.site import Request, Site


def of_request(site: Site, request: Request) -> list[Block]:
    header, task, config = request.header, request.task, site.config
    study = request.understood.study if request.understood else None
    rounds = f" (round {task.round} of {len(study.schedule)})" if study and study.schedule[1:] else ""
    facts = {
        "Asked by": header.asked_by or "Not recorded",
        "Why": (study.description or "No purpose is stated.") if study else None,
        "Ethics reference": (study.ethics or "None is stated.") if study else None,
        "Reply by": f"{task.deadline.day} {task.deadline:%B %Y, %H:%M %Z}{rounds}",
        "Hospitals asked": listing(tuple(header.roster), 12),
        "Repeats": _earlier(site, study.repeats) if study and study.repeats else None,
        "Id": header.id,
        "Hash": request.study_hash,
    }
    if study is None:
        return [
            Facts(facts),
            Prose([f"It needs {request.shortfall}. Upgrade rifl-agent; it will then run."], "alert"),
        ]
    name, source = site.identity.site, config.datasets.get(study.dataset)
    least = config.policy.minimums
    protection = [
        briefing.protection(study, exact=config.policy.exact),
        f"An analysis is declined with fewer than {least.patients} patients, and a model with fewer than "
        f"{least.events} events. An effect of fewer than {least.term_support} patients is withheld.",
    ]
    return [
        Facts(facts),
        *briefing.briefing(study, name, local_names(study.columns_at(name), source) if source else None),
        Section("How it is protected", [Prose(protection, "alert" if config.policy.exact else "")]),
    ]


def of_preview(preview: Preview, request: Request, policy: Policy) -> list[Block]:
    earlier = (
        f"Earlier releases about the same outcome and nearly the same patients: {preview.tally.earlier}. "
        "Many different answers about the same patients can be averaged to wear the noise down, so a person "
        f"must look after every {policy.similar_releases}."
    )
    waiting = request.hold if request.hold != approval.NEEDS_ATTENTION else None
    hold = preview.tally.hold or waiting
    return [
        Section(
            "Compared with earlier releases",
            [Prose([earlier]), Prose([f"HELD: {hold}"] if hold else [], "caution")],
        ),
        Section("The check of the data", of_drafts(preview.drafts)),
    ]


def of_drafts(drafts: Sequence[Draft], *, explain_faults: bool = True) -> list[Block]:
    """Each fault stands once, before the analyses that it stops."""
    faults = dict.fromkeys(draft.detail for draft in drafts if draft.reply.refusal in DATA_FAULTS)
    answered = sum(draft.reply.summary is not None for draft in drafts)
    verdict = f"This site would answer {answered} of the {len(drafts)} analyses." if drafts[1:] else ""
    sections = [
        Section(draft.analysis.name, _of_draft(draft), "closed" if drafts[1:] else "open", _standing(draft))
        for draft in drafts
    ]
    return [
        Prose([verdict] if faults else [f"The check found no fault in the data. {verdict}".strip()]),
        Prose([*faults] if explain_faults else [], "alert"),
        *sections,
    ]


def decisions(site: Site, study_hash: str) -> Exhibit:
    entries = site.ledger.find("decision", study_hash)
    rows = [
        {
            "When (UTC)": entry.at[:16].replace("T", " "),
            "Decision": "Approved, in spite of a hold"
            if made.despite
            else "Approved"
            if made.approved
            else "Declined",
            "By": made.by,
            "Reason": made.reason or "-",
        }
        for entry, made in zip(entries, approval.decisions(site, study_hash), strict=True)
    ]
    return Exhibit("", Table.of(rows, words=["Decision", "By", "Reason"]))


def messages(answer: Answer) -> dict[str, object]:
    """The exact message, and the note in it that goes on to other sites."""
    found: dict[str, object] = json.loads(answer.to_bytes())
    if answer.note:
        found["its note, which goes on to other sites"] = answer.note.unverified(Note).model_dump(mode="json")
    return found


def _earlier(site: Site, study_hash: str) -> str:
    decision = approval.latest_decision(site, study_hash)
    if decision is None:
        return f"The study {study_hash[:12]}"
    return (
        f"The study {study_hash[:12]}, which {decision.by} {'approved' if decision.approved else 'declined'}"
    )


def _standing(draft: Draft) -> str:
    if draft.reply.refusal:
        return f"declined: {REASONS[draft.reply.refusal]}"
    return plural(draft.checks.kept, "row") if draft.checks else ""


def _of_draft(draft: Draft) -> list[Block]:
    blocks: list[Block] = []
    if draft.checks:
        blocks.append(Exhibit("", Table(HEADINGS, draft.checks.rows(), frozenset(HEADINGS[-1:]))))
    match draft.reply.summary:
        case None:
            detail = "" if draft.reply.refusal in DATA_FAULTS else draft.detail
            blocks.append(
                Prose([f"This site would decline with the code {draft.reply.refusal}. {detail}".strip()])
            )
        case RegressionSummary() as fit:
            rows = [
                {
                    "Term": term,
                    "Coefficient": f"{fit.coef[j]:.4g}",
                    "Standard error": f"{fit.cov[j][j] ** 0.5:.3g}",
                }
                for j, term in enumerate(fit.terms)
            ]
            rows += [{"Term": term, "Withheld": REASONS[reason]} for term, reason in fit.omitted.items()]
            blocks.append(Exhibit("", Table.of(rows, words=["Withheld"])))
        case DescriptionSummary() as described:
            blocks.append(Exhibit("", _description(draft.analysis, described)))
        case FeasibilitySummary() as counted:
            rows = [
                {
                    "Column": name,
                    "Verdict": own.verdict,
                    "Missing": "-" if own.missing is None else str(own.missing),
                }
                for name, own in counted.columns.items()
            ]
            local = f"For this screen only:\n{draft.detail}" if draft.detail else ""
            blocks += [Exhibit("", Table.of(rows, words=["Verdict"])), Prose([local], "alert")]
    return blocks


def _description(analysis: Analysis, summary: DescriptionSummary) -> Table:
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
    return Table(["Column", *(analysis.arm.categories if analysis.arm else ["All"])], rows)
