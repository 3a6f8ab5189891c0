"""What crosses the network, seen from a proxy between a real agent and a real coordinator."""

import base64
import json
import re
from dataclasses import replace

import httpx
import polars as pl
import pytest

from rifl.errors import RefusedError, TrustError, UnreachableError
from rifl.wire import http, keys
from rifl.wire.documents import Envelope
from rifl.wire.outbound import Answer
from rifl_agent.sync import history, serving
from tests.harness import STANDING_RULE, command, patients

CANARY = "CANARY7Q"


@pytest.fixture
def trio(hospitals, proxy):
    return [hospitals.add(STANDING_RULE + proxy.settings) for _ in range(3)]


def unwrapped(content):
    """The bytes, followed by every base64 payload in them, however deep."""
    payloads = re.findall(rb'"payload":"([^"]*)"', content)
    return content + b"".join(unwrapped(base64.urlsafe_b64decode(payload)) for payload in payloads)


def altered(envelope, old, new):
    assert old in envelope.payload
    return envelope.model_copy(update={"payload": envelope.payload.replace(old, new, 1)})


def resigned(sent, body, key):
    headers = httpx.Headers({"content-type": "application/json"})
    http.sign_request(http.RawRequest(sent.method, sent.url, headers), body, key)
    return replace(sent, headers=dict(headers), body=body)


def withheld_upload(site, proxy):
    """The site's own signed upload, which never reached the coordinator."""
    proxy.change_request = lambda sent: replace(sent, headers={}) if sent.method == "POST" else sent
    with pytest.raises(RefusedError):
        serving.run_once(site)
    proxy.change_request = lambda sent: sent
    return proxy.uploads("/answers")[-1]


def test_forged_uploads_are_refused_and_change_nothing(hospitals, proxy, trio):
    created = hospitals.create()
    genuine = withheld_upload(trio[0], proxy)
    envelope, stranger = Envelope.parse(genuine.body, "upload"), keys.Key()
    changed = altered(envelope, b'"n":', b'"n":9').to_bytes()
    unsigned = {name: value for name, value in genuine.headers.items() if not name.startswith("signature")}
    forgeries = {
        "altered": replace(genuine, body=changed),
        "unsigned": replace(genuine, headers=unsigned),
        "unenrolled": resigned(
            genuine, keys.sign(envelope.unverified(Answer), stranger).to_bytes(), stranger
        ),
        "altered before the request was signed": resigned(genuine, changed, trio[0].key()),
        "sent by another site": resigned(genuine, genuine.body, trio[1].key()),
    }
    before = hospitals.client.status(created.id)
    for name, forgery in forgeries.items():
        assert proxy.forward(forgery).status_code in (401, 403, 422), name
        assert hospitals.client.status(created.id) == before, name

    assert proxy.forward(genuine).status_code == 200
    accepted = hospitals.client.status(created.id)
    assert accepted != before
    assert proxy.forward(genuine).status_code == 401  # replayed
    assert hospitals.client.status(created.id) == accepted


@pytest.mark.parametrize("forge", ["altered", "signed by a stranger", "meant for another site"])
def test_a_site_refuses_a_result_that_is_not_its_own(hospitals, proxy, trio, forge):
    created = hospitals.create()
    proxy.change_reply = lambda sent, body: body if b'"site_copy"' not in body else b""
    hospitals.run()
    hospitals.client.wait(created.id, timeout=200)
    with serving.Connection(trio[1]) as connection:
        proxy.change_reply = lambda sent, body: body
        others = connection.poll(trio[1].key()).deliveries[0].site_copy

    def meddle(sent, body):
        inbox = json.loads(body)
        copy = Envelope.parse(inbox["deliveries"][0]["site_copy"], "copy")
        forged = {
            "altered": altered(copy, b'"lower":-', b'"lower":-1'),
            "signed by a stranger": keys.seal(copy.payload_type, copy.payload, keys.Key()),
            "meant for another site": others,
        }[forge]
        inbox["deliveries"][0]["site_copy"] = json.loads(forged.to_bytes())
        return json.dumps(inbox).encode()

    proxy.change_reply = meddle
    with pytest.raises(TrustError):
        serving.run_once(trio[0])
    assert not trio[0].ledger.find("site-copy")
    assert not hospitals.progress(created, trio[0]).acknowledged

    proxy.change_reply = lambda sent, body: body
    serving.run_once(trio[0])
    assert history.result(trio[0], created.id).site == trio[0].identity.site
    assert hospitals.progress(created, trio[0]).acknowledged


