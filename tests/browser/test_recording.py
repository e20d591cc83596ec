"""Recording an outage from the captures page, on a real worker."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import audit, verdict
from tests.support.stacks import own_stack


@pytest.fixture(autouse=True)
def _no_docker(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")


def test_an_outage_is_recorded_from_the_page_and_then_offered_to_an_agent(page, bench, tmp_path):
    # The fault is undone only once this file exists, which holds the page still for a look.
    go_on = tmp_path / "go-on"
    commands = (
        'inject = ["touch", "broken"]\nseconds = 600\nservice = "web"\n'
        f'restore = ["sh", "-c", "until [ -e {go_on} ]; do sleep 0.05; done; rm broken"]'
    )
    spare = "".join(f'\n[faults.{name}]\naction = "none"' for name in ("second", "third"))
    own_stack(bench.folder, edit=('action = "stop"\nservice = "store"', commands + spare))
    page.goto("/captures")
    expect(page.get_by_text("No worker is running")).to_be_visible()
    page.get_by_label("Fault").select_option("network-cut")
    expect(page.locator("#plan")).to_contain_text("which this runtime cannot do")
    page.get_by_label("Stack").select_option("toy")
    expect(page.locator("#plan")).to_contain_text("run the `inject` command in web")
    expect(page.get_by_label("Fault")).to_have_value("store-stopped")
    audit(page)

    page.get_by_role("button", name="Start recording").dblclick()
    expect(verdict(page)).to_have_text("Queued")
    page.reload()
    bench.with_worker()
    try:
        expect(page.locator("[aria-current=step] h2")).to_have_text("Restore")
        expect(page.locator("#phase-3")).to_contain_text("2 requests, 2 failed")
        expect(page.locator("#phase-5")).to_contain_text("To come")
        audit(page)
    finally:
        go_on.touch()

    expect(verdict(page)).to_have_text("Recorded")
    page.get_by_role("link", name="Investigate it").click()
    expect(page.get_by_role("radio", name="toy,")).to_be_checked()
    assert bench.jobs("record") == ["completed"]


def test_uploaded_files_become_a_capture_or_say_what_is_ambiguous(page, errors):
    page.goto("/captures")
    files = {"<b>api.log": b"03/04/2025 10:00:00 ERROR token=hush", "db.log": b"up"}
    page.get_by_label("Log or HAR files").set_input_files(
        [{"name": name, "mimeType": "text/plain", "buffer": text} for name, text in files.items()]
    )
    result = page.locator("#imported")

    page.get_by_role("button", name="Import", exact=True).click()
    expect(result).to_contain_text("ambiguous")
    errors.clear()
    page.get_by_label("Date order").select_option("dmy")
    page.get_by_role("button", name="Import", exact=True).click()

    for said in ("2 log records", "<b>api.log", "03 Apr 2025", "namedSecret 1", "UTC was assumed"):
        expect(result).to_contain_text(said)
    expect(page.locator("#captures")).to_contain_text(result.get_by_role("link").inner_text())
    audit(page)
