"""Who may call what, and what a wrong request gets."""

import time
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection

import httpx
import pytest
from http_message_signatures import HTTPMessageSigner, MappingKeyResolver, algorithms

from rifl import limits
from rifl.errors import RefusedError
from rifl.wire import http, keys
from rifl.wire.api import Repetition
from rifl.wire.messages import INBOX_PATH
from rifl.wire.outbound import Answer, KeyChange
from rifl_server.service import access, lifecycle
from rifl_server.store.tables import sessions
from tests.server.support import Site, Threaded, make_study, unique

ROLES = ("reader", "analyst", "operator")
SITE_CALLERS = ("member", "outsider", "revoked site", "stranger")
CALLERS = ("nobody", "revoked token", *ROLES, *SITE_CALLERS)
OPEN_ROUTES = {"GET /health", "GET /ready"}
LEAST_ROLE = {
    "GET /v1/studies": "reader",
    "GET /v1/studies/{id}": "reader",
    "GET /v1/studies/{id}/plan": "reader",
    "GET /v1/studies/{id}/result": "reader",
    "GET /v1/studies/{id}/result.csv": "reader",
    "GET /v1/studies/{id}/report.html": "reader",
    "GET /v1/studies/{id}/files": "reader",
    "GET /v1/studies/{id}/files/{name}": "reader",
    "GET /v1/studies/{id}/signed-result": "reader",
    "GET /v1/studies/{id}/bundle": "analyst",
    "GET /v1/studies/{id}/comparison": "analyst",
    "POST /v1/studies/{id}/repeat": "analyst",
    "GET /v1/sites": "reader",
    "GET /metrics": "reader",
    "POST /v1/studies": "analyst",
    "POST /v1/studies/{id}/reanalyses": "analyst",
    "POST /v1/studies/{id}/cancel": "analyst",
    "POST /v1/studies/{id}/extend": "analyst",
    "POST /v1/studies/{id}/close": "analyst",
    "POST /v1/studies/{id}/retry": "analyst",
    "POST /v1/studies/{id}/resume": "analyst",
    "POST /v1/sites/revoke": "operator",
    "GET /v1/invitations": "operator",
    "POST /v1/invitations": "operator",
    "DELETE /v1/invitations/{id}": "operator",
    "GET /v1/tokens": "operator",
    "POST /v1/tokens": "operator",
    "DELETE /v1/tokens/{id}": "operator",
    "GET /v1/audit": "operator",
}
SITE_ROUTES = {  # what a member, and an enrolled site outside the study, get
    "GET /v1/site/inbox": (200, 200),
    "POST /v1/site/answers": (200, 403),
    "POST /v1/site/acknowledgements": (200, 403),
    "GET /v1/site/deliveries/{study}": (200, 403),
    "POST /v1/site/records": (200, 403),
    "POST /v1/site/notices": (200, 403),
    "POST /v1/enrolments": (401, 401),  # with somebody else's invitation
    "POST /v1/site/keys": (200, 200),
}


def expected(route, caller):
    if route in OPEN_ROUTES:
        return 200
    if route in SITE_ROUTES:
        return dict(zip(("member", "outsider"), SITE_ROUTES[route], strict=True)).get(caller, 401)
    if caller not in ROLES:
        return 401
    return 200 if ROLES.index(caller) >= ROLES.index(LEAST_ROLE[route]) else 403


