"""The launch form, with no worker: what it says, and that one wish is one job."""

import re
from contextlib import suppress

from playwright.sync_api import Error, expect

from tests.support.browser import audit, verdict
from tests.support.captures import write_capture
from tests.support.commands import eventually
from tests.support.model_server import ModelServer

A_RUN = re.compile(r"/runs/[0-9a-f-]{36}$")


def start(page):
    return page.get_by_role("button", name="Start run")


def test_the_form_says_what_costs_money_what_is_damaged_and_that_no_worker_runs(page, bench):
    sound, damaged = (write_capture(bench.lab.settings.captures) for _ in range(2))
    (damaged / "evidence.jsonl").write_text("")
    with ModelServer() as model:
        bench.add_agent("priced", model)
        bench.add_agent("unpriced", model, priced=False)
    page.goto("/launch")

    expect(page.get_by_text("No worker is running")).to_contain_text("agentlab-worker")
    expect(page.get_by_label(sound.name)).to_have_accessible_name(re.compile("4 requests, 1 log"))
    expect(page.get_by_label(damaged.name)).to_be_disabled()
    expect(page.get_by_text("does not match its hash")).to_be_visible()
    expect(page.locator("#cost")).to_contain_text("costs nothing")
    page.get_by_label("unpriced").check()
    expect(page.locator("#cost")).to_contain_text("may spend money")
    page.locator("[value=priced]").check()
    expect(page.locator("#cost")).to_contain_text(re.compile(r"will spend money .* \$1\.00"))
    audit(page)


def test_a_double_click_and_a_reload_start_one_job_which_can_be_cancelled_while_queued(page, bench):
    page.goto("/launch?case=missing-config&agent=hasty")

    start(page).dblclick()
    expect(page).to_have_url(A_RUN)
    page.reload()

    expect(verdict(page)).to_have_text("Queued")
    expect(page.get_by_text("No worker is running")).to_be_visible()
    assert bench.jobs("investigate") == ["queued"]
    audit(page)

    page.get_by_role("button", name="Cancel").click()

    expect(verdict(page)).to_have_text("Cancelled")
    expect(page.get_by_text("The agent never started")).to_be_visible()
    audit(page)


def test_trying_again_after_a_lost_reply_and_a_reload_finds_the_same_job(page, bench, errors):
    page.route("**/api/jobs", lambda route: route.fetch() and route.abort(), times=1)
    page.goto("/launch")

    start(page).click()
    expect(page.get_by_role("status")).to_contain_text("safe to try again")
    assert "ERR_FAILED" in errors.pop()
    assert bench.jobs("investigate") == ["queued"]
    audit(page)
    page.reload()
    start(page).click()

    expect(page).to_have_url(A_RUN)
    assert bench.jobs("investigate") == ["queued"]


def reloaded(page):
    """Chromium aborts a reload that meets the end of another navigation."""
    with suppress(Error):
        return page.reload()


def test_a_launch_is_repeated_only_once_its_run_has_been_shown(page, bench):
    never_arrived = []
    # A 204 leaves the browser on the form, as does giving up on a slow page.
    page.route(A_RUN, lambda route: never_arrived.append(route.fulfill(status=204)), times=1)
    page.goto("/launch")
    start(page).click()
    eventually(lambda: page.title() and never_arrived)

    eventually(lambda: reloaded(page))
    start(page).click()
    page.wait_for_url(A_RUN)
    assert bench.jobs("investigate") == ["queued"]

    page.go_back()
    start(page).click()
    page.wait_for_url(A_RUN)
    assert bench.jobs("investigate") == ["queued", "queued"]


def test_a_refused_launch_says_why_and_the_form_works_again(page, bench, errors):
    capture = write_capture(bench.lab.settings.captures)
    page.goto(f"/launch?capture={capture.name}")
    (capture / "evidence.jsonl").write_text("")

    start(page).click()
    expect(page.get_by_role("status")).to_contain_text("is invalid")
    assert "422" in errors.pop()
    page.get_by_label("no-logs").check()
    start(page).click()

    expect(page).to_have_url(A_RUN)


def test_your_own_captures_come_first_and_the_bundled_ones_after_the_cases(page, bench):
    own = write_capture(bench.lab.settings.captures)

    page.goto("/launch")

    expect(page.locator(".group")).to_have_text(["Captures", "Cases", "Bundled captures"])
    expect(page.get_by_label(own.name)).to_be_checked()
