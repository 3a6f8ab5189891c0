"""All that sites receive."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from sqlalchemy import Row, literal, select

from rifl import limits, rounds
from rifl.conclusion import site_copy
from rifl.errors import RefusedError
from rifl.results.findings import Findings
from rifl.wire import feature_list, keys
from rifl.wire.documents import MARK_LENGTH, Envelope
from rifl.wire.messages import Bundle, Closure, Delivery, Holding, Inbox, Plan, Task
from rifl_server.service import cost, identity, lifecycle, results
from rifl_server.service.membership import ENROLLED, trusted_keys
from rifl_server.service.recovery import RECOVERING
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import assignments, coordinator, members, promises, sites, studies

FULL_BYTES = limits.INBOX_BYTES // 8  # what does not fit follows once the site has dealt with the rest

_SITES = select(sites.c.key, sites.c.name, sites.c.cursor, sites.c.features).where(ENROLLED)
_OWN_ASSIGNMENT = (assignments.c.study == members.c.study) & (assignments.c.site == members.c.site)
_STUDY = (studies.c.id, studies.c.hash, studies.c.state, studies.c.round, studies.c.result)


@dataclass(frozen=True)
class Poll:
    key: str
    after: str = ""


@dataclass
class _Contents:
    tasks: list[Envelope] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    large_deliveries: list[str] = field(default_factory=list)
    closures: list[Envelope] = field(default_factory=list)
    records_wanted: list[str] = field(default_factory=list)
    receipts: list[Envelope] = field(default_factory=list)


def collect(db: Database, polls: Sequence[Poll]) -> list[Inbox | None]:
    """Each site's inbox; None if it is as the site last saw it, or the key is no longer enrolled."""
    with db.read() as tx:
        epoch = tx.execute(select(coordinator.c.epoch)).scalar_one()
        found = {site.key: site for site in tx.execute(_SITES.where(sites.c.key.in_([p.key for p in polls])))}
        moved = {p: site for p in polls if (site := found.get(p.key)) and p.after != epoch + site.cursor}
        if not moved:
            return [None] * len(polls)
        returning = {site.name for p, site in moved.items() if not (p.after and p.after.startswith(epoch))}
        inboxes = _inboxes(db, tx, {site.name: site for site in moved.values()}, returning, epoch)
    return [inboxes[moved[poll].name] if poll in moved else None for poll in polls]


def carry_out(db: Database, site: str) -> Inbox:
    with db.read() as tx:
        if (found := tx.execute(_SITES.where(sites.c.name == site)).first()) is None:
            raise RefusedError(f"No enrolled site is named {site}. List the sites to see their names.", 404)
        return _inboxes(db, tx, {site: found}, [site], "", carried=True)[site]


def delivery(db: Database, site: str, study_hash: str) -> Iterator[bytes]:
    """One that is too large for an inbox, as JSON."""
    own = select(*_STUDY).join(members).where(studies.c.hash == study_hash, members.c.site == site)
    with db.read() as tx:
        if (study := tx.execute(own.where(studies.c.state.in_(lifecycle.WITH_RESULT))).first()) is None:
            raise RefusedError("No such result awaits this site. Fetch the inbox again.", 403)
        opening = [b'{"site_copy":', _site_copy(tx, study, site).to_bytes()]
        if not _is_shared(tx, study):
            return iter([*opening, b"}"])
        bundle = results.bundle_parts(db, tx, study.id, lifecycle.PUBLISHED)
    return chain(opening, [b',"bundle":'], bundle, [b"}"])


def cursors(tx: Transaction) -> dict[str, str]:
    """By key."""
    return {key: cursor for key, _, cursor, _ in tx.execute(_SITES).all()}


def _inboxes(
    db: Database,
    tx: Transaction,
    owners: dict[str, Row[Any]],
    returning: Collection[str],
    epoch: str,
    carried: bool = False,
) -> dict[str, Inbox]:
    signer = identity.signer(tx)
    contents = {site: _Contents() for site in owners}
    sizes: dict[str, int] = defaultdict(int)

    own = select(members.c.site, studies.c.features, *_STUDY).join_from(members, studies)
    own = own.where(members.c.site.in_(owners), ~members.c.acknowledged).order_by(studies.c.number)
    for study in tx.execute(own.where(studies.c.state.in_(lifecycle.WITH_RESULT))).all():
        # An outdated agent could not read its copy. It still gets its tasks, so that it can say why.
        if sizes[study.site] >= FULL_BYTES or not feature_list.covers(
            owners[study.site].features, study.features
        ):
            continue
        inbox = contents[study.site]
        inbox.closures.append(_closure(tx, signer, study, study.round))
        if _is_shared(tx, study) and not carried:
            inbox.large_deliveries.append(study.hash)
            continue
        copy = _site_copy(tx, study, study.site)
        parts = results.bundle_parts(db, tx, study.id, lifecycle.PUBLISHED) if _is_shared(tx, study) else ()
        bundle = b"".join(parts)
        inbox.deliveries.append(
            Delivery(site_copy=copy, bundle=Bundle.model_validate_json(bundle) if bundle else None)
        )
        sizes[study.site] += len(copy.payload) + len(bundle)

    for study in tx.execute(own.where(studies.c.state == RECOVERING, members.c.awaited)):
        contents[study.site].records_wanted.append(study.hash)

    asked = select(assignments.c.site, studies.c.deadline, *_STUDY).join_from(assignments, studies)
    asked = asked.where(lifecycle.WAITING, assignments.c.mark.is_(None), assignments.c.site.in_(owners))
    for study in tx.execute(asked.order_by(studies.c.number)).all():
        inbox = contents[study.site]
        if not inbox.tasks or sizes[study.site] < FULL_BYTES:
            inbox.tasks.append(task := _task(tx, signer, study.id, study.round, study.deadline))
            sizes[study.site] += len(task.payload)
            if study.round > 1:
                inbox.closures.append(_closure(tx, signer, study, study.round - 1))

    for site, receipt in _receipts(tx, owners, carried):
        contents[site].receipts.append(receipt)

    holdings, authority = (_holdings(tx, returning), identity.announcement(tx)) if returning else ({}, None)
    inboxes = {}
    for site, owner in owners.items():
        news = vars(contents[site]) | (
            {"holdings": holdings[site], "authority": authority} if site in returning else {}
        )
        if not owner.features:  # release 0.1.0, which knows nothing else
            news = {name: news[name] for name in ("tasks", "receipts")}
        inboxes[site] = Inbox(keys=signer.chain, site_key=owner.key, cursor=epoch + owner.cursor, **news)
    return inboxes


