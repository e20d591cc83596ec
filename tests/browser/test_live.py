"""Pages that change under their reader, and the connections that they hold."""

import re

from playwright.sync_api import expect

from tests.support.browser import audit, verdict
from tests.support.captures import log, outage
from tests.support.commands import eventually

# Playwright keeps every page visible, so this plays the browser's part.
SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
SCROLLED = "[scrollY, document.querySelector('#activity').scrollTop]"


def calls(page):
    return page.locator(".call")


def test_updates_keep_the_scroll_position_the_focus_and_what_is_open(page, bench):
    person = bench.person([*outage(), *(log(f"Line {n}") for n in range(30))])
    person.read_logs()
    page.set_viewport_size({"width": 1280, "height": 400})
    page.goto(person.address)
    page.get_by_role("heading", name="Task").click()
    page.get_by_role("link", name="get_daily_logs").click()
    link = page.get_by_role("link", name="Open full record log-api-0015")
    link.focus()
    page.evaluate("scrollTo(0, 70)")
    scrolled = page.evaluate(SCROLLED)
    assert all(scrolled)

    person.read_requests()
    expect(calls(page)).to_have_count(2)
    expect(page.locator("figcaption")).to_contain_text("received 4 of the 4")

    assert page.evaluate(SCROLLED) == scrolled
    expect(link).to_be_focused()

    page.keyboard.press("Enter")
    expect(page.locator("dialog:modal")).to_be_visible()
    person.answer()
    expect(page.locator("h1")).to_have_text("Failed")

    expect(page.locator("dialog:modal")).to_contain_text("Line 13")
    page.keyboard.press("Escape")
    expect(link).to_be_focused()
    expect(page.locator("#task")).to_have_attribute("open", "")
    expect(page.locator(".record")).to_have_count(20)


def test_the_recovery_is_pointed_out_only_once_the_agent_has_answered(page, bench):
    person = bench.person()
    person.read_requests(limit=2)
    page.goto(person.address)

    expect(page.locator("figcaption")).to_contain_text("received 2 of the 4")
    expect(page.locator("main")).not_to_contain_text(re.compile("Recovery|the recovery|Stopped"))
    audit(page)

    person.answer()

    expect(page.locator(".landmark")).to_have_text(["Stopped reading", "Recovery"])


def test_a_hidden_tab_lets_go_of_its_stream_and_catches_up_when_shown(page, bench):
    person = bench.person()
    with page.expect_response("**/stream") as stream:
        page.goto(person.address)

    with page.expect_event("requestfailed", lambda request: request == stream.value.request):
        page.evaluate(SET_HIDDEN, True)
    person.read_logs()
    eventually(lambda: page.evaluate("navigator.locks.query()")["held"] == [])
    expect(calls(page)).to_have_count(0)

    page.evaluate(SET_HIDDEN, False)
    expect(calls(page)).to_have_count(1)


def test_eight_visible_tabs_all_follow_a_run_and_do_not_stall_a_ninth(context, bench):
    person = bench.person()
    tabs = [context.new_page() for _ in range(9)]
    for tab in tabs[:8]:
        with tab.expect_response("**/stream"):
            tab.goto(person.address)

    tabs[8].goto("/cases")
    person.read_logs()

    expect(verdict(tabs[8])).to_have_text("Cases")
    for tab in tabs[:8]:
        expect(calls(tab)).to_have_count(1)


def test_a_page_outlasts_a_restart_of_the_workbench(page, bench, errors):
    person = bench.person()
    with page.expect_response("**/stream"):
        page.goto(person.address)

    bench.stop_serving()
    expect(page.get_by_role("status")).to_have_text("Reconnecting…")
    bench.serve()
    person.read_logs()

    expect(calls(page)).to_have_count(1)
    expect(page.get_by_role("status")).to_be_empty()
    errors[:] = [each for each in errors if "net::ERR_" not in each]
