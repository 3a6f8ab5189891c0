"""What analysts do with studies."""

import secrets
import time
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from sqlalchemy import RowMapping, bindparam, case, func, select

from rifl import limits
from rifl.errors import InputError, RefusedError
from rifl.study.durations import duration
from rifl.study.features import required
from rifl.study.study import Study
from rifl.text import listing
from rifl.wire import feature_list
from rifl.wire.api import Extension, Repetition, StudyInfo, StudyPage, StudyState, StudyStatus
from rifl.wire.messages import Plan
from rifl.wire.outbound import Notice
from rifl_server.service import cost, lifecycle, recovery
from rifl_server.service.access import Actor
from rifl_server.service.membership import ENROLLED
from rifl_server.store.database import Database, Transaction
from rifl_server.store.tables import assignments, members, results, sites, studies

UNFINISHED = (*lifecycle.TAKING_ANSWERS, recovery.RECOVERING, "analysing")

_MEMBERS = select(members.c.site, members.c.acknowledged, members.c.disputes).where(
    members.c.study == bindparam("id")
)
_ASSIGNMENTS = (
    select(
        assignments.c.site,
        assignments.c.round,
        assignments.c.state,
        assignments.c.reason,
        assignments.c.notice,
    )
    .where(assignments.c.study == bindparam("id"))
    .order_by(assignments.c.round)
)
_FEATURE_SETS = select(sites.c.features).distinct()


def create(db: Database, actor: Actor, study: Study, key: str | None = None) -> tuple[StudyStatus, bool]:
    """The study, and whether it is new. A repeated key, or with no key an unfinished twin, is not."""
    actor.require_creator()
    study.require_decided()
    _require_answerable(study)
    twin = (studies.c.fingerprint == lifecycle.fingerprint(study)) & studies.c.state.in_(UNFINISHED)
    earlier = select(studies.c.id).where(studies.c.created_by == actor.name)
    with db.write() as tx:
        if found := tx.execute(earlier.where(studies.c.request_key == key if key else twin)).first():
            if not _is_repeat(study, lifecycle.plan_of(tx, found.id)):
                raise RefusedError("This idempotency key was used for another study. Use a new one.", 409)
            return status_in(tx, actor, found.id), False
        if study.repeats and tx.scalar(lifecycle.series_of(study.repeats)) is None:
            raise InputError("repeats: no study here has this hash. Its status shows a study's hash.")
        plan = Plan(
            id=secrets.token_hex(8),
            name=study.name,
            asked_by=actor.name,
            requires=tuple(sorted(required(study))),
            study=study,
            roster=_roster(tx, study),
            seed=secrets.randbits(53) if study.seed is None else study.seed,
            created_at=datetime.now(UTC),
        )
        cost.require_affordable(study, len(plan.roster))
        study_hash = lifecycle.begin(tx, plan, plan.to_bytes().decode(), key)
        tx.record(actor.name, "study.created", plan.id, study_hash)
        return status_in(tx, actor, plan.id), True


def repeat(
    db: Database, actor: Actor, study_id: str, repetition: Repetition, key: str | None = None
) -> tuple[StudyStatus, bool]:
    """The same protocol, as a new study."""
    with db.read() as tx:
        changes = {"repeats": find(tx, actor, study_id)["hash"], "sites": repetition.sites}
        fields = lifecycle.plan_of(tx, study_id).study.model_dump(exclude_defaults=True)
    return create(db, actor, Study.parse(fields | changes, "The repeated study"), key)


def page(
    db: Database, actor: Actor, *, before: str | None = None, state: StudyState | None = None, limit: int = 50
) -> StudyPage:
    query = studies.select().order_by(studies.c.number.desc()).limit(limit + 1)
    if actor.studies:
        query = query.where(studies.c.id.in_(actor.studies))
    with db.read() as tx:
        if before:
            query = query.where(studies.c.number < find(tx, actor, before)["number"])
        if state:
            query = query.where(studies.c.state == state)
        found = tuple(StudyInfo.model_validate(row) for row in tx.execute(query).mappings())
    return StudyPage(studies=found[:limit], next=found[limit - 1].id if len(found) > limit else None)


def status(db: Database, actor: Actor, study_id: str) -> StudyStatus:
    with db.read() as tx:
        return status_in(tx, actor, study_id)


