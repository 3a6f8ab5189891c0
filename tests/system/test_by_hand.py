"""A hospital with no connection takes part through signed files."""

import json

from tests.harness import command


def test_enrolment_answer_key_rotation_and_result_all_travel_as_files(hospitals, consortium, tmp_path):
    site = hospitals.add(enrolled=False)
    name, parcel, inbox = site.folder.name, tmp_path / "parcel.json", tmp_path / "inbox.json"
    here, there = ("--dir", site.folder), ("--dir", consortium.folder / "coordinator")
    unreachable = hospitals.invitation(site).model_copy(update={"url": "https://127.0.0.1:1"})

    def there_and_back():
        command("rifl-server", "carry-in", parcel, "--reply", inbox, *there)
        command("rifl-agent", "exchange", "--in", inbox, "--out", parcel, *here)

    command("rifl-agent", "enrol", unreachable.to_text(), "--offline", *here)
    command("rifl-agent", "exchange", "--out", parcel, *here)
    others = [hospitals.add(), hospitals.add()]
    there_and_back()
    first_key = site.identity.key

    created = hospitals.create()
    command("rifl-agent", "rotate-key", "--offline", *here)
    command("rifl-server", "carry-out", name, inbox, *there)
    command("rifl-agent", "exchange", "--in", inbox, "--out", parcel, *here)
    there_and_back()
    assert site.identity.key not in (None, first_key)
    assert len(site.ledger.find("receipt")) == 1

    command("rifl-agent", "run", "--once", *(other.folder for other in others))
    published = hospitals.client.wait(created.id, timeout=200)
    there_and_back()
    command("rifl-server", "carry-in", parcel, "--reply", inbox, *there)
    assert hospitals.progress(created, site).acknowledged

    shown = command("rifl-agent", "result", "--json", *here).stdout
    assert json.loads(shown)["targets"][0]["interval"] == published.targets[0].interval.model_dump()
    stored = site.ledger.find("site-copy")[0].envelope.payload.decode()
    for other in others:
        coefficient = json.loads(other.ledger.find("answer")[0].envelope.payload)["replies"][0]["summary"][
            "coef"
        ][0]
        assert other.folder.name not in json.dumps(json.loads(stored)["findings"] | {"run": None})
        assert repr(coefficient)[:10] not in stored