def _holdings(tx: Transaction, names: Collection[str]) -> dict[str, dict[str, Holding]]:
    """What a site has already returned counts as held, so that it does not return it again."""
    known: dict[tuple[str, str, str], list[str]] = defaultdict(list)  # by site, study and kind
    own = select(members.c.site, members.c.study).where(members.c.site.in_(names))
    accepted = own.add_columns(literal("answer"), assignments.c.digest).join(assignments, _OWN_ASSIGNMENT)
    returned = select(promises.c.site, promises.c.study, promises.c.kind, promises.c.digest)
    for query in (
        accepted.where(assignments.c.digest.is_not(None)),
        returned.where(promises.c.site.in_(names)),
    ):
        for site, study_id, kind, digest in tx.execute(query):
            known[site, study_id, kind].append(digest[:MARK_LENGTH])
    holdings: dict[str, dict[str, Holding]] = {name: {} for name in names}
    for study in tx.execute(own.add_columns(*_STUDY).join(studies)):
        answers, closed, ends = (known[study.site, study.id, kind] for kind in ("answer", "round", "result"))
        holdings[study.site][study.hash[:MARK_LENGTH]] = Holding(
            round=max(study.round, len(closed) + 1),
            answers=tuple(sorted(set(answers))),
            result=min(ends) if ends else study.result and study.result[:MARK_LENGTH],
        )
    return holdings


def _receipts(tx: Transaction, names: Collection[str], carried: bool) -> Iterator[tuple[str, Envelope]]:
    """Those that no reply has brought. They are repeated until the site has acknowledged the result."""
    query = select(members.c.site, members.c.study, assignments.c.receipt).join(assignments, _OWN_ASSIGNMENT)
    query = query.where(
        members.c.site.in_(names), ~members.c.acknowledged, assignments.c.receipt.is_not(None)
    )
    for site, study_id, receipt in tx.execute(
        query if carried else query.where(assignments.c.deferred)
    ).all():
        # A re-keyed site knows nothing of the answers under its lost key.
        if lifecycle.plan_of(tx, study_id).roster[site] in trusted_keys(tx, site):
            yield site, Envelope.model_validate_json(receipt)


def _task(tx: Transaction, signer: identity.Signer, study_id: str, round: int, deadline: float) -> Envelope:
    def sign() -> Envelope:
        task = Task(
            plan=signer.seal(Plan, lifecycle.plan_payload(tx, study_id)),
            round=round,
            deadline=datetime.fromtimestamp(deadline, UTC),
            notes=rounds.notes_for_next_round(lifecycle.before_round(tx, study_id, round)),
        )
        return keys.sign(task, signer.key)

    return tx.cached(("task", study_id, round, deadline, signer.key.public), sign)


def _closure(tx: Transaction, signer: identity.Signer, study: Row[*tuple[Any, ...]], closed: int) -> Envelope:
    def sign() -> Envelope:
        marks, disputed = lifecycle.marks(tx, study.id, closed), study.state == "disputed"
        closure = Closure(study=study.hash, rounds=marks, result=study.result, disputed=disputed)
        return keys.sign(closure, signer.key)

    return tx.cached(("closure", study.id, closed, study.state, signer.key.public), sign)


def _is_shared(tx: Transaction, study: Row[*tuple[Any, ...]]) -> bool:
    """Only then does a delivery grow with the number of sites."""
    return lifecycle.plan_of(tx, study.id).study.share_estimates


def _site_copy(tx: Transaction, study: Row[*tuple[Any, ...]], site: str) -> Envelope:
    plan = lifecycle.plan_of(tx, study.id)
    findings = tx.cached(
        ("findings", study.result),
        lambda: Findings.read(results.payload_of(tx, study.id, lifecycle.PUBLISHED)),
        large=tx.cached(("lane", study.id), lambda: cost.lane(plan.study, len(plan.roster))) > 0,
    )
    return keys.sign(site_copy(findings, study.result, site), identity.signer(tx).key)
