"""The runs, captures and cases pages, whose every view has an address."""

import re

from playwright.sync_api import expect

from agentlab.cases.catalogue import load_case
from agentlab.trials.lifecycle import start_trial
from tests.support.browser import audit, verdict
from tests.support.captures import failing, log, ready, write_capture
from tests.support.runs import run


def test_an_empty_lab_says_what_to_do_and_fills_as_jobs_and_runs_arrive(page, bench):
    page.goto("/")
    expect(page.locator(".empty")).to_contain_text("agentlab init")
    audit(page)
    page.goto("/runs")
    expect(page.locator(".empty")).to_contain_text("agentlab demo")
    audit(page)

    run(bench.lab)
    bench.queue("no-logs", "hasty")

    expect(page.locator("tbody tr")).to_contain_text(re.compile(r"Passed.*rule-based", re.DOTALL))
    expect(page.get_by_label("Active jobs")).to_contain_text("Queued")
    audit(page)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#queue")).to_be_hidden()
    assert bench.jobs("investigate") == ["completed", "cancelled"]


def test_filters_and_paging_live_in_the_address(page, bench):
    run(bench.lab)
    case = load_case("no-logs")
    for _ in range(52):
        start_trial(bench.lab, case, seed=0)
    page.goto("/runs")
    rows, agent = page.locator("tbody tr"), page.get_by_label("Agent")

    agent.focus()
    page.keyboard.press("ArrowDown")
    expect(page).to_have_url("/runs?agent=person")
    expect(agent).to_be_focused()
    expect(rows).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    page.wait_for_url(re.compile(r"after=.*&agent=person"))
    expect(rows).to_have_count(2)

    page.get_by_label("Verdict").select_option("Passed")
    expect(page).to_have_url("/runs?verdict=pass&agent=person")
    expect(page.get_by_text("No runs match")).to_be_visible()
    audit(page)
    agent.select_option("All")
    expect(rows).to_have_count(1)

    page.go_back()
    expect(rows).to_have_count(0)
    expect(agent).to_have_value("person")
    page.go_back()
    expect(rows).to_have_count(2)
    expect(page.get_by_label("Verdict")).to_have_value("")


def test_a_captures_timeline_leads_to_a_record_on_any_of_its_pages(page, bench):
    records = [*map(ready, range(60)), failing(60), ready(62), log("Down", level="error")]
    capture = write_capture(bench.lab.settings.captures, records)
    (write_capture(bench.lab.settings.captures) / "manifest.json").unlink()
    page.goto("/captures")
    expect(page.get_by_text("has no manifest.json")).to_be_visible()
    audit(page)

    page.get_by_role("link", name=capture.name).click()
    page.wait_for_url(f"/captures/{capture.name}")
    page.locator("#lane-server-error rect").click()

    expect(page.locator(".record[aria-current]")).to_contain_text("GET /feed -> 503")
    expect(page.locator(".record[aria-current]")).to_be_in_viewport()
    expect(page.get_by_label("Pages")).to_contain_text("51 to 62 of 62")
    audit(page)
    page.get_by_role("link", name="1 log line").click()
    expect(page.locator(".gist")).to_have_text(["Down"])


def test_a_link_to_a_case_opens_it_and_leads_to_the_form(page):
    page.goto("/cases#no-logs")
    audit(page)

    page.get_by_role("link", name="Run this case").click()

    expect(page.get_by_label("no-logs")).to_be_checked()


def test_a_wrong_address_gets_a_page(page, errors):
    page.goto("/runs/ffff")

    expect(verdict(page)).to_have_text("Not found")
    audit(page)
    assert "404" in errors.pop()
