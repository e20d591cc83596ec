"""A repair in the browser, from the click that captures it to its receipt."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Semaphore

from playwright.sync_api import expect

from agentlab.repairs.history import load_repair
from agentlab.repairs.promotion import promote
from agentlab.repairs.receipts import verify_receipt
from tests.support import repairs
from tests.support.browser import audit, verdict
from tests.support.commands import PATIENCE
from tests.support.model_server import ModelServer

MARKUP = '<img src="x" onerror="alert(1)">' + "w" * 200


def watch_a_try(page, lab, repair):
    """Each stage waits until the page has shown it."""
    shown, run_experiment = Semaphore(0), repairs.experiment_runner(lab)

    def paused(admit):
        run_experiment(lambda worker: (admit(worker), shown.acquire(timeout=PATIENCE)))

    with ThreadPoolExecutor(1) as pool:
        trying = pool.submit(repairs.validate, lab, repair, run_experiment=paused)
        expect(page.get_by_text("0 of 3 validation runs judged")).to_be_visible()
        shown.release()
        expect(page.get_by_text("0 of 10 holdout runs judged")).to_be_visible()
        expect(verdict(page)).to_have_text("Validating")
        audit(page)
        shown.release()
        trying.result()


def test_a_repair_is_captured_watched_signed_and_promoted(page, context, bench, monkeypatch):
    lab = bench.lab
    monkeypatch.chdir(bench.folder)
    page.goto("/runs")
    page.get_by_role("link", name="Repairs").click()
    expect(page.get_by_text("No repairs yet")).to_be_visible()
    audit(page)

    with ModelServer(repairs.obedient) as server:
        repairs.write_project(server)
        page.goto(f"/runs/{repairs.failed_run(lab).header.id}")
        page.get_by_role("button", name="Capture a repair").dblclick()
        expect(verdict(page)).to_have_text("Captured")
        expect(page.get_by_text("seen once")).to_be_visible()

        repair = repairs.moved(lab, load_repair(lab, "latest"), "triaged")
        repairs.propose(lab, repair, marked=MARKUP, good=repairs.GOOD)
        expect(verdict(page)).to_have_text("Ready to validate")
        page.locator("summary", has_text="Change to").first.press("Enter")
        watch_a_try(page, lab, repair)

    expect(verdict(page)).to_have_text("Held for review")
    expect(page.locator("ins", has_text="Read the logs")).to_be_visible()
    expect(page.locator("ins", has_text=MARKUP)).to_be_visible()
    expect(page.get_by_role("link", name="Open the holdout")).to_have_count(0)
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator("main").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Copied.")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == f"agentlab repair accept {repair.id[:8]} --reviewer-key ~/.ssh/id_ed25519"

    page.get_by_role("link", name="Repairs").click()
    repairs.captured(lab, summary=MARKUP, severity="P0")
    promote(lab, repairs.sign(lab, repair).id)
    card = page.get_by_role("region", name="Promoted 1").get_by_role("link")
    expect(card).to_be_visible()
    audit(page)
    card.press("Enter")

    expect(verdict(page)).to_have_text("Promoted")
    expect(page.get_by_role("link", name="Open the holdout")).to_be_visible()
    page.locator("details").evaluate_all("all => all.forEach((each) => (each.open = true))")
    audit(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download receipt").click()
    receipt = json.loads(Path(download.value.path()).read_bytes())
    assert verify_receipt(receipt, lab.keyring).integrity.status == "verified"

    bench.damage("UPDATE repair_entries SET payload = payload || ' ' WHERE kind = 'accepted'")
    expect(verdict(page)).to_have_text("Tampered")
    expect(page.get_by_role("alert")).to_have_text(re.compile("Seal mismatch"))
