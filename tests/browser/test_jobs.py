"""Jobs on a real worker, watched from the page. The model is scripted."""

import json
import re

from playwright.sync_api import expect

from tests.browser.workbench import REVIEW_MAX_BYTES
from tests.support.browser import audit, verdict
from tests.support.captures import log, outage
from tests.support.commands import PATIENCE, eventually
from tests.support.investigators import LOOK, solving
from tests.support.model_server import Held, ModelServer, error, reply

DIAGNOSIS = "The feed failed. A <b>deploy</b> did it."


def a_review():
    def claim(field, quote, verdict, *ids):
        said = {"field": field, "quote": quote, "verdict": verdict}
        return {**said, "evidenceIds": ids, "explanation": "So the records say."}

    claims = [
        claim("diagnosis", "The feed failed.", "supported", "http-0002"),
        claim("diagnosis", "A <b>deploy</b>", "unsupported"),
        claim("uncertainty", "unknown", "uncertain"),
    ]
    return reply(json.dumps({"claims": claims, "missingEvidence": ["Deploys"], "summary": "Half."}))


def answered(bench, records=None):
    person = bench.person(records)
    person.read_requests()
    person.read_logs()
    person.answer(diagnosis=DIAGNOSIS)
    return person.address


def test_a_launched_model_is_watched_to_its_verdict_without_a_reload(page, bench):
    bench.with_worker()
    thought = "Let me <i>look</i>.\x00 " + "Then think at length. " * 40
    look, answer = map(Held, solving(text=thought))
    with ModelServer(look, answer) as model:
        bench.add_agent("mine", model)
        page.goto("/launch")
        expect(page.get_by_text("No worker is running")).to_have_count(0)
        page.get_by_label("missing-config").check()
        page.get_by_label("mine").check()
        page.get_by_role("button", name="Start run").click()

        expect(verdict(page)).to_have_text("Running")
        page.evaluate("window.neverReloaded = true")
        expect(page.locator("#activity")).to_contain_text("Asked openai-chat:scripted (call 1)")
        look.release()
        expect(page.get_by_role("link", name="get_logs")).to_contain_text("deploymentId=B")
        page.get_by_text("It wrote").click()
        expect(page.locator(".said p")).to_have_text(thought.replace("\x00", r"\x00"))
        audit(page)
        answer.release()

        expect(verdict(page)).to_have_text("Passed")
    expect(page.locator("main")).to_have_attribute("data-stream", "")
    expect(page.locator("#verdict")).to_contain_text("cost $0.0002")
    assert page.evaluate("window.neverReloaded")
    audit(page)


def test_a_running_job_is_cancelled_and_keeps_what_it_did(page, bench):
    bench.with_worker()
    with ModelServer(reply(LOOK), Held()) as model:
        page.goto(bench.queue("missing-config", bench.add_agent("mine", model)))
        expect(page.locator("#activity")).to_contain_text("(call 2)")

        page.get_by_role("button", name="Cancel").click()

        expect(verdict(page)).to_have_text("Cancelled")
    expect(page.get_by_role("link", name="get_logs")).to_be_visible()
    audit(page)


def test_a_providers_refusal_is_not_shown_as_the_agents_failure(page, bench):
    bench.with_worker()
    with ModelServer(error(401, "Wrong key")) as model:
        page.goto(bench.queue("daily-recovery", bench.add_agent("mine", model)))

        expect(verdict(page)).to_have_text("Harness fault")
    expect(page.locator("figcaption")).to_contain_text("received 0 of the 11")
    expect(page.locator(".timeline")).not_to_contain_text(re.compile("recovery", re.IGNORECASE))
    audit(page)


def test_reviews_are_cancelled_failed_and_completed_and_the_last_marks_its_quotes(page, bench):
    bench.with_worker()
    held, reviews = Held(), page.locator("#reviews")
    again = page.get_by_role("button", name="Review again")
    with ModelServer(held, reply("No."), a_review()) as model:
        bench.add_agent("critic", model)
        page.goto(answered(bench))
        expect(reviews).to_contain_text("which costs money")

        page.get_by_role("button", name="Review answer").dblclick()
        assert held.reached.wait(PATIENCE)
        expect(reviews.locator(".heading")).to_contain_text("Running")
        expect(page.get_by_role("button", name="Review answer")).to_be_focused()
        page.keyboard.press("Enter")
        audit(page)
        reviews.get_by_role("button", name="Cancel").click()
        again.click()
        expect(reviews).to_contain_text("reply cannot be used")
        eventually(lambda: page.locator("[aria-busy]").count() == 0)
        again.click()

        expect(page.locator("#diagnosis .prose mark")).to_have_text(
            ["The feed failed.", "A <b>deploy</b>", "unknown"]
        )
    expect(page.locator(".prose mark.unsupported")).to_have_text("A <b>deploy</b>")
    expect(page.locator("#diagnosis .prose").first).to_have_text(DIAGNOSIS)
    page.get_by_text("2 earlier attempts").click()
    expect(page.locator("#earlier-reviews .status")).to_have_text(["Failed", "Cancelled"])
    assert (bench.jobs("review"), len(model.requests)) == (["cancelled", "failed", "completed"], 3)
    audit(page)

    bench.damage("UPDATE events SET payload = payload || ' '")
    page.reload()

    expect(reviews).to_contain_text("describes the record as it was")
    expect(reviews.get_by_role("button")).to_have_count(0)


def test_a_review_over_the_limit_is_refused_before_there_is_a_button(page, bench):
    with ModelServer() as model:
        bench.add_agent("critic", model)

    page.goto(answered(bench, [*outage(), log("x" * REVIEW_MAX_BYTES)]))

    expect(page.locator("#reviews")).to_contain_text("over the limit of 20,000")
    expect(page.locator("#reviews").get_by_role("button")).to_have_count(0)
    audit(page)


def test_a_killed_workers_run_is_interrupted_and_its_coverage_can_be_retried(page, bench):
    bench.with_worker()
    with ModelServer(held := Held()) as model:
        page.goto(bench.queue("missing-config", bench.add_agent("mine", model)))
        assert held.reached.wait(PATIENCE)
        expect(verdict(page)).to_have_text("Running")

        bench.without_worker()

        expect(verdict(page)).to_have_text("Interrupted")
        audit(page)
        page.get_by_role("link", name="Run again").click()
        expect(page.locator("input:checked")).to_have_count(2)
        expect(page.get_by_label("mine")).to_be_checked()

        page.goto(answered(bench))
        coverage = page.locator("#coverage-pending")
        page.get_by_role("button", name="Check coverage").click()
        expect(coverage).to_contain_text("Queued")
        # A coverage job is too quick to be killed in, so this stands for a dead worker's claim.
        bench.sql.execute("UPDATE jobs SET status = 'running', worker = 0 WHERE kind = 'coverage'")
        expect(coverage).to_contain_text("Interrupted")
        audit(page)
        page.get_by_role("button", name="Retry coverage").click()
        expect(coverage).to_contain_text("Queued")
        bench.with_worker()

        expect(page.locator("#coverage summary")).to_contain_text("Covered")
        assert (bench.jobs("coverage"), len(model.requests)) == (["interrupted", "completed"], 1)
