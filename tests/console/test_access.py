"""Sessions, roles and forged requests, over real TLS."""

import uuid

import pytest

from rifl_server.console.app import PARTS
from tests import harness

ID = "0" * 16
ROUTES = [
    (method, route.path.format(study_id=ID, invitation_id=ID, token_id=ID, name="targets.csv"))
    for part in PARTS
    for route in part.router.routes
    for method in route.methods
]


def invited(consortium, site):
    return site in [invitation.site for invitation in consortium.client.invitations()]


def test_every_page_and_form_sends_a_stranger_to_sign_in(visit):
    stranger = visit()
    assert len(ROUTES) > 15
    for method, path in ROUTES:
        reply = stranger.request(method, path)
        assert (reply.status_code, reply.next_request.url.path) == (303, "/console/sign-in"), path


def test_the_cookie_and_the_policy_are_strict(consortium, visit):
    reply = visit().post("/sign-in", data={"token": consortium.client.profile.token})
    cookie = reply.headers["set-cookie"]
    assert cookie.startswith("__Host-") and consortium.client.profile.token not in cookie
    assert {"secure", "httponly", "samesite=lax", "path=/"} <= set(cookie.lower().split("; "))
    for path in ("/sign-in", "/nowhere", "/static/console.js"):
        policy = visit().get(path).headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )


@pytest.mark.parametrize("token", ["", "rifl_wrong", '{"token": 1}'])
def test_a_wrong_token_starts_no_session(visit, token):
    reply = visit().post("/sign-in", data={"token": token})
    assert reply.status_code == 401 and "set-cookie" not in reply.headers


@pytest.mark.parametrize(
    ("then", "lands"), [("/sites", "/sites"), ("//localhost", "/"), ("/../v1", "/"), ("/sites\r\nx: y", "/")]
)
def test_signing_in_leads_only_to_the_console(consortium, visit, then, lands):
    reply = visit().post(
        "/sign-in", data={"token": consortium.client.profile.to_bytes().decode(), "then": then}
    )
    assert reply.headers["location"] == f"/console{lands}"


def test_a_session_ends_on_signing_out_and_with_its_token(consortium, visit):
    leaving, revoked = visit("reader"), visit("reader")
    cookies = dict(leaving.cookies)
    leaving.submit("/sign-out")
    consortium.client.revoke_token(revoked.token.id)
    leaving.cookies.update(cookies)
    assert leaving.get("/").status_code == revoked.get("/").status_code == 303


def test_signing_in_again_ends_the_earlier_session(visit):
    reader = visit("reader")
    first = dict(reader.cookies)
    assert reader.get("/sign-in?then=/sites").headers["location"] == "/console/sites"
    reader.post("/sign-in", data={"token": reader.token.profile.token})
    reader.submit("/sign-out")
    reader.cookies.update(first)
    assert reader.get("/").status_code == 303


def test_signing_in_leads_to_the_very_page_that_was_asked_for(consortium, visit):
    stranger, wanted = visit(), f"/studies/{ID}/result?label=Most+(80%25)+%26+more"
    then = stranger.open(wanted).forms["/sign-in"]["then"]
    reply = stranger.post("/sign-in", data={"token": consortium.client.profile.token, "then": then})
    assert reply.headers["location"] == f"/console{wanted}"


def test_a_forged_form_changes_nothing(consortium, visit):
    operator, site = visit("operator"), uuid.uuid4().hex
    genuine = {"site": site, "form_token": operator.form_token()}
    for fields, headers in [
        ({"site": site}, {}),
        (genuine | {"form_token": "é"}, {}),
        (genuine | {"form_token": visit("operator").form_token()}, {}),
        (genuine, {"sec-fetch-site": "same-site"}),
        (genuine, {"origin": "https://elsewhere.invalid"}),
    ]:
        assert operator.post("/sites", data=fields, headers=headers).status_code == 403
    assert not invited(consortium, site)
    assert operator.post("/sites", data=genuine, headers={"sec-fetch-site": "same-origin"}).status_code == 303
    assert invited(consortium, site)


def test_every_form_needs_its_token(visit):
    operator = visit("operator")
    assert {operator.post(path).status_code for method, path in ROUTES if method == "POST"} == {403}


def test_another_site_cannot_sign_a_visitor_in(consortium, visit):
    token = {"token": consortium.client.profile.token}
    assert visit().post("/sign-in", data=token, headers={"sec-fetch-site": "cross-site"}).status_code == 403


def test_roles_are_those_of_the_api(consortium, hospitals, visit):
    sites = [hospitals.add().folder.name for _ in range(3)]
    reader, analyst, colleague = visit("reader"), visit("analyst"), visit("analyst")
    text = harness.study(sites).model_dump_json()
    assert reader.submit("/studies/new", text=text).status_code == 403
    for path in (
        "/audit",
        "/people",
        f"/people/{ID}",
        f"/people/{ID}/profile.json",
        f"/sites/invitations/{ID}",
    ):
        assert analyst.get(path).status_code == 403
    for path in ("/people", f"/people/{analyst.token.id}/revoke", f"/sites/invitations/{ID}/withdraw"):
        assert analyst.submit(path, name="Nobody").status_code == 403
    assert analyst.submit("/sites", site="uninvited").status_code == 403
    assert analyst.submit("/sites/revoke", site=sites[0]).status_code == 403

    page = analyst.submit("/studies/new", text=text).headers["location"].removeprefix("/console")
    for other in (reader, colleague):
        assert "Waiting for" in other.get(page).text and "Cancel the study" not in other.get(page).text
        assert other.submit(f"{page}/cancel").status_code == 403
    assert "quorum" in analyst.submit(f"{page}/close").text
    assert analyst.submit(f"{page}/extend", deadline="30d").status_code == 303
    assert "in 30 days" in reader.get(page).text
    analyst.submit(f"{page}/cancel")
    assert consortium.client.status(page.rpartition("/")[2]).state == "cancelled"


def test_an_operator_withdraws_invitations_and_revokes_sites(consortium, hospitals, visit):
    operator, site = visit("operator"), hospitals.add().folder.name
    assert "has enrolled before" in operator.submit("/sites", site=site).text
    assert operator.submit("/sites", site=site, rekey="true").status_code == 303
    invitation = next(found for found in consortium.client.invitations() if found.site == site)
    operator.submit(f"/sites/invitations/{invitation.id}/withdraw")
    assert not invited(consortium, site)
    operator.submit("/sites/revoke", site=site)
    assert next(found for found in consortium.client.sites() if found.name == site).revoked_at


@pytest.mark.parametrize(
    "path",
    ["/studies/nonsense", f"/studies/{ID}", f"/studies/{ID}/result?label=%00", f"/audit?before={10**30}"],
)
def test_a_wrong_address_gets_a_page_that_says_so(visit, path):
    reply = visit("operator").get(path)
    assert reply.status_code == 404 and 'role="alert"' in reply.text