def test_every_route_against_every_caller(on_sqlite):
    hub, operator = on_sqlite, on_sqlite.client
    paths = hub.web.get("/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert routes == {*OPEN_ROUTES, *LEAST_ROLE, *SITE_ROUTES}

    tokens = {role: operator.create_token(unique(role), role) for role in ROLES}
    tokens["revoked token"] = operator.create_token("Gone", "operator")
    operator.revoke_token(tokens["revoked token"].id)
    analyst = hub.client_for(tokens["analyst"].profile)
    member, revoked, *quorum = members = hub.sites(5)
    published, running = hub.published_study(members), hub.open_study(members)
    operator.revoke_site(revoked.name)
    sites = dict(zip(SITE_CALLERS, (member, Site(hub).enrol(), revoked, Site(hub)), strict=True))

    def analysts_study():
        study = analyst.create_study(make_study(quorum, quorum=1))
        quorum[0].receipt_for(quorum[0].answer(study))
        return study.id

    def recovering_study():
        study_id = analysts_study()
        with hub.db.write() as tx:
            lifecycle.set_state(tx, study_id, "recovering")
        return study_id

    ids = {
        "retry": lambda: analyst.close_round(analysts_study()).id,
        "resume": recovering_study,
        **dict.fromkeys(("cancel", "extend", "close"), analysts_study),
        "invitations": lambda: operator.invite(unique("Site")).id,
        "tokens": lambda: operator.create_token("Spare").id,
    }
    bodies = {
        "studies": lambda _: make_study(quorum).model_dump_json(),
        "repeat": lambda _: Repetition(sites=[site.name for site in quorum]).to_bytes(),
        "reanalyses": lambda _: '{"label": "again"}',
        "extend": lambda _: '{"deadline": "30d"}',
        "revoke": lambda _: f'{{"site": "{revoked.name}"}}',
        "invitations": lambda _: f'{{"site": "{unique("Site")}"}}',
        "tokens": lambda _: '{"name": "Spare"}',
        "answers": lambda site: site.answer(running).to_bytes(),
        "acknowledgements": lambda site: site.acknowledgement(published).to_bytes(),
        "records": lambda site: site.records(running).to_bytes(),
        "notices": lambda site: site.notice(running).to_bytes(),
        "enrolments": lambda _: Site(hub).enrolment().to_bytes(),
        "keys": lambda site: keys.sign(
            KeyChange(old_key=site.key.public, new_key=(new := keys.Key()).public), site.key, new
        ).to_bytes(),
    }
    refusals = set()
    for route in (*OPEN_ROUTES, *LEAST_ROLE, *SITE_ROUTES):
        method, path = route.split()
        noun = path.removesuffix("/{id}").rpartition("/")[2]
        for caller in CALLERS:
            id = ids[noun]() if noun in ids and "{id}" in path else published.id
            target = path.format(id=id, study=published.hash, name="targets.csv")
            body = bodies.get(noun, lambda _: b"")(sites.get(caller, member)) if method == "POST" else b""
            body = body.encode() if isinstance(body, str) else body
            before = hub.audit_head()
            if caller in sites:
                reply = hub.send(sites[caller].request(method, target, body))
            elif caller in tokens:
                reply = hub.call(method, target, tokens[caller].profile.token, content=body)
            else:
                reply = hub.web.request(method, target, content=body)
            assert (200 if reply.is_success else reply.status_code) == expected(route, caller), (
                route,
                caller,
            )
            assert {"date", http.PROTOCOL_HEADER} <= set(reply.headers)
            if not reply.is_success:
                assert reply.headers["content-type"] == "application/problem+json"
                assert (hub.audit_head()) == before
                refusals |= {reply.content} if reply.status_code == 401 else set()
    assert len(refusals) == 1


def test_an_analyst_cannot_end_another_analysts_study(on_sqlite):
    study = on_sqlite.open_study(on_sqlite.sites(3))
    with pytest.raises(RefusedError, match="operator's"):
        on_sqlite.client_for(on_sqlite.client.create_token("Someone else").profile).cancel(study.id)


def test_altered_replayed_and_misdirected_requests_are_refused_and_change_nothing(hub):
    site, other, _ = members = hub.sites(3)
    study = hub.open_study(members)
    genuine, before = site.upload_request(site.answer(study)), hub.audit()
    altered = site.answer(study, effect=5).to_bytes()
    headers = {name: value for name, value in genuine.headers.items() if name != "content-length"}
    for path, body in [("/v1/site/answers", altered), ("/v1/site/answers?x", genuine.content)]:
        assert hub.web.post(path, content=body, headers=headers).status_code == 401
    assert other.upload(site.answer(study)).status_code == 422
    forged = site.answer(study).model_copy(update={"payload": site.answer(study, effect=5).payload})
    assert site.upload(forged).status_code == 422
    assert hub.send(site.request("POST", "/v1/site/keys", genuine.content)).status_code == 422
    assert hub.audit() == before
    assert [hub.send(genuine).status_code for _ in range(2)] == [200, 401]


def poll_signed_by_hand(hub, **options):
    key = Site(hub).enrol().key
    request = httpx.Request("GET", hub.url + INBOX_PATH, headers={http.PROTOCOL_HEADER: str(http.PROTOCOL)})
    resolver = MappingKeyResolver(public_keys={}, private_keys={key.public: key.private})
    usual = {"nonce": "0" * 32, "label": http.LABEL, "covered_component_ids": http.COVERED, "body": b""}
    signer = HTTPMessageSigner(signature_algorithm=algorithms.ED25519, key_resolver=resolver)
    signer.sign(request, key_id=key.public, **usual | options)
    return hub.send(request).status_code


@pytest.mark.parametrize(("minutes", "status"), [(-4, 200), (4, 200), (-6, 401), (6, 401)])
def test_a_clock_may_be_minutes_off(on_sqlite, minutes, status):
    assert poll_signed_by_hand(on_sqlite, created=datetime.now(UTC) + timedelta(minutes=minutes)) == status


def test_a_signature_needs_its_label_its_nonce_and_every_part(on_sqlite):
    assert poll_signed_by_hand(on_sqlite, label="other") == poll_signed_by_hand(on_sqlite, nonce="0") == 401
    for part in http.COVERED:
        others, body = sorted({*http.COVERED} - {part}), None if part == "content-digest" else b""
        assert poll_signed_by_hand(on_sqlite, covered_component_ids=others, body=body) == 401


def test_another_protocol_is_told_which_end_to_upgrade(on_sqlite):
    request = Site(on_sqlite).request("GET", INBOX_PATH)
    request.headers[http.PROTOCOL_HEADER] = "2"
    assert on_sqlite.send(request).json()["detail"] == http.version_gap("2", "1")


def test_an_oversized_body_is_refused_before_it_is_sent(on_sqlite):
    headers = {"authorization": f"Bearer {on_sqlite.profile.token}", "content-length": limits.BODY_BYTES + 1}
    connection = HTTPSConnection("127.0.0.1", on_sqlite.port, context=on_sqlite.trust, timeout=60)
    connection.request("POST", "/v1/studies", headers=headers)
    with connection.getresponse() as reply:
        assert reply.status == 413
    connection.close()


def test_an_undeclared_length_is_limited_too(on_sqlite):
    chunks = (b" " * 2**16 for _ in range(17))
    assert on_sqlite.call("POST", "/v1/tokens", content=chunks).status_code == 413


@pytest.mark.parametrize("body", [b"[" * 500_000, b'{"a":' * 21 + b"1" + b"}" * 21, b'["\\\\",' * 300])
def test_a_deeply_nested_body_is_refused(on_sqlite, body):
    signed = Site(on_sqlite).enrol().request("POST", "/v1/site/answers", body)
    for reply in (on_sqlite.call("POST", "/v1/studies", content=body), on_sqlite.send(signed)):
        assert (reply.status_code, "nested" in reply.json()["detail"]) == (422, True)


@pytest.mark.parametrize(
    ("item", "count", "cause"),
    [("0", 2_000_000, "values"), ("{}", 200_000, "lists and tables"), ('"a"', 500_000, "texts")],
)
def test_a_body_of_very_many_parts_is_refused_unparsed(on_sqlite, item, count, cause):
    body, site = f'{{"format":2,"a":[{",".join([item] * count)}]}}'.encode(), Site(on_sqlite).enrol()
    sealed = keys.seal(Answer.payload_type(), body, site.key)
    for reply in (on_sqlite.call("POST", "/v1/studies", content=body), site.upload(sealed)):
        assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)


