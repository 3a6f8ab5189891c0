"""A study from invitation to result, in a real Chromium, with real agents."""

import csv
import json
import re
import ssl
import uuid
from base64 import b64encode
from hashlib import sha256

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from playwright.sync_api import expect

from rifl.wire.messages import Invitation
from rifl_agent.sync import serving
from rifl_agent.sync.enrolling import enrol
from tests import harness
from tests.report.browser import FLAGS, layout_faults, open_page
from tests.report.samples import HOSTILE, LONG
from tests.server.support import Site, unique

expect.set_options(timeout=120_000)


def tab_to(page, name):
    """Reach a control as someone with only a keyboard does."""
    for _ in range(200):
        page.keyboard.press("Tab")
        label = page.evaluate("(document.activeElement.labels?.[0] ?? document.activeElement).innerText")
        if label.strip().startswith(name):
            return
    raise AssertionError(f"Tab never reaches {name}")


def press(page, name):
    tab_to(page, name)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def download(page, control):
    with page.expect_download() as started:
        control.click()
    return started.value.path().read_bytes()


def test_a_study_from_sign_in_to_result(chromium, consortium, hospitals, tmp_path):
    profile, tag = consortium.client.profile, uuid.uuid4().hex[:6]
    newcomer, title = f"{HOSTILE[3]} {HOSTILE[1]} {tag}", f"{HOSTILE[0]} {LONG[2]} {tag}"
    veterans = [hospitals.add(), hospitals.add(), hospitals.add(table=harness.patients(9, n=12))]
    with open_page(chromium) as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(profile.url)
        page.get_by_label("Token").press_sequentially(profile.token)
        press(page, "Sign in")

        press(page, "Sites")
        tab_to(page, "Name")
        page.keyboard.insert_text(newcomer)
        press(page, "Invite")
        site, invitation = hospitals.add(enrolled=False), page.locator("#invitation").input_value()
        page.reload()
        assert page.locator("#invitation").input_value() == invitation
        press(page, "← The sites")
        enrol(site, Invitation.from_text(invitation))
        expect(page.locator("#sites").get_by_role("row").filter(has_text=newcomer)).to_contain_text(
            "just now"
        )
        assert not layout_faults(page)

        press(page, "Studies")
        press(page, "New study")
        press(page, "Edit as a file")
        for wrong, error in (("family = = 1", "line 3"), ('family = "logit"', "model.family")):
            text = f'name = "</textarea>"\n[model]\n{wrong}\n'
            page.get_by_label("Its text").fill(text)
            press(page, "Create the study")
            expect(page.get_by_role("alert")).to_contain_text(error)
            expect(page.get_by_label("Its text")).to_have_value(text)
            assert page.evaluate("document.getElementById('text').selectionStart") == text.index(wrong)

        labels = {"died": HOSTILE[1], "drug": {"levels": {"yes": HOSTILE[0]}}}
        roster = [newcomer, *(veteran.folder.name for veteran in veterans)]
        (tmp_path / "study.json").write_text(
            harness.study(roster, name=title, labels=labels).model_dump_json(), "utf-8-sig"
        )
        page.get_by_label("Study file").set_input_files(tmp_path / "study.json")
        expect(page.get_by_label("Its text")).to_have_value(re.compile(tag))
        press(page, "Create the study")
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        study_id = page.url.rpartition("/")[2]

        for veteran in veterans:
            serving.run_once(veteran)
        expect(page.locator("#state")).to_contain_text(f"Waiting for {newcomer}.")
        expect(page.locator("#progress")).to_contain_text("Too few patients")
        assert not layout_faults(page)
        serving.run_once(site)
        expect(page.locator("#state")).to_contain_text("The result is ready")
        hospitals.run()
        expect(page.locator("#state")).to_contain_text("4 of 4 sites have verified")

        press(page, "Open the result")
        result = consortium.client.result(study_id)
        expect(page.get_by_label("Finding")).to_contain_text(
            f"{HOSTILE[0]}, against no: odds ratio for {HOSTILE[1]}"
        )
        expect(page.get_by_label("Contributing sites")).to_contain_text(newcomer)
        assert not layout_faults(page)

        def link(name):
            return download(page, page.get_by_role("link", name=name, exact=True))

        assert json.loads(link("JSON"))["digest"] == consortium.client.bundle(study_id).result.digest
        assert link("Report").decode() == result.to_html()
        rows = csv.DictReader(link("Sites (CSV)").decode("utf-8-sig").splitlines())
        assert f"'{newcomer}" in {row["site"] for row in rows}
        assert link("Word").startswith(b"PK")
        page.get_by_text("download a table or figure").click()
        assert link("Figure 1 as SVG") == result.file("figure-1.svg")
        assert link("Table 1 as CSV") == result.file("table-1.csv")

        label = f"{HOSTILE[1]} & more"
        consortium.client.reanalyse(study_id, label, alpha=0.1)
        press(page, "← The study")
        page.get_by_role("link", name=label).click()
        expect(page.get_by_label("Finding")).to_contain_text("(90% guaranteed")
        assert b"(90% guaranteed" in link("Report")
        with page.expect_download() as started:
            page.get_by_role("link", name="Targets (CSV)").click()
        assert re.fullmatch(
            rf"{study_id}-reanalysis-[a-z0-9-]+-more-targets.csv", started.value.suggested_filename
        )
        rows = csv.DictReader(started.value.path().read_text("utf-8-sig").splitlines())
        assert {row["reanalysis"] for row in rows} == {label}

        declined = consortium.client.create_study(
            harness.study(roster, include=[{"column": "age", "min": 200}])
        )
        hospitals.run()
        page.goto(f"{profile.url}/console/studies/{declined.id}")
        expect(page.locator("#state")).to_contain_text(
            "No site contributed, so there is no result: 4 declined"
        )
        press(page, "Open the report")
        expect(page.get_by_label("Finding")).to_contain_text("too few patients")

        page.goto(f"{profile.url}/console/audit")
        expect(page.get_by_role("row").filter(has_text="site.enrolled").first).to_contain_text(newcomer)
        assert not layout_faults(page)
        press(page, "Sign out")
        expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
        assert all(url.startswith(profile.url) for url in requested)