def test_no_patient_value_or_cell_text_leaves_and_the_ledger_holds_all_that_does(hospitals, proxy):
    settings, clean = '[policy]\non_faults = "decline"\n' + STANDING_RULE + proxy.settings, patients(1)

    def planted(column):
        cell = pl.when(pl.int_range(pl.len()) == 7).then(pl.lit(CANARY))
        return clean.with_columns(cell.otherwise(pl.col(column).cast(str)).alias(column))

    for table in (clean, planted("age"), planted("drug"), planted("died"), planted("id")):
        hospitals.add(settings, table=table, file=f"{CANARY}.csv")
    (hospitals.add(settings, file=f"{CANARY}.csv").folder / f"{CANARY}.csv").unlink()
    created = hospitals.create()
    command("rifl-agent", "run", "--once", *(site.folder for site in hospitals.sites))
    result = hospitals.client.wait(created.id, timeout=200)
    hospitals.run()

    reasons = {site.name: site.reason for site in result.sites}
    expected = [None, "bad_data", "bad_data", "bad_data", None, "bad_data"]
    assert [reasons[site.folder.name] for site in hospitals.sites] == expected
    wire = b"".join(unwrapped(bytes(sent)) for sent in proxy.sent).decode()
    assert '"coef"' in wire
    assert CANARY.casefold() not in wire.casefold()
    assert not [
        value for column in ("age", "id") for value in clean[column] if re.search(rf"\b{value}\b", wire)
    ]
    recorded = {entry.body for site in hospitals.sites for entry in site.ledger if entry.direction == "sent"}
    assert {sent.body for sent in proxy.sent} == recorded | {b""}


def test_a_lost_reply_sends_the_same_bytes_even_after_the_data_changed(hospitals, proxy, trio):
    created = hospitals.create()
    proxy.change_reply = lambda sent, body: None if sent.method == "POST" else body
    with pytest.raises(UnreachableError):
        serving.run_once(trio[0])
    patients(99).write_csv(trio[0].folder / "patients.csv")
    proxy.change_reply = lambda sent, body: body
    serving.run_once(trio[0])
    first, second = proxy.uploads("/answers")
    assert first.body == second.body
    assert hospitals.progress(created, trio[0]).rounds == ("answered",)
    assert not trio[0].store.outbox()


def test_a_key_rotation_survives_a_lost_reply(hospitals, proxy, trio):
    created, old = hospitals.create(), trio[0].identity.key
    proxy.change_reply = lambda sent, body: None
    command("rifl-agent", "rotate-key", "--dir", trio[0].folder, ok=False)
    proxy.change_reply = lambda sent, body: body
    serving.run_once(trio[0])
    known = {site.name: site.key for site in hospitals.client.sites()}
    assert known[trio[0].folder.name] == trio[0].identity.key != old
    assert hospitals.progress(created, trio[0]).rounds == ("answered",)


def test_an_inspecting_proxy_is_refused_until_its_authority_is_named(hospitals, proxy):
    site = hospitals.add("", enrolled=False)
    enrol = ("rifl-agent", "enrol", hospitals.invitation(site).to_text(), "--dir", site.folder)
    assert "`ca_bundle`" in command(*enrol, ok=False).stderr
    assert not proxy.sent
    with (site.folder / "site.toml").open("a") as settings:
        settings.write(proxy.settings)
    command(*enrol)
    assert all(
        check["ok"]
        for check in json.loads(command("rifl-agent", "doctor", "--dir", site.folder, "--json").stdout)
    )


def test_an_upload_that_a_proxy_blocks_does_not_hold_up_the_next(hospitals, proxy, trio):
    blocked, other = hospitals.create(), hospitals.create()

    def block(sent):
        if blocked.hash.encode() in unwrapped(sent.body):
            raise ConnectionResetError
        return sent

    proxy.change_request = block
    with pytest.raises(UnreachableError):
        serving.run_once(trio[0])
    assert [hospitals.progress(created, trio[0]).rounds for created in (blocked, other)] == [
        ("waiting",),
        ("answered",),
    ]
