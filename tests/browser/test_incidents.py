"""Searching a capture, and taking the decisive records away as a case file."""

import tomllib

from playwright.sync_api import expect

from tests.support.browser import audit
from tests.support.captures import failing, log, write_capture

ODD = 'Disk "full" \\ <b>\x00\ud800\nagain'


def test_ticks_outlast_searches_and_pages_and_become_facts(bench, page):
    lines = [log(f"Line {n} {'even' if n % 2 == 0 else ''}") for n in range(1, 121)]
    capture = write_capture(bench.lab.settings.captures, [failing(1), *lines, log(ODD, "db")])

    def tick(record_id):
        page.get_by_role("checkbox", name=record_id).check()
        expect(page.locator("#ticked")).to_contain_text(record_id)

    def search(label, text):
        page.get_by_role("search").get_by_label(label).fill(text)
        with page.expect_navigation():
            page.get_by_role("button", name="Search").click()

    page.goto(f"/captures/{capture.name}")
    tick("http-0001")
    page.get_by_role("link", name="121 log lines").click()
    search("Text", "EVEN")
    tick("log-api-0002")
    page.get_by_role("checkbox", name="log-api-0002").uncheck()
    expect(page.locator("#ticked")).not_to_contain_text("log-api-0002")
    page.get_by_role("link", name="Later").click()
    page.wait_for_load_state()
    expect(page.get_by_role("checkbox")).to_have_count(10)
    tick("log-api-0102")
    search("Since", "Tuesday")
    expect(page.locator(".record")).to_contain_text("must be a time such as")
    page.get_by_label("Since").fill("")
    search("Text", "disk")
    tick("log-db-0001")
    audit(page)
    page.get_by_label("Name").fill("full-disk")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the case file").click()

    case = tomllib.loads(download.value.path().read_text())
    assert download.value.suggested_filename == "full-disk.toml"
    assert case["setup"]["capture"] == capture.name
    assert sorted(fact["ids"] for fact in case["expect"]["facts"]) == [
        ["http-0001"],
        ["log-api-0102"],
        ["log-db-0001"],
    ]
