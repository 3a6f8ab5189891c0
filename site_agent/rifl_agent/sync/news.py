"""What stewards are told by e-mail. It follows from the site's records, and holds nothing of the data."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from rifl.results.findings import SiteCopy
from rifl.wire.messages import Task
from rifl_agent.release import approval
from rifl_agent.storage.site import Request, Site

_RECENT = timedelta(days=7)  # older results are no news to one who sets mail up today
_WHAT = {
    "awaiting approval": ("A study waits for approval", "It waits for you to approve or decline it."),
    "held": ("A study is held", "Its answer is held until you have looked at it."),
    "needs attention": (
        "Data need mending",
        "The hospital's data do not suit it yet. Its page says what to mend.",
    ),
    "upgrade needed": ("A study needs a newer agent", "It cannot run until rifl-agent is upgraded."),
}


class News(NamedTuple):
    key: str  # the same for as long as it is the same news
    subject: str
    body: str


def current(site: Site, remind_hours: float) -> Iterator[News]:
    now = datetime.now(UTC)
    for request in site.requests():
        if (standing := approval.standing(site, request)) not in _WHAT:
            continue
        (subject, sentence), task = _WHAT[standing], request.task
        decided = len(approval.decisions(site, request.study_hash))
        key = f"{request.study_hash} {task.round} {decided} {standing}"
        if task.deadline - now < timedelta(hours=remind_hours):
            key, subject = f"{key} {task.deadline.isoformat()}", f"Deadline near. {subject}"
        deadline = f"The deadline is {task.deadline.day} {task.deadline:%B %Y, %H:%M %Z}."
        yield _about(site, request, key, subject, f"{sentence} {deadline}")
    for study in sorted(site.ledger.studies_since(SiteCopy.KIND, now - _RECENT)):
        for task_entry in site.ledger.find(Task.KIND, study)[:1]:
            request = Request.of(task_entry.envelope)
            yield _about(
                site, request, f"{study} result", "A result has arrived", "Its result is ready to read."
            )


def _about(site: Site, request: Request, key: str, subject: str, what: str) -> News:
    header = request.header
    lines = [
        f"Study: {header.name}",
        *([f"Asked by: {header.asked_by}"] if header.asked_by else []),
        f"\n{what}\n",
        f"{site.config.console.address}/studies/{request.study_hash}",
        f"\nFrom the RIFL agent of {site.identity.site}. This message holds no patient data.",
    ]
    return News(key, f"{subject}: {header.name}", "\n".join(lines))