def sign_in(page, coordinator):
    page.goto(f"{coordinator.url}/console/sign-in")
    page.get_by_label("Token").fill(coordinator.profile.token)
    press(page, "Sign in")


def test_the_form_by_keyboard_with_reload_and_back(chromium, coordinator, monkeypatch):
    def enter(label, text):
        tab_to(page, label)
        page.keyboard.type(text)

    coordinator.sites(3)
    name = unique("Typed")
    # Chromium keeps no page for Back from a host that it does not trust.
    certificate = ssl.get_server_certificate(("127.0.0.1", coordinator.port)).encode()
    key = x509.load_pem_x509_certificate(certificate).public_key()
    pin = b64encode(sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest())
    trusting = [*FLAGS, f"--ignore-certificate-errors-spki-list={pin.decode()}"]
    monkeypatch.setattr("tests.report.browser.FLAGS", trusting)
    with open_page(chromium) as page:
        sign_in(page, coordinator)
        page.goto("about:blank")  # as a link in an e-mail, on another site
        page.set_content(f'<a href="{coordinator.url}/console/studies/new">A link</a>')
        press(page, "A link")
        enter("Study name", name)
        enter("Model", "Logistic")
        enter("Outcome column", "died")
        press(page, "Add a covariate")
        expect(page.get_by_role("group", name="Covariate 3").get_by_label("Column")).to_be_focused()
        page.keyboard.type("drug")
        enter("Levels", "no, no")
        enter("Who is assumed to agree", "More")
        press(page, "Preview")
        expect(page.get_by_role("alert")).to_contain_text("Covariate 3, Levels: 'no' appears twice")
        expect(page.locator("[aria-invalid]")).to_be_focused()
        assert not layout_faults(page)
        page.keyboard.press("Control+A")
        page.keyboard.type("no, yes")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        page.reload()
        expect(page.get_by_label("Preview")).to_contain_text("How died depends on drug")
        press(page, "Create this study")
        created = page.url
        page.go_back()
        expect(page.get_by_label("Study name")).to_have_value(name)
        press(page, "Create this study")
        assert page.url == created

        enter("New deadline", "1h")
        press(page, "Extend")
        expect(page.get_by_role("alert").first).to_contain_text("already later")
        assert page.url == created
        page.get_by_label("New deadline").fill("30d")
        page.get_by_role("button", name="Extend").dblclick()
        expect(page.locator("#state")).to_contain_text("in 30 days")
        page.reload()
    done = [entry.action for entry in coordinator.client.audit(search=created.rpartition("/")[2])]
    assert done == ["study.created", "study.extended"]


def test_live_updates_move_neither_focus_nor_targets_and_keep_what_was_typed(chromium, coordinator):
    tag = unique("Live")
    first, second, third = (Site(coordinator, f"{tag} {letter}") for letter in "abc")
    enrolments = [site.enrolment() for site in (first, second, third)]
    with open_page(chromium) as page:
        sign_in(page, coordinator)
        page.goto(f"{coordinator.url}/console/sites?search={tag}")
        withdraw = page.get_by_label(f"Withdraw the invitation for {second.name}")
        withdraw.focus()
        first.upload(enrolments[0]).raise_for_status()
        expect(page.locator("#invitations")).not_to_contain_text(first.name)
        expect(withdraw).to_be_focused()
        second.upload(enrolments[1]).raise_for_status()
        expect(page.locator("#sites")).to_contain_text(second.name)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("This invitation is no longer open")

        third.upload(enrolments[2]).raise_for_status()
        study = coordinator.open_study([first, second, third])
        page.goto(f"{coordinator.url}/console/studies/{study.id}")
        page.get_by_label("New deadline").fill("21d")
        page.get_by_role("link", name="Read the protocol").focus()
        for site in (first, second):
            site.receipt_for(site.answer(study))
        expect(page.get_by_role("button", name="Close the round")).to_be_visible()
        expect(page.get_by_label("New deadline")).to_have_value("21d")
