"""Exploring from the browser."""

from playwright.sync_api import expect

from agentlab.exploration.report import list_explorations
from agentlab.web.offline import exploration_html
from tests.browser.test_experiments import open_file
from tests.support.applications import write_agent, write_case
from tests.support.browser import audit, verdict


def test_an_exploration_is_launched_followed_resumed_and_read(page, bench, tmp_path, monkeypatch):
    monkeypatch.chdir(bench.folder)
    write_case()
    write_agent()
    bench.with_worker()
    page.goto("/explorations")
    audit(page)
    page.get_by_role("link", name="New exploration").click()
    page.wait_for_url("**/explorations/new")  # Until it has loaded, no script follows the form.
    page.get_by_label("Most runs").fill("4")
    page.get_by_label("Most runs").blur()
    expect(page.locator("#forecast")).to_contain_text("1 task, in at most 4 runs")
    audit(page)

    page.get_by_role("button", name="Start exploring").click()
    expect(verdict(page)).to_have_text("1 finding")
    expect(page.locator("#findings")).to_contain_text("Order A-2 was refunded twice")
    audit(page)
    page.get_by_label("Runs in all").fill("5")
    page.get_by_role("button", name="Go on").click()
    expect(page.locator("#finding")).to_contain_text("limit of 5 runs")
    page.get_by_role("link", name="Lost reply: Harmed, once").click()
    expect(verdict(page)).to_contain_text("Fail")

    open_file(page, tmp_path, exploration_html(list_explorations(bench.lab)[0]))
    audit(page)
