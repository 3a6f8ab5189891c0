"""Telling names apart, and finding entries in the audit log."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from rifl.errors import InputError, RefusedError
from rifl_server.service import names
from tests.harness import command
from tests.server.support import Site, unique


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("St Mary's", "St Mary\u2019s"),
        ("St Mary's", "St. Mary\u02bcs"),
        ("St Mary's", "st-marys"),
        ("Zürich", "Zu\u200brich"),
        ("Heart 1", "\u041d\u0435art1"),
    ],
)
def test_a_name_that_reads_like_another_is_refused(on_sqlite, one, other):
    tag = unique("")
    on_sqlite.client.invite(one + tag)
    with pytest.raises(RefusedError, match="differs only"):
        on_sqlite.client.invite(other + tag)


def test_other_names_stay_apart_and_sort_by_their_numbers():
    distinct = ["Évora", "Hospital 1-12", "hospital 2", "Hospital 11-2", "Hospital 112", "कमल", "कमाल"]
    assert len({names.plain(name) for name in distinct}) == len(distinct)
    assert sorted(distinct, key=names.in_order) == distinct != sorted(distinct)


def test_the_log_is_filtered_and_revoking_twice_is_one_entry(hub):
    def actions(**filters):
        return [entry.action for entry in hub.client.audit(**filters)]

    name, today = unique("100% Site"), datetime.now(UTC).date()
    Site(hub, name).enrol()
    Site(hub, f"{name} annex").enrol()
    token = hub.client.create_token(unique("Olga"), "operator")
    for _ in range(2):
        hub.client_for(token.profile).revoke_site(name)
    assert actions(site=name.upper()) == ["site.invited", "site.enrolled", "site.revoked"]
    assert actions(person=token.name) == ["token.created", "site.revoked"]
    assert actions(person=token.name, action="site", since=today, until=today) == ["site.revoked"]
    assert len(actions(search=name.lower())) == 5
    day = timedelta(days=1)
    assert actions(search="1%Site") == actions(since=today + day) == actions(until=today - day) == []
    with pytest.raises(InputError, match="since"):
        actions(since="yesterday")
    assert hub.call("GET", "/v1/audit?site=%00").status_code == 422


def test_the_command_filters_too(on_sqlite):
    site = Site(on_sqlite).enrol().name
    filters = ("--site", site, "--action", "site.enrolled", "--since", "2020-01-01", "--json")
    listed = command("rifl", "audit", "list", *filters, "--profile", on_sqlite.profile_path).stdout
    assert [(entry["action"], entry["subject"]) for entry in json.loads(listed)] == [("site.enrolled", site)]


def test_the_command_writes_each_entry_to_a_file_on_one_line(on_sqlite):
    site = Site(on_sqlite, unique("University Hospital " * 9)).enrol().name
    listed = command("rifl", "audit", "list", "--site", site, "--profile", on_sqlite.profile_path).stdout
    assert [line.count(site) for line in listed.splitlines() if "site." in line] == [1, 2]
