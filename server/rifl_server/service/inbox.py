"""All that sites receive."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Row, select

from rifl import limits, rounds
from rifl.conclusion import site_copy
from rifl.errors import RefusedError
from rifl.results.findings import Findings
from rifl.wire import feature_list, keys
from rifl.wire.documents import Envelope
from rifl.wire.messages import Delivery, Inbox, Plan, Task
from rifl_server.service import identity, lifecycle, results
from rifl_server.service.access import digest
from rifl_server.service.membership import ENROLLED, trusted_keys
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import assignments, members, sites, studies

FULL_BYTES = limits.INBOX_BYTES // 8  # what does not fit follows once the site has dealt with the rest

_SITES = select(sites.c.key, sites.c.name, sites.c.cursor, sites.c.features).where(ENROLLED)


@dataclass(frozen=True)
class Poll:
    key: str
    after: str | None = None


def collect(db: Database, polls: Sequence[Poll]) -> list[Inbox | None]:
    """Each site's inbox; None if it is as the site last saw it, or the key is no longer enrolled."""
    with db.read() as tx:
        found = {site.key: site for site in tx.execute(_SITES.where(sites.c.key.in_([p.key for p in polls])))}
        moved = [site if (site := found.get(p.key)) and site.cursor != p.after else None for p in polls]
        inboxes = _inboxes(tx, {site.name: site for site in moved if site}) if any(moved) else {}
    return [inboxes[site.name] if site else None for site in moved]


def carry_out(db: Database, site: str) -> Inbox:
    with db.read() as tx:
        if (found := tx.execute(_SITES.where(sites.c.name == site)).first()) is None:
            raise RefusedError(f"No enrolled site is named {site}. List the sites to see their names.", 404)
        return _inboxes(tx, {site: found})[site].model_copy(update={"receipts": _receipts(tx, site)})


def cursors(tx: Transaction) -> dict[str, str]:
    """By key."""
    return {key: cursor for key, _, cursor, _ in tx.execute(_SITES).all()}


def _inboxes(tx: Transaction, owners: dict[str, Row[Any]]) -> dict[str, Inbox]:
    signer = identity.signer(tx)
    tasks: dict[str, list[Envelope]] = defaultdict(list)
    deliveries: dict[str, list[Delivery]] = defaultdict(list)
    sizes: dict[str, int] = defaultdict(int)

    unread = select(members.c.site, studies.c.id, studies.c.features).join_from(members, studies)
    unread = unread.where(members.c.site.in_(owners), ~members.c.acknowledged, studies.c.state == "published")
    for site, study_id, required in tx.execute(unread.order_by(studies.c.number)).all():
        # An outdated agent could not read its copy. It still gets its tasks, so that it can say why.
        if sizes[site] < FULL_BYTES and feature_list.covers(owners[site].features, required):
            deliveries[site].append(delivery := _delivery(tx, signer, study_id, site))
            shared = (delivery.bundle.result, *delivery.bundle.answers) if delivery.bundle else ()
            sizes[site] += sum(len(envelope.payload) for envelope in (delivery.site_copy, *shared))

    asked = select(assignments.c.site, studies.c.id, studies.c.round, studies.c.deadline).join_from(
        assignments, studies
    )
    asked = asked.where(lifecycle.WAITING, assignments.c.site.in_(owners)).order_by(studies.c.number)
    for site, study_id, round, deadline in tx.execute(asked).all():
        if not tasks[site] or sizes[site] < FULL_BYTES:
            tasks[site].append(task := _task(tx, signer, study_id, round, deadline))
            sizes[site] += len(task.payload)

    return {
        site: Inbox(
            keys=signer.chain,
            site_key=owner.key,
            tasks=tuple(tasks[site]),
            deliveries=tuple(deliveries[site]),
            cursor=owner.cursor,
        )
        for site, owner in owners.items()
    }


def _receipts(tx: Transaction, site: str) -> tuple[Envelope, ...]:
    """A file may be lost on its way, so each repeats them until the site has acknowledged the result."""
    query = select(assignments.c.study, assignments.c.receipt).where(
        assignments.c.site == site, assignments.c.receipt.is_not(None)
    )
    unread = select(members.c.study).where(members.c.site == site, ~members.c.acknowledged)
    own = trusted_keys(tx, site)  # a re-keyed site knows nothing of the answers under its lost key
    return tuple(
        Envelope.model_validate_json(receipt)
        for study_id, receipt in tx.execute(query.where(assignments.c.study.in_(unread))).all()
        if lifecycle.plan_of(tx, study_id).roster[site] in own
    )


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


def _delivery(tx: Transaction, signer: identity.Signer, study_id: str, site: str) -> Delivery:
    def load() -> tuple[Findings, str]:
        payload = results.stored(tx, study_id, lifecycle.PUBLISHED)
        return Findings.read(payload), digest(payload)

    findings, result_digest = tx.cached(("findings", study_id), load)
    own_copy = keys.sign(site_copy(findings, result_digest, site), signer.key)
    if not (findings.run and findings.run.study.share_estimates):
        return Delivery(site_copy=own_copy)
    bundle = tx.cached(
        ("bundle", study_id, signer.key.public),
        lambda: results.assemble_bundle(tx, study_id, lifecycle.PUBLISHED),
    )
    return Delivery(site_copy=own_copy, bundle=bundle)
