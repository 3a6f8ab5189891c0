"""Following sites and studies, and managing people, in a browser without scripts."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from rifl.wire import keys
from rifl.wire.api import Profile
from rifl.wire.outbound import Answer, Reply
from rifl_server.store import tables
from tests.server.support import Site, Threaded, make_summary, unique


def twice(send):
    """As a double click does."""
    with ThreadPoolExecutor(2) as pool:
        return [*pool.map(lambda _: send(), range(2))]


def actions(coordinator, **filters):
    return [entry.action for entry in coordinator.client.audit(**filters)]


def silence(coordinator, sites):
    quiet = tables.sites.update().where(tables.sites.c.name.in_([site.name for site in sites]))
    with coordinator.db.write() as tx:
        tx.execute(quiet.values(last_seen=time.time() - 3 * 86400))


def rows(page):
    return re.findall(r'<th scope="row"><a [^>]*>(.*?)</a>', page.reply.text)


def test_an_invitation_is_made_once_and_is_never_replaced_or_brought_back(coordinator, operator):
    name, form = unique("Basel"), operator.open("/sites")
    first, second = twice(lambda: operator.press(form, "/sites", site=name))
    assert first.words == second.words and "rifl-agent enrol" in first.words
    again = operator.press(operator.open("/sites"), "/sites", site=name, valid_for="30d")
    assert "stays valid" in again.words and again.forms["/sites"]["valid_for"] == "30d"

    withdraw = next(action for action in first.forms if action.endswith("withdraw"))
    for page in twice(lambda: operator.press(first, withdraw)):
        assert page.reply.status_code == 200 and "It has no open invitation" in page.words
    assert "no longer open" in operator.press(form, "/sites", site=name).words
    assert actions(coordinator, site=name) == ["site.invited", "site.invitation_withdrawn"]


def test_a_secret_is_shown_only_to_the_session_that_made_it(coordinator, operator):
    pages = [
        operator.press(operator.open("/sites"), "/sites", site=unique("Bern")),
        operator.press(operator.open("/people"), "/people", name=unique("Ada")),
    ]
    operator.post("/sign-in", data={"token": coordinator.profile.token})
    for page in pages:
        assert "<textarea" in page.reply.text and "<textarea" not in operator.get(page.reply.url).text
    assert operator.get(f"{pages[1].reply.url}/profile.json").status_code == 404


def test_a_refused_invitation_keeps_its_choices_and_names_no_option(coordinator, operator):
    name = Site(coordinator).enrol().name
    for typed in ({"site": name}, {"site": name.upper(), "rekey": "true"}):
        page = operator.press(operator.open("/sites"), "/sites", typed, valid_for="1d")
        assert page.invalid == ["site"] and "--" not in page.words
        assert (typed | {"valid_for": "1d"}).items() <= page.forms["/sites"].items()


def test_silent_sites_stand_out_and_names_sort_by_their_numbers(coordinator, operator):
    tag = unique("Ward")
    two, three, nineteen, old = (Site(coordinator, f"{tag} no {n}").enrol() for n in (2, 3, 19, 100))
    Site(coordinator, f"{tag} no 200", features=["logistic"]).enrol()
    silence(coordinator, [nineteen])
    coordinator.client.revoke_site(old.name)

    def numbers(**query):
        return [int(name.split()[-1]) for name in rows(operator.open("/sites", search=tag.upper(), **query))]

    assert numbers() == [19, 200, 2, 3, 100] and numbers(order="name") == [2, 3, 19, 100, 200]
    assert numbers(state="silent") == [19] and numbers(page=2) == []
    assert re.search(r"\d silent.*3 days ago ?silent since \d{4}-", operator.open("/sites", search=tag).words)
    study = coordinator.open_study([two, three, nineteen])
    assert rows(operator.open("/sites/one", name=nineteen.name)) == [study.name]


def test_a_study_says_why_each_site_is_awaited_and_what_the_quorum_needs(coordinator, operator):
    done, asking, mending, quiet, late = sites = coordinator.sites(5)
    old = Site(coordinator, features=["logistic"]).enrol()
    study = coordinator.open_study([*sites, old])
    here = f"/studies/{study.id}"
    done.receipt_for(done.answer(study))
    asking.upload(asking.notice(study)).raise_for_status()
    mending.upload(mending.notice(study, delay="needs_attention", columns=["x0"])).raise_for_status()
    silence(coordinator, [quiet])
    page = operator.open(here)
    assert rows(page) == [site.name for site in (old, mending, quiet, asking, late, done)]
    assert "1 must upgrade 1 needs attention 1 silent 1 awaiting approval 1 waiting 1 answered" in page.words
    assert "The quorum needs 3 more" in page.words
    assert rows(operator.open(here, state="awaiting approval")) == [asking.name]

    refused = operator.press(page, f"{here}/close")
    assert refused.reply.status_code == 409 and "Too few sites have replied" in refused.words
    assert "The quorum needs 3 more" in refused.words
    refused = operator.press(page, f"{here}/extend", deadline="1h")
    assert "already later" in refused.words and refused.forms[f"{here}/extend"]["deadline"] == "1h"
    for site in (old, quiet, late):
        coordinator.client.revoke_site(site.name)
    assert "Too few sites are left" in operator.open(here).words

    for page in twice(lambda: operator.press(refused, f"{here}/cancel")):
        assert re.search(r"Cancelled by operator on \d{4}-.* 3 absent 2 not needed", page.words)
    assert actions(coordinator, search=study.id).count("study.cancelled") == 1


def test_no_action_on_a_study_is_done_twice(coordinator, operator):
    *sites, _ = roster = coordinator.sites(4)
    study = coordinator.open_study(roster)
    here = f"/studies/{study.id}"
    for seed, site in enumerate(sites):
        site.receipt_for(site.answer(study, seed))
    for action in ("extend", "close"):
        page = operator.open(here)
        assert "The quorum holds" in page.words
        replies = twice(lambda: operator.press(page, f"{here}/{action}"))  # noqa: B023
        assert sorted("done already" in reply.words for reply in replies) == [False, True]
    coordinator.analyse()

    form, changes = (
        operator.open(f"{here}/reanalyse"),
        {"majority": '{"share": 1.0}', "simultaneous": "false"},
    )
    assert operator.press(form, f"{here}/reanalyse", changes).invalid == ["label"]
    twice(lambda: operator.press(form, f"{here}/reanalyse", changes, label="All"))
    assert operator.press(form, f"{here}/reanalyse", label="All").invalid == ["label"]
    assert operator.press(form, f"{here}/reanalyse", {"majority.sites": "9"}, label="B").invalid == [
        "majority.sites"
    ]
    coordinator.analyse()
    assert "Re-analysis" in operator.open(f"{here}/result", label="All").words

    page = operator.open(here)
    later = operator.press(page, f"{here}/repeat").reply.url
    coordinator.client.cancel(later.path.rpartition("/")[2])
    assert operator.press(page, f"{here}/repeat").reply.url == later
    assert operator.press(operator.open(here), f"{here}/repeat").reply.url != later
    done = actions(coordinator, search=study.id)
    assert [done.count(one) for one in ("study.extended", "round.closed", "reanalysis.requested")] == [
        1,
        1,
        1,
    ]


def test_a_protocol_s_pages_lead_to_each_of_its_analyses(coordinator, operator):
    sites, names = coordinator.sites(3), ["Main", "Strict", "Loose"]
    analyses = [{"name": "Main"}, {"name": "Strict", "majority": {"share": 1.0}}, {"name": "Loose"}]
    study = coordinator.open_study(sites, analyses=analyses, ethics="REC 7")
    for seed, site in enumerate(sites):
        replies = [Reply(summary=make_summary(seed))] * len(names)
        site.receipt_for(
            keys.sign(Answer(study=study.hash, round=1, site=site.name, replies=replies), site.key)
        )
    coordinator.analyse()
    assert re.search(
        "REC 7.*Strict[^.]*all the sites Loose", operator.open(f"/studies/{study.id}/protocol").words
    )
    page = operator.get(f"/studies/{study.id}/result").text
    links = re.findall(r'<li><a href="#([^"]+)">(\w+)</a></li>', page)
    assert [name for _, name in links] == names
    for stem, name in links:
        assert page.partition(f'id="{stem}"')[0].rpartition("<summary><strong>")[2].startswith(name)


def test_studies_are_searched_sorted_and_filtered(coordinator, operator):
    tag, sites = unique("5%"), coordinator.sites(3)
    coordinator.open_study(sites, name=f"b {tag}", deadline="9d")
    declined = coordinator.open_study(sites, name=f"C {tag}")
    coordinator.open_study(sites, name=f"a {tag}", deadline="30d")
    for site in sites:
        site.receipt_for(site.answer(declined, refusal="too_few_patients"))
    coordinator.analyse()

    def initials(**query):
        return "".join(name[0] for name in rows(operator.open("/", search=tag, **query)))

    assert [initials(order=order) for order in ("newest", "oldest", "name", "deadline")] == [
        "aCb",
        "bCa",
        "abC",
        "baC",
    ]
    assert (initials(state="published"), initials(awaiting=sites[0].name, mine=True)) == ("C", "ab")
    page = operator.open("/", search=declined.id)
    assert "No site contributed" in page.words and "/result" not in page.reply.text


def test_an_operator_gives_renews_and_revokes_tokens(coordinator, operator):
    name, form = unique("Ada"), operator.open("/people")
    wrong = operator.press(form, "/people", name=name, role="reader", studies="0" * 16)
    assert wrong.invalid == ["studies"] and wrong.forms["/people"]["role"] == "reader"
    page, _ = twice(lambda: operator.press(form, "/people", name=name, role="reader", answers="true"))
    profile = Profile.parse(operator.get(f"{page.reply.url}/profile.json").content, "The profile")
    assert coordinator.call("GET", "/v1/sites", profile.token).status_code == 200

    renewed, _ = twice(lambda: operator.press(page, "/people"))
    held = [(token.role, token.answers) for token in coordinator.client.tokens() if token.name == name]
    assert held == [("reader", True)] * 2 and rows(operator.open("/people", search=name)) == [name] * 2
    revoke = next(action for action in renewed.forms if action.endswith("revoke"))
    twice(lambda: operator.press(renewed, revoke, all="on"))
    assert coordinator.call("GET", "/v1/sites", profile.token).status_code == 401
    assert actions(coordinator, person=name) == ["token.created"] * 2 + ["token.revoked"] * 2
    assert rows(operator.open("/people", search=name)) == []
    assert len(rows(operator.open("/people", search=name, state="revoked", holding="reader"))) == 2


def test_the_audit_log_is_filtered_and_its_pages_keep_the_filter(coordinator, operator):
    name = unique("Busy")
    with coordinator.db.write() as tx:
        for number in range(202):
            tx.record(name, ("site.enrolled", "session.started")[number % 2], "", f"event {number}.")
    page = operator.open("/audit", person=name, action="site.", since="2020-01-01")
    assert page.words.count("event ") == 100 and "event 0." not in page.words
    older = re.search(r'href="/console([^"]*)">Older', page.reply.text)[1].replace("&amp;", "&")
    assert re.findall(r"event \d+", operator.open(older).words) == ["event 0"]
    assert operator.open("/audit", until="yesterday").invalid == ["until"]


def test_the_pages_queries_run_on_postgresql(tmp_path, postgres_url):
    with Threaded(tmp_path, database=postgres_url) as hub:
        study = hub.open_study(sites := hub.sites(3))
        for query in ("order=deadline&search=STUDY", f"order=name&mine=true&awaiting={sites[0].name}"):
            assert study.name in hub.page(f"/?{query}")
        assert "The quorum needs 2 more" in hub.page(f"/studies/{study.id}")
        hub.client.cancel(study.id)
        assert "Cancelled by" in hub.page(f"/studies/{study.id}")
        assert study.hash in hub.page("/audit?action=study.&search=study")
