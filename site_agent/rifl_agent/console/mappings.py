"""Proposed `columns` and `codes` for one study, which a steward may accept or complete."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from rifl.errors import RiflError
from rifl.study.expectations import Expectation
from rifl_agent.commands import mapping
from rifl_agent.console.pages import OwnSite, StudyHash, pages
from rifl_agent.console.sessions import SignedIn, Submitted
from rifl_agent.console.studies import asked_of
from rifl_agent.data.mapping import Proposal
from rifl_agent.storage.site import Site

UNKNOWN = "unknown"  # among the choices for a code, which are otherwise numbered

router = APIRouter(prefix="/studies/{study}/mapping")


@router.get("")
def show_mapping(
    request: Request, site: OwnSite, _: SignedIn, study: StudyHash, saved: bool = False
) -> Response:
    return _page(request, site, study, saved=saved)


@router.post("")
def accept(request: Request, site: OwnSite, session: SignedIn, study: StudyHash, form: Submitted) -> Response:
    asked, name = asked_of(site, study).plan.study, site.identity.site
    proposals, expected = (
        mapping.proposals_for(asked, name, site.folder),
        mapping.expected_columns(asked, name),
    )
    with site.store.transaction():  # so that a form sent twice is judged once
        earlier = site.ledger.find("mapping", study)
        if earlier and json.loads(earlier[-1].body)["seen"] == form.get("seen"):
            return pages.redirect(f"/studies/{study}/mapping?saved=true")
        is_current = form.get("seen") == _digest(site, proposals)
        chosen = [_chosen(one, expected[one.column], at, form) for at, one in enumerate(proposals)]
        if is_current and (accepted := [one for one in chosen if one.is_new or one.codes]):
            columns = [one.column for one in accepted]  # their codes are cell text, which no ledger holds
            body = {"by": session.steward.name, "columns": columns, "seen": form["seen"]}
            mapping.accept(accepted, asked.dataset, site.folder)
            site.ledger.append("decided", "mapping", json.dumps(body, ensure_ascii=False).encode(), study)
            return pages.redirect(f"/studies/{study}/mapping?saved=true")
    error = (
        "Nothing is ticked or chosen." if is_current else "The data or settings have changed. Choose again."
    )
    return _page(request, site, study, error=error)


def _chosen(proposal: Proposal, expected: Expectation, at: int, form: Mapping[str, str]) -> Proposal:
    """Choices are positions in what the page showed, so no text from a form reaches site.toml."""
    if proposal.local is None:
        local = _numbered(proposal.undecided).get(form.get(f"local-{at}", ""))
        return replace(proposal, local=local, is_new=local is not None)
    if proposal.is_new and not form.get(f"column-{at}"):
        return replace(proposal, is_new=False, codes={})
    meanings = _numbered(expected.values) | {UNKNOWN: ""}
    choices = (form.get(f"code-{at}-{j}", "") for j in range(len(proposal.codes) + len(proposal.undecided)))
    pairs = zip((*proposal.codes, *proposal.undecided), choices, strict=True)
    return replace(proposal, codes={code: meanings[choice] for code, choice in pairs if choice in meanings})


def _numbered(values: Sequence[str]) -> dict[str, str]:
    return {str(at): value for at, value in enumerate(values)}


def _digest(site: Site, proposals: Sequence[Proposal]) -> str:
    """Keyed, since it goes in the ledger and covers cell text."""
    seen = repr((proposals, (site.folder / "site.toml").stat().st_mtime_ns)).encode()
    return hashlib.blake2b(seen, key=site.noise_secret(), digest_size=16, person=b"mapping").hexdigest()


def _page(
    request: Request, site: Site, study: str, *, saved: bool = False, error: str | None = None
) -> Response:
    asked, name = asked_of(site, study).plan.study, site.identity.site
    status, proposals = 422 if error else 200, []
    try:
        proposals = mapping.proposals_for(asked, name, site.folder)
    except RiflError as fault:
        error = str(fault)
    return pages.render(
        request,
        "mapping.html",
        status,
        hash=study,
        study=asked,
        proposals=proposals,
        expected=mapping.expected_columns(asked, name),
        seen=_digest(site, proposals),
        saved=saved,
        error=error,
    )
