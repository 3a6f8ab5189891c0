"""In real Chromium, by keyboard: from the analyst's form, through a steward's e-mail, to the result."""

import re

import pytest
from playwright.sync_api import expect

from rifl_agent.release import approval
from rifl_agent.sync import mail
from tests.report.browser import layout_faults, open_page
from tests.report.samples import HOSTILE, LONG
from tests.steward.conftest import add_steward, serving

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data:DeprecationWarning")  # aiosmtpd's own


def tab_to(page, name):
    for _ in range(60):
        page.keyboard.press("Tab")
        label = page.evaluate("(document.activeElement.labels?.[0] ?? document.activeElement).innerText")
        if label.startswith(name):
            return
    raise AssertionError(f"The keyboard cannot reach {name!r}.")


def press(page, name):
    tab_to(page, name)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def create_in_the_form(page, hospitals, title):
    profile = hospitals.client.create_token(f"Analyst of {hospitals.sites[0].folder.name}", "analyst").profile
    page.goto(f"{profile.url}/console/studies/new")
    page.get_by_label("Token").fill(profile.token)
    press(page, "Sign in")
    fields = {
        "Study name": title,
        "Purpose": HOSTILE[1],
        "Ethics reference": "REC 27/1",
        "Outcome column": "died",
    }
    for label, text in fields.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_text("Sites to ask").click()
    for site in hospitals.sites:
        page.get_by_role("checkbox", name=site.folder.name).check()
    page.get_by_role("region", name="Outcome").get_by_label("Model", exact=True).select_option("logistic")
    for at, covariate in enumerate([{"Column": "drug", "Levels": "no, yes"}, {"Column": "age"}], start=1):
        for label, text in covariate.items():
            page.get_by_role("group", name=f"Covariate {at}").get_by_label(label, exact=True).fill(text)
    page.get_by_label("Who is assumed to agree").select_option(label="More than half the sites")
    page.get_by_role("button", name="Create the study").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(title)
    return hospitals.client.status(re.search("/studies/([0-9a-f]{16})", page.url)[1])


def link_in(message):
    return re.search(r"http://\S+", message.get_content())[0]


def test_a_study_goes_from_the_analyst_through_the_steward_to_both_reading_the_result(
    hospitals, mailbox, chromium
):
    site = hospitals.add(mailbox.settings)
    hospitals.add(), hospitals.add()
    steward, title = add_steward(site, LONG[0]), f"{HOSTILE[0]} {LONG[-1][:120]}"
    with serving(site) as address, open_page(chromium) as page:
        analyst = page.context.browser.new_page(ignore_https_errors=True)
        created = create_in_the_form(analyst, hospitals, title)
        hospitals.run()
        mail.send_news(site)

        page.goto(link_in(mailbox.messages[0]))
        page.keyboard.insert_text(steward["name"])
        tab_to(page, "Password")
        page.keyboard.insert_text(steward["password"])
        press(page, "Sign in")
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.locator("article")).to_contain_text(re.compile("Analyst of .*REC 27/1", re.S))
        tab_to(page, "Reason")
        page.keyboard.insert_text("Agreed by the committee")
        expect(page.get_by_role("button", name="Approve")).to_be_visible(timeout=60_000)
        assert not layout_faults(page)
        with page.expect_navigation():
            page.get_by_role("button", name="Approve").dblclick()
        expect(page.get_by_label("State")).to_contain_text("approved")
        page.reload()
        page.go_back()
        (decision,) = approval.decisions(site, created.hash)
        assert (decision.by, decision.reason) == (LONG[0], "Agreed by the committee")

        hospitals.run()
        analyst.get_by_role("link", name="Open the result").click(timeout=120_000)
        finding = analyst.get_by_label("Finding").locator("p").first.inner_text()
        result = hospitals.client.wait(created.id, timeout=120)
        hospitals.run()
        mail.send_news(site)
        assert mailbox.subjects() == ["A study waits for approval", "A result has arrived"]
        page.goto(link_in(mailbox.messages[1]))
        press(page, "Read the result")
        expect(page.get_by_label("Finding").locator("p").first).to_have_text(finding)
        assert "odds ratio for died" in finding
        tab_to(page, "targets.csv")
        with page.expect_download() as started:
            page.keyboard.press("Enter")
        assert repr(result.targets[0].headline.lower) in started.value.path().read_text("utf-8")
        for path in ("/", "/data", "/policy", "/ledger", "/ledger/1", "/health", "/password"):
            assert page.goto(address + path).ok
            assert not layout_faults(page), path
