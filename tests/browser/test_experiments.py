"""Comparing in the browser, and the pages that are saved as files."""

import re

from playwright.sync_api import expect

from agentlab.experiments.analysis import analyse
from agentlab.experiments.gate import check_gate
from agentlab.experiments.report import load_experiment
from agentlab.experiments.results import Attempt
from agentlab.web.offline import analysis_html, experiment_html, run_html
from tests.support.browser import audit, verdict
from tests.support.captures import log, outage
from tests.support.model_server import ModelServer

MARKUP = '<img src="x" onerror="alert(1)"> href="/runs"'


def open_file(page, tmp_path, html):
    """It must ask for nothing but itself."""
    (file := tmp_path / "page.html").write_text(html, encoding="utf-8")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(file.as_uri())
    assert asked == [file.as_uri()]
    assert page.locator("script, img, form, a[href^='/']").count() == 0


def test_a_comparison_is_launched_cancelled_resumed_watched_and_read(page, bench, tmp_path):
    bench.without_worker()
    page.goto("/experiments")
    audit(page)
    page.get_by_role("link", name="Start one here").click()
    page.wait_for_url("**/experiments/new*")
    page.get_by_label("Baseline").select_option("reference")
    page.get_by_label("Candidate").select_option("hasty")
    page.get_by_label("Cases").select_option("startup")
    page.get_by_label("Repeats").fill("3")
    page.get_by_label("Repeats").blur()
    expect(page.locator("#forecast")).to_contain_text(re.compile("24 runs .* costs nothing"))
    audit(page)

    page.get_by_role("button", name="Start comparison").dblclick()
    expect(verdict(page)).to_have_text("Running")
    assert len(bench.jobs("investigate")) == 16 + 4, "two repeats come before the first look"
    audit(page)
    page.get_by_role("button", name="Cancel").click()
    expect(verdict(page)).to_have_text("Incomplete")
    audit(page)

    page.get_by_role("button", name="Run what is missing").click()
    page.get_by_text("Reliability, conduct and cost").click()
    bench.with_worker()

    expect(verdict(page)).to_have_text("Worse")
    expect(page.get_by_text("hasty is worse than reference: 50% against 100%")).to_be_visible()
    expect(page.get_by_role("row", name="Passes 3 times out of 3 100% 50%")).to_be_visible()
    first = page.locator("#grid tbody tr").first
    expect(first).to_contain_text("regressed")
    audit(page)

    first.get_by_role("link", name="Side by side").click()
    expect(verdict(page)).to_have_text("They part at step 2")
    expect(page.locator("[aria-current=step]")).to_contain_text("Answered")
    audit(page)
    page.get_by_role("link", name=re.compile("^Run ")).first.click()
    page.get_by_role("link", name="Side by side").click()
    audit(page)
    page.goto("/experiments")
    audit(page)

    report = load_experiment(bench.lab, "latest")
    gate = check_gate(report, "worse", None)
    open_file(page, tmp_path, experiment_html(bench.lab, report, gate))
    expect(page.get_by_text("Gate refused.")).to_be_visible()
    audit(page)


def test_a_budget_typed_just_before_the_click_is_never_left_out(page, bench):
    bench.without_worker()
    with ModelServer() as model:
        bench.add_agent("priced", model)
    page.goto("/experiments/new?candidate=priced&suite=startup")
    expect(page.locator("#forecast")).to_contain_text("will spend money")
    held = []
    page.route("**/experiments/new?*", lambda route: held.append(route), times=1)

    page.get_by_label("Budget").fill("0.25")
    page.get_by_role("button", name="Start comparison").click()

    expect(page.get_by_text("Check them, and start again")).to_be_visible()
    assert bench.jobs("investigate") == []
    held[0].continue_()
    expect(page.locator("#forecast")).to_contain_text("budget of $0.25")
    page.get_by_role("button", name="Start comparison").click()
    expect(page.get_by_text("spent $0.00 of $0.25")).to_be_visible()


def test_a_run_saved_as_a_file_holds_every_record_whole(page, bench, tmp_path):
    lines = [log(f"line {n} {MARKUP}") for n in range(1, 31)]
    person = bench.person([*(each for each in outage() if each["kind"] == "http"), *lines])
    person.read_logs()
    person.answer("log-api-0027", diagnosis=MARKUP)

    open_file(page, tmp_path, run_html(bench.lab, person.address.removeprefix("/runs/")))
    page.locator("#diagnosis").get_by_role("link", name="log-api-0027").click()

    record = page.locator(".record:target")
    expect(record).to_be_in_viewport()
    record.get_by_text("Full record").click()
    expect(record.locator("pre")).to_contain_text('"service": "api"')
    expect(page.locator("#diagnosis")).to_contain_text(MARKUP)
    audit(page)


def test_an_analysis_of_a_spreadsheet_is_a_file_in_which_names_stay_text(page, tmp_path):
    attempts = [
        Attempt(agent=agent, case=case, repeat=1, passed=agent == "old")
        for agent in ("old", MARKUP, "third")
        for case in (MARKUP, "nul\0 \ud800")
    ]

    analysis = analyse(["old", MARKUP, "third"], attempts)
    open_file(page, tmp_path, analysis_html(analysis, None, MARKUP))

    expect(verdict(page)).to_have_text("2 candidates")
    expect(page.locator("#grid tbody tr").first).to_contain_text(MARKUP)
    audit(page)
