"""A study from invitation to result, in a real Chromium, with real agents."""

import csv
import json
import re
import uuid

from playwright.sync_api import expect

from rifl.wire.messages import Invitation
from rifl_agent.sync import serving
from rifl_agent.sync.enrolling import enrol
from tests import harness
from tests.report.browser import layout_faults, open_page
from tests.report.samples import HOSTILE, LONG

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