def test_brackets_in_text_are_not_nesting(on_sqlite):
    assert on_sqlite.open_study(on_sqlite.sites(3), description='\\"' + "[{" * 100).state == "open"


def test_a_wrong_field_is_named(on_sqlite):
    study = make_study(None).model_dump(mode="json") | {"resamples": limits.RESAMPLES + 1}
    assert "resamples" in on_sqlite.call("POST", "/v1/studies", json=study).json()["detail"]


def test_rates_count_only_failures_of_strangers_and_each_credential_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("rifl.console.rate_limit.minute", lambda: 0)
    with Threaded(tmp_path, failures_per_minute=3, requests_per_minute=20) as hub:
        busy, quiet, *_ = hub.sites(8)
        invited = Site(hub)
        enrolment = invited.enrolment()
        assert [Site(hub).poll().status_code for _ in range(5)] == [401, 401, 401, 429, 429]
        assert invited.upload(enrolment).status_code == 429
        assert [busy.poll().status_code for _ in range(21)] == [200] * 19 + [429] * 2
        assert quiet.poll().status_code == 200
        assert [hub.call("GET", "/v1/sites").status_code for _ in range(13)] == [200] * 11 + [429] * 2
        monkeypatch.setattr("rifl.console.rate_limit.minute", lambda: 1)
        assert invited.upload(enrolment).status_code == busy.poll().status_code == 200


def test_a_session_ends_with_its_token_its_time_or_signing_out(hub):
    token = hub.client.create_token("Browser", "reader")
    revoked, expired, ended = (access.sign_in(hub.db, token.profile.token) for _ in range(3))
    access.sign_out(hub.db, ended)
    with hub.db.write() as tx:
        tx.execute(
            sessions.update()
            .where(sessions.c.digest == access.digest(expired))
            .values(expires_at=time.time())
        )
    assert access.signed_in(hub.db, revoked).name == "Browser"
    assert access.signed_in(hub.db, expired) is access.signed_in(hub.db, ended) is None
    hub.client.revoke_token(token.id)
    assert access.signed_in(hub.db, revoked) is None


def test_a_misspelt_query_parameter_is_refused(on_sqlite):
    study = on_sqlite.published_study(on_sqlite.sites(3))
    reply = on_sqlite.call("GET", f"/v1/studies/{study.id}/result?lable=80")
    assert reply.status_code == 422
    assert "'lable' is unknown. This route takes label." in reply.json()["detail"]
    assert on_sqlite.web.get("/v1/sites?lable=80").status_code == 401
