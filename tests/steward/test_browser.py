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


def link_in(message):
    return re.search(r"http://\S+", message.get_content())[0]


def test_a_study_goes_from_the_analyst_through_the_steward_to_both_reading_the_result(
    hospitals, mailbox, chromium
):
    site = hospitals.add(mailbox.settings)
    hospitals.add(), hospitals.add()
    steward, title = add_steward(site, LONG[0]), f"{HOSTILE[0]} {LONG[-1][:120]}"
    with serving(site) as address, open_page(chromium) as page:
        created = hospitals.create(name=title, description=HOSTILE[1], ethics="REC 27/1")
        hospitals.run()
        mail.send_news(site)

        page.goto(link_in(mailbox.messages[0]))
        page.keyboard.insert_text(steward["name"])
        tab_to(page, "Password")
        page.keyboard.insert_text(steward["password"])
        press(page, "Sign in")
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.locator("article")).to_contain_text("REC 27/1")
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
        result = hospitals.client.wait(created.id, timeout=120)
        hospitals.run()
        mail.send_news(site)
        assert mailbox.subjects() == ["A study waits for approval", "A result has arrived"]
        page.goto(link_in(mailbox.messages[1]))
        press(page, "Read the result")
        expect(page.get_by_label("Finding")).to_contain_text("odds ratio for died")
        tab_to(page, "targets.csv")
        with page.expect_download() as started:
            page.keyboard.press("Enter")
        assert repr(result.targets[0].headline.lower) in started.value.path().read_text("utf-8")
        for path in ("/", "/data", "/policy", "/ledger", "/ledger/1", "/health", "/password"):
            assert page.goto(address + path).ok
            assert not layout_faults(page), path