def is_busy(db: Database, actor: Actor, study_id: str) -> bool:
    """The opposite of `StudyStatus.settled`, without reading the roster."""
    with db.read() as tx:
        pending = select(results.c.label).where(results.c.study == study_id, results.c.state == "pending")
        return (
            find(tx, actor, study_id)["state"] in ("open", recovery.RECOVERING)
            or tx.execute(pending).first() is not None
        )


def plan(db: Database, actor: Actor, study_id: str) -> Plan:
    with db.read() as tx:
        return lifecycle.plan_of(tx, find(tx, actor, study_id)["id"])


def count_by_state(db: Database) -> dict[str, dict[str, int]]:
    """How many studies, results and sites are in each state."""
    fresh = sites.c.last_seen > time.time() - 4 * limits.LONG_POLL_SECONDS
    presence = select(
        case((~ENROLLED, "revoked"), (fresh, "online"), else_="offline").label("state")
    ).subquery()
    states = {"studies": studies.c.state, "results": results.c.state, "sites": presence.c.state}
    with db.read() as tx:
        return {
            name: dict(tx.execute(select(state, func.count()).group_by(state)).all())
            for name, state in states.items()
        }


def cancel_round(tx: Transaction, actor: Actor, study_id: str) -> None:
    states = (*lifecycle.TAKING_ANSWERS, recovery.RECOVERING, "cancelled")
    if _in_round(tx, actor, study_id, states)["state"] != "cancelled":
        lifecycle.end_round(tx, study_id)
        lifecycle.set_state(tx, study_id, "cancelled")
        tx.record(actor.name, "study.cancelled", study_id)


def resume(db: Database, actor: Actor, study_id: str) -> StudyStatus:
    """Stop waiting for sites' records. If one of them holds another result, this one will be disputed."""
    with db.write() as tx:
        if (state := owned(tx, actor, study_id)["state"]) != recovery.RECOVERING:
            raise RefusedError(f"The study is {state}. Only one that is recovering can be resumed.", 409)
        recovery.reopen(tx, study_id, actor.name)
        return status_in(tx, actor, study_id)


def extend(db: Database, actor: Actor, study_id: str, extension: Extension) -> StudyStatus:
    with db.write() as tx:
        deadline = time.time() + duration(extension.deadline).total_seconds()
        if deadline < _in_round(tx, actor, study_id, lifecycle.TAKING_ANSWERS)["deadline"]:
            raise RefusedError("The deadline is already later than that. Give a longer time from now.", 409)
        lifecycle.set_state(tx, study_id, "open", deadline=deadline)
        lifecycle.notify_roster(tx, study_id)
        tx.record(actor.name, "study.extended", study_id, extension.deadline)
        lifecycle.advance(tx, [study_id])
        return status_in(tx, actor, study_id)


def close(db: Database, actor: Actor, study_id: str) -> StudyStatus:
    """Close the open round without the sites that have not replied."""
    with db.write() as tx:
        study = _in_round(tx, actor, study_id, lifecycle.TAKING_ANSWERS)
        if not lifecycle.close_round(tx, study_id, study["round"], actor.name):
            raise RefusedError("Too few sites have replied for a quorum. Wait, or cancel the study.", 409)
        return status_in(tx, actor, study_id)


def find(tx: Transaction, actor: Actor, study_id: str) -> RowMapping:
    study = tx.execute(studies.select().where(studies.c.id == study_id)).mappings().first()
    if study is None or not actor.sees(study_id):
        raise RefusedError("No study that you can see has this id. List the studies to see theirs.", 404)
    return study


def owned(tx: Transaction, actor: Actor, study_id: str) -> RowMapping:
    actor.require("analyst")
    study = find(tx, actor, study_id)
    if study["created_by"] != actor.name and not actor.may("operator"):
        raise RefusedError(f"This study is {study['created_by']}'s. Ask them, or an operator.", 403)
    return study


def require_sites(study: Study, names: Collection[str]) -> None:
    try:
        study.require_sites(names)
    except ValueError as error:
        raise InputError(f"The study does not suit its sites: {error}.") from None


def _require_answerable(study: Study) -> None:
    """An answer that is too large to upload would leave its site waiting for ever."""
    covariances = sum(len(analysis.needed_terms) ** 2 for analysis in study.analyses)
    if len(study.analyses) > 1 and covariances > limits.STUDY_COVARIANCES:
        raise InputError(
            f"analyses: a site would send {covariances:,} covariances, and one answer holds "
            f"{limits.STUDY_COVARIANCES:,}. Narrow `agree_on` or `targets`, or split the study."
        )


