"""E-mail to the stewards. It has its own thread and its own hold on the store, so a fault delays nothing."""

import logging
import os
import smtplib
import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path

from rifl.errors import InputError, RiflError, UnreachableError
from rifl.report.safe import printable
from rifl_agent.storage.config import Config, Mail
from rifl_agent.storage.site import Site
from rifl_agent.sync import news

log = logging.getLogger(__name__)

TIMEOUT_SECONDS, CHECK_SECONDS, RETRY_SECONDS = 15, 3, 120


def start(folders: Sequence[Path]) -> None:
    threading.Thread(target=_persist, args=[folders], name="mail", daemon=True).start()


def try_sending(folder: Path) -> bool:
    """Whether all went well."""
    try:
        if Config.read(folder).mail:
            with Site(folder) as site:
                send_news(site)
    except Exception as error:  # no fault here may stop the agent
        log.warning("Some e-mail did not go out. %s", error, exc_info=not isinstance(error, RiflError))
        return False
    return True


def send_news(site: Site) -> None:
    """Each piece of news goes to each recipient once. One whom the server refuses holds up no other."""
    if (settings := site.config.mail) is None or site.store.identity() is None:
        return
    everyone, refused = recipients(site, settings), set()
    due = [
        (one, to)
        for one in news.current(site, settings.remind_hours)
        for to in sorted(everyone - site.store.mailed(one.key))
    ]
    if not due:
        return
    with connection(site, settings) as server:
        for one, to in due:
            try:
                server.send_message(_message(one, settings.sender, to))
            except smtplib.SMTPRecipientsRefused:
                refused.add(to)
            else:
                site.store.note_mailed(one.key, to)
    if refused:
        raise InputError(f"The mail server refuses {', '.join(sorted(refused))}. Correct the address.")


def recipients(site: Site, settings: Mail) -> set[str]:
    return {*settings.to, *(steward.email for steward in site.store.stewards.all() if steward.email)}


@contextmanager
def connection(site: Site, settings: Mail) -> Iterator[smtplib.SMTP]:
    password = os.environ.get(settings.password_env or "")
    if settings.user and not password:
        raise InputError(
            f"The environment variable {settings.password_env} is not set. Set it to the password."
        )
    try:
        trust = ssl.create_default_context()
        if bundle := site.config.network.ca_bundle:
            trust.load_verify_locations(site.folder / bundle)
        server = (
            smtplib.SMTP_SSL(settings.host, settings.port, timeout=TIMEOUT_SECONDS, context=trust)
            if settings.security == "tls"
            else smtplib.SMTP(settings.host, settings.port, timeout=TIMEOUT_SECONDS)
        )
        with server:
            if settings.security == "starttls":
                server.starttls(context=trust)
            if settings.user and password:
                server.login(settings.user, password)
            yield server
    except (OSError, UnicodeError) as error:  # which SMTP's own errors are
        raise UnreachableError(
            f"The mail server {settings.host}:{settings.port} failed: {error}. Check [mail] in site.toml."
        ) from None


def _message(one: news.News, sender: str, to: str) -> EmailMessage:
    message = EmailMessage()
    headers = {
        "From": sender,
        "To": to,
        "Subject": printable(one.subject),
        "Auto-Submitted": "auto-generated",
    }
    for name, value in headers.items():
        # A name could otherwise hold an encoded word, which a mail program would decode.
        message[name] = value.replace("=?", "= ?")
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain=sender.rpartition("@")[2])
    message.set_content(printable(one.body))
    return message


def _persist(folders: Sequence[Path]) -> None:
    next_try = dict.fromkeys(folders, 0.0)
    while True:
        for folder in folders:
            if time.monotonic() >= next_try[folder] and not try_sending(folder):
                next_try[folder] = time.monotonic() + RETRY_SECONDS
        time.sleep(CHECK_SECONDS)
