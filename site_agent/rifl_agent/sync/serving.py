"""The agent's loop: take in what awaits, answer what is approved, send what is queued."""

import logging
import random
import sqlite3
import threading
import time
from collections.abc import Sequence

from rifl import limits
from rifl.errors import InputError, RefusedError, RiflError
from rifl.files import read_text
from rifl.study.features import FEATURES
from rifl.wire.documents import Envelope
from rifl.wire.messages import Inbox, Invitation, Parcel
from rifl.wire.outbound import Answer, Enrolment, KeyChange
from rifl_agent.release import gate
from rifl_agent.storage.config import Config
from rifl_agent.storage.ledger import Entry
from rifl_agent.storage.site import Site
from rifl_agent.sync import receiving
from rifl_agent.sync.connection import Connection
from rifl_agent.sync.enrolling import enrol
from rifl_agent.sync.faults import Faults

log = logging.getLogger(__name__)

INVITATION_FILE = "invitation.txt"
APPROVAL_CHECK_SECONDS = 3
FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 0.25, 60

_one_fit_at_a_time = threading.Lock()  # bounds memory when a process serves several sites


def require_ready(site: Site) -> None:
    """Raise now what no retry would mend."""
    Config.read(site.folder)
    site.require_writable()
    if _invitation(site) is None and site.store.identity() is None:
        raise InputError(f"The site in {site.folder} is not enrolled. Run `rifl-agent enrol`.")


def serve(sites: Sequence[Site]) -> None:
    """Until the process ends, which is safe at any moment."""
    threads = [
        threading.Thread(target=_persist, args=[s], name=s.folder.resolve().name, daemon=True) for s in sites
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive():  # on Windows, Ctrl-C cannot end a wait that has no time limit
            thread.join(1)


def run_once(site: Site) -> None:
    """All that can be done now, without waiting."""
    _enrol_if_invited(site)
    with Connection(site) as connection:
        cursor, previous = "", None
        while cursor != previous:
            previous, cursor = cursor, _turn(site, connection, cursor, wait=0)


def act_on(site: Site, inbox: Inbox | None) -> None:
    """Take in an inbox, however it came, and queue the answers that the site has decided to give."""
    with Faults() as faults:
        if inbox:
            with faults.noted():
                receiving.receive(site, inbox)
        for request in site.requests():
            with _one_fit_at_a_time, faults.noted():
                gate.answer(site, request)
        gate.withdraw_notices(site)


def parcel(site: Site) -> Parcel:
    documents = tuple(entry.envelope for entry in site.store.outbox())
    return Parcel(site=site.identity.site, documents=documents, features=tuple(sorted(FEATURES)))


def send_queued(site: Site, connection: Connection) -> None:
    with Faults() as faults:
        for entry in site.store.outbox():
            with faults.noted():
                _send(site, connection, entry)


def _persist(site: Site) -> None:
    failures = 0
    while True:
        try:
            _enrol_if_invited(site)
            with Connection(site) as connection:
                cursor = _turn(site, connection, "", wait=0)
                while True:
                    failures = 0
                    wait = APPROVAL_CHECK_SECONDS if site.store.tasks() else limits.LONG_POLL_SECONDS
                    cursor = _turn(site, connection, cursor, wait)
        except Exception as error:  # a service outlives any one fault
            ceiling = min(FIRST_BACKOFF_SECONDS * 2 ** min(failures, 20), LONGEST_BACKOFF_SECONDS)
            pause = random.uniform(ceiling / 2, ceiling)
            fault = site.store.explained(error) if isinstance(error, sqlite3.DatabaseError) else error
            unforeseen = not isinstance(fault, RiflError | OSError)
            log.warning("%s Trying again in %.1f s.", fault, pause, exc_info=unforeseen)
            failures += 1
            time.sleep(pause)


def _turn(site: Site, connection: Connection, cursor: str, wait: int) -> str:
    if any(receiving.new_key_of(entry) for entry in site.store.outbox()):
        send_queued(site, connection)  # the poll needs the right key
    inbox = connection.poll(site.key(), cursor, wait)
    with Faults() as faults:
        with faults.noted():
            act_on(site, inbox)
        with faults.noted():
            send_queued(site, connection)
        for study in inbox.large_deliveries if inbox else ():
            with faults.noted():
                receiving.receive_delivery(site, connection.delivery(site.key(), study))
                send_queued(site, connection)
    return inbox.cursor if inbox else cursor


def _send(site: Site, connection: Connection, entry: Entry) -> None:
    signer = site.key(receiving.new_key_of(entry) if entry.kind == Enrolment.KIND else None)
    try:
        reply = connection.upload(entry, signer)
    except RefusedError as refusal:
        _handle_refusal(site, connection, entry, refusal)
        return
    with site.store.transaction():
        if entry.kind == Answer.KIND and reply:  # a recovering coordinator puts its receipt in a later inbox
            receiving.take_receipt(site, Envelope.parse(reply, "The receipt"))
        else:
            receiving.settle(site, entry)


def _handle_refusal(site: Site, connection: Connection, entry: Entry, refusal: RefusedError) -> None:
    if refusal.status != 401:
        log.warning("The %s was not accepted. %s", entry.kind, refusal)
        with site.store.transaction():
            site.ledger.append("received", "refusal", str(refusal).encode(), entry.study, entry.round)
            site.store.unqueue(entry)
    elif entry.kind == KeyChange.KIND:  # perhaps it was accepted, and the reply lost
        connection.poll(site.key(receiving.new_key_of(entry)))
        with site.store.transaction():
            receiving.settle(site, entry)
    else:
        raise refusal


def _invitation(site: Site) -> Invitation | None:
    path = site.folder / INVITATION_FILE
    return Invitation.from_text(read_text(path, "replace")) if path.exists() else None


def _enrol_if_invited(site: Site) -> None:
    if invitation := _invitation(site):
        enrol(site, invitation)
        (site.folder / INVITATION_FILE).unlink(missing_ok=True)
        log.info('Enrolled as "%s".', invitation.site)
