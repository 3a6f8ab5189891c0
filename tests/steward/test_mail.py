"""Stewards hear of each thing once, by a real mail server, and a fault there delays nothing."""

import socket
import subprocess

import pytest

from rifl.errors import InputError, UnreachableError
from rifl_agent.sync import heartbeat, mail, serving
from tests.harness import STANDING_RULE, patients
from tests.steward.conftest import add_steward, agent, append_settings, eventually

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data:DeprecationWarning")  # aiosmtpd's own


def test_each_piece_of_news_goes_out_once_and_holds_nothing_of_the_data(hospitals, mailbox):
    faulty = patients(0)
    faulty[7, "drug"] = "CANARY"
    site = hospitals.add(STANDING_RULE + mailbox.settings, table=faulty)
    waits = hospitals.add(mailbox.settings)
    hospitals.add()
    for one in (site, waits):
        add_steward(one)
    created = hospitals.create(name="=?utf-8?q?x=0ABcc:_eve@other.example?= Étude")

    def news():
        mailbox.messages.clear()
        hospitals.run()
        for one in (site, waits, site, waits):
            mail.send_news(one)
        for message in mailbox.messages:
            assert f"/studies/{created.hash}" in message.get_content() and "Étude" in message["Subject"]
            assert "CANARY" not in message.get_content() and "drug" not in message.get_content()
            assert (message["To"], message["Bcc"]) == ("ada@hospital.example", None)
        return mailbox.subjects()

    assert news() == ["Data need mending", "A study waits for approval"]
    assert news() == []
    append_settings(waits, "remind_hours = 200")
    assert news() == ["Deadline near. A study waits for approval"]
    patients(0).write_csv(site.folder / "patients.csv")
    agent(waits, "approve", created.id, "--yes")
    hospitals.run()
    hospitals.client.wait(created.id, timeout=120)
    hospitals.run()
    assert news() == ["A result has arrived"] * 2


def test_one_bad_address_holds_up_no_other_and_a_bad_certificate_or_password_stops_all(
    hospitals, mailbox, monkeypatch
):
    site = hospitals.add(mailbox.settings + 'to = ["gone@hospital.example", "office@hospital.example"]\n')
    hospitals.add(), hospitals.add()
    hospitals.create()
    serving.run_once(site)
    settings = (path := site.folder / "site.toml").read_text()
    path.write_text(settings.replace("ca_bundle", "# ca_bundle"))
    with pytest.raises(UnreachableError, match="certificate"):
        mail.send_news(site)
    path.write_text(settings)
    with monkeypatch.context() as wrong, pytest.raises(UnreachableError, match="535"):
        wrong.setenv("TEST_MAIL_PASSWORD", "wrong")
        mail.send_news(site)
    for _ in range(2):
        with pytest.raises(InputError, match=r"refuses gone@hospital\.example"):
            mail.send_news(site)
    assert [message["To"] for message in mailbox.messages] == ["office@hospital.example"]


def test_a_mail_server_that_hangs_delays_no_answer(hospitals):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = f'host = "127.0.0.1"\nport = {silent.getsockname()[1]}\nsender = "a@b.example"\n'
        site = hospitals.add(f'[mail]\n{settings}to = ["c@b.example"]\n')
        hospitals.add(), hospitals.add()
        created = hospitals.create()
        with subprocess.Popen(["rifl-agent", "run", "--dir", site.folder], stderr=subprocess.PIPE) as running:
            try:
                silent.settimeout(60)
                with silent.accept()[0] as held:
                    agent(site, "approve", created.id, "--yes")
                    held.setblocking(False)

                    def answered():
                        held.send(b"220-wait\r\n")  # a greeting without end, so that it never times out
                        return hospitals.progress(created, site).rounds == ("answered",)

                    eventually(answered)
                    assert heartbeat.is_running(site.folder)
            finally:
                running.terminate()
                running.communicate()
