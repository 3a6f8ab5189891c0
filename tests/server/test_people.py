"""What a token may see, and for how long."""

import time

import pytest

from rifl.errors import InputError, RefusedError
from rifl_server.console import results as result_pages
from rifl_server.console import studies as study_pages
from rifl_server.service import access
from rifl_server.store.tables import tokens
from tests.server.support import make_study, make_summary, unique


def test_a_token_and_its_sessions_expire(hub):
    token = hub.client.create_token("Visitor", valid_for="2h")
    assert token.expires_at.timestamp() == pytest.approx(time.time() + 7200, abs=60)
    session = access.sign_in(hub.db, token.profile.token)
    assert access.signed_in(hub.db, session)
    with hub.db.write() as tx:
        tx.execute(tokens.update().where(tokens.c.id == token.id).values(expires_at=time.time()))
    assert hub.call("GET", "/v1/sites", token.profile.token).status_code == 401
    assert access.signed_in(hub.db, session) is None


def test_a_limited_token_finds_no_other_study_by_any_route(on_sqlite):
    hub, sites = on_sqlite, on_sqlite.sites(3)
    own, other = hub.published_study(sites), hub.published_study(sites)
    later = hub.client.repeat(own.id, sites=[site.name for site in sites])
    token = hub.client.create_token("operator", studies=[own.id])  # the name of the studies' creator
    client, secret = hub.client_for(token.profile), token.profile.token
    assert ([study.id for study in client.studies()], client.status(own.id).versions) == ([own.id], ())
    assert client.bundle(own.id) and later.id not in hub.page("/", secret)
    with pytest.raises(RefusedError, match="limited"):
        client.create_study(make_study(sites))

    bodies = {"extend": {"deadline": "9d"}, "reanalyses": {"label": "a"}}
    for path, methods in hub.web.get("/openapi.json").json()["paths"].items():
        for method in methods if path.startswith("/v1/studies/") else ():
            body = bodies.get(path.rpartition("/")[2], {})
            reply = hub.call(method, path.format(id=other.id, name="sites.csv"), secret, json=body)
            assert reply.status_code == 404, path
    for route in (*result_pages.router.routes, *study_pages.router.routes):
        if "GET" in route.methods and "{study_id}" in route.path:
            assert "No study that" in hub.page(route.path.format(study_id=other.id, name="sites.csv"), secret)

    with pytest.raises(RefusedError, match="No study has the id"):
        hub.client.create_token("Mistyped", studies=["0" * 16])
    with pytest.raises(InputError, match="limit only"):
        hub.client.create_token("Boundless", "operator", studies=[own.id])


def test_a_reader_gets_answers_only_if_granted_and_reading_them_is_audited(on_sqlite):
    def reads(token):
        return [entry.action for entry in hub.audit() if entry.actor == token.name and "read" in entry.action]

    hub, (*sites, declining) = on_sqlite, on_sqlite.sites(5)
    study = hub.open_study([*sites, declining], share_estimates=True)
    for seed, site in enumerate(sites):
        site.receipt_for(site.answer(study, seed))
    declining.receipt_for(declining.answer(study, refusal="too_few_patients"))
    hub.analyse()
    whole, estimate = hub.client.result(study.id), repr(make_summary(1).coef[0])
    assert estimate in whole.model_dump_json()
    plain, granted = (
        hub.client.create_token(unique("R"), "reader", answers=given) for given in (False, True)
    )

    reader = hub.client_for(plain.profile)
    shown = reader.result(study.id)
    assert (shown.digest, shown.targets[0].interval) == (whole.digest, whole.targets[0].interval)
    assert shown.sites == shown.targets[0].sites == () and estimate not in shown.model_dump_json()
    assert not any(site.reason for site in reader.status(study.id).sites)
    for path in ("result", "result.csv?sites=true", "report.html", "files/sites.csv"):
        text = hub.call("GET", f"/v1/studies/{study.id}/{path}", plain.profile.token).raise_for_status().text
        assert estimate not in text and "too_few_patients" not in text
    page = hub.page(f"/studies/{study.id}/result", plain.profile.token)
    assert "The copy for readers" in page and sites[0].name not in page and "Signed bundle" not in page
    for refused in (reader.bundle, reader.compare):
        with pytest.raises(RefusedError, match="grant"):
            refused(study.id)
    assert reads(plain) == []

    reader = hub.client_for(granted.profile)
    assert reader.result(study.id) == whole and reader.bundle(study.id).answers
    hub.page(f"/studies/{study.id}/result", granted.profile.token)
    assert reads(granted) == ["result.read", "bundle.read", "result.read"]