def _is_repeat(study: Study, frozen: Plan) -> bool:
    """Clients fill in the defaults. Release 0.1.0, whose plans name no asker, had another for `agree_on`."""
    if frozen.asked_by is None and (study.agree_on, frozen.study.agree_on) == ("target", "model"):
        study = study.model_copy(update={"agree_on": "model"})
    return study == frozen.study


def _roster(tx: Transaction, study: Study) -> dict[str, str]:
    enrolled = dict(tx.execute(select(sites.c.name, sites.c.key).where(ENROLLED)).all())
    names = set(study.sites or enrolled)
    if unknown := names - set(enrolled):
        raise InputError(f"sites: {_quoted(unknown)} not enrolled. Check the names, or invite them.")
    if study.target_site and study.target_site not in names:
        raise InputError(
            f"The target site {study.target_site} must be enrolled, and among the study's sites."
        )
    sources = names - {study.target_site}
    needed = max(analysis.options.FEWEST_SOURCES for analysis in study.analyses)
    if len(sources) < needed:
        raise InputError(
            f"This analysis needs at least {needed} sites with outcomes, and has {len(sources)}. "
            "Enrol more, or add them to `sites`."
        )
    require_sites(study, names)
    for sizes in (analysis.majority.sizes for analysis in study.analyses):
        if sizes and (missing := sources - set(sizes)):
            raise InputError(f"majority.sizes lacks {_quoted(missing)}. Give the size of every site.")
    return {name: enrolled[name] for name in sorted(names)}


def _quoted(names: Iterable[str]) -> str:
    return listing([repr(name) for name in sorted(names)])


def _in_round(tx: Transaction, actor: Actor, study_id: str, states: Collection[str]) -> RowMapping:
    study = owned(tx, actor, study_id)
    if study["state"] not in states:
        remedy = "Resume it first" if study["state"] == recovery.RECOVERING else "Create a new study"
        raise RefusedError(f"The study is {study['state']} and has no open round. {remedy}.", 409)
    return study


def status_in(tx: Transaction, actor: Actor, study_id: str) -> StudyStatus:
    study = find(tx, actor, study_id)
    this, unasked = {"id": study_id}, ["not_asked"] * study["round"]
    progress = {
        site: {"name": site, "rounds": [*unasked], "acknowledged": acknowledged, "disputes": disputes}
        for site, acknowledged, disputes in tx.execute(_MEMBERS, this).all()
    }
    for site in recovery.awaited(tx, study_id) if study["state"] == recovery.RECOVERING else ():
        progress[site]["records_wanted"] = True
    for site in _outdated(tx, study["features"]) & progress.keys():
        progress[site]["upgrade_needed"] = not progress[site]["acknowledged"]
    for site, round, state, reason, notice in tx.execute(_ASSIGNMENTS, this).all():
        progress[site]["rounds"][round - 1] = state
        progress[site]["reason"] = reason if actor.answers else None
        if notice and state in ("waiting", "absent"):
            shown = {"delay", "columns"} if actor.answers else {"delay"}
            progress[site] |= Notice.read(notice).model_dump(include=shown)
    others = select(results.c.label, results.c.state, results.c.error).order_by(results.c.created_at)
    reanalyses = tx.execute(others.where(results.c.study == study_id, results.c.label != lifecycle.PUBLISHED))
    series = tx.execute(
        studies.select().where(studies.c.series == study["series"]).order_by(studies.c.created_at)
    )
    versions = [version for version in series.mappings() if actor.sees(version["id"])]
    details = {
        "versions": versions if len(versions) > 1 else (),
        "sites": [progress[site] for site in sorted(progress)],
        "reanalyses": reanalyses.mappings().all(),
    }
    return StudyStatus.model_validate({**study, **details})


def _outdated(tx: Transaction, needed: str) -> set[str]:
    """Sites are many and releases few, so each distinct set of features is judged once."""
    lacking = [offered for offered in tx.scalars(_FEATURE_SETS) if not feature_list.covers(offered, needed)]
    return set(tx.scalars(select(sites.c.name).where(sites.c.features.in_(lacking)))) if lacking else set()
