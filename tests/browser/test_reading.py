"""Reading a finished run: from its verdict to the record that explains it."""

import json
import re

from playwright.sync_api import expect

from tests.support.browser import PHONE, audit, verdict
from tests.support.captures import failing, log, outage, ready, request
from tests.support.runs import run

SELECTED = ".record[aria-current]"
MARKUP = '<img src=x onerror="document.title=1"></pre><script>throw 1</script>{{ 7*7 }}'
ODD = f"{MARKUP} \x00 \ud800 \u202e " + "w" * 300
SPELT = rf"{MARKUP} \x00 \ud800 \u202e www"


def hasty(bench):
    return f"/runs/{run(bench.lab, 'daily-recovery', 'hasty').header.id}"


def citing(bench, *cited):
    """A run that received two requests, and then 70 log lines in one call."""
    person = bench.person([ready(0), failing(1), *(log(f"Line {n}") for n in range(1, 71))])
    person.read_requests()
    person.read_logs(limit=100)
    person.answer(*cited)
    return person.address


def chip(page, record_id):
    return page.locator("#diagnosis").get_by_role("link", name=record_id)


def tab_to(page, target):
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element.matches(':focus-visible')"):
            return
    raise AssertionError(f"Tab never reached {target}")


def test_a_citation_leads_past_the_first_20_records_to_an_address_that_can_be_shared(page, bench):
    address = citing(bench, "log-api-0047")
    page.goto(address)

    chip(page, "log-api-0047").click()
    expect(page.locator(SELECTED)).to_contain_text("Line 47")
    expect(page.locator(SELECTED)).to_be_in_viewport()
    expect(page.locator(".record")).to_have_count(60)
    audit(page)
    page.locator(SELECTED).get_by_role("link", name="Open full record").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator("dt")).to_contain_text(["id", "message", "service", "timestamp"])
    assert json.loads(dialog.locator(".code").inner_text())["message"] == "Line 47"

    shared = page.context.new_page()
    shared.goto(page.url)
    expect(shared.locator("dialog:modal")).to_contain_text("Line 47")
    audit(shared)
    shared.get_by_role("link", name="Close", exact=True).click()
    expect(shared.locator(SELECTED)).to_be_in_viewport()

    page.go_back()
    expect(dialog).to_have_count(0)
    expect(page.locator(SELECTED)).to_contain_text("Line 47")
    page.go_back()
    expect(page).to_have_url(address)
    expect(page.locator(".record")).to_have_count(0)


def test_a_call_opens_20_records_at_a_time_in_a_panel_that_closes(page, bench):
    page.goto(citing(bench))

    page.get_by_role("link", name="get_daily_logs").click()
    for shown in (20, 40, 60):
        expect(page.locator(".record")).to_have_count(shown)
        page.get_by_role("link", name=f"({shown} of 70 shown)").click()
    expect(page.locator(".record")).to_have_count(70)
    page.get_by_role("link", name="Close activity").click()
    expect(page.locator("#activity")).to_be_hidden()
    page.reload()
    audit(page)

    chip(page, "http-0002").click()
    expect(page.locator(SELECTED)).to_contain_text("GET /feed -> 503")


def test_a_citation_that_was_never_received_says_so(page, bench):
    page.goto(citing(bench, "log-api-9999"))

    expect(chip(page, "log-api-9999")).to_contain_text("never received")
    chip(page, "log-api-9999").click()

    expect(page.get_by_role("dialog")).to_contain_text("Cited, but never received")
    audit(page)
    page.mouse.click(5, 5)
    expect(page.locator("dialog")).to_have_count(0)


def test_hasty_is_seen_to_stop_before_the_recovery_which_is_one_click_away(page, bench):
    page.goto(hasty(bench))

    expect(verdict(page)).to_have_text("Failed")
    expect(page.locator("figcaption")).to_contain_text("none from the recovery")
    stop, recovery = (page.locator(f".landmark.{name} line") for name in ("stop", "recovery"))
    assert stop.bounding_box()["x"] + 300 < recovery.bounding_box()["x"]
    expect(page.locator("details[open] h2")).to_have_text(["Outcome", "Coverage"])
    expect(page.locator("#checks").get_by_text("In recording; not retrieved")).to_have_count(2)
    audit(page)

    page.locator("#verdict").get_by_role("link", name="http-0029").click()
    expect(page.get_by_role("dialog")).to_contain_text("In recording; not retrieved")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    page.locator("#mark-http-0008 rect").click()
    expect(page.locator(SELECTED)).to_contain_text("GET /feed -> 500")


def test_on_a_phone_in_the_dark_a_citation_comes_into_view(page, bench):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    page.goto(citing(bench, "log-api-0047"))
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 17, 20)")

    chip(page, "log-api-0047").click()

    expect(page.locator(SELECTED)).to_be_in_viewport(ratio=0.9)


def test_the_keyboard_alone_reaches_a_run_its_timeline_and_its_records(page, bench):
    hasty(bench)
    page.goto("/runs")
    press, focus = page.keyboard.press, page.locator(":focus")

    tab_to(page, page.get_by_role("link", name="daily-recovery"))
    press("Enter")
    page.wait_for_url(re.compile("/runs/."))
    tab_to(page, page.locator("#mark-http-0002"))
    press("ArrowRight")
    press("ArrowDown")
    expect(focus).to_have_id("mark-http-0008")
    press("Tab")
    expect(focus).to_contain_text("Task")
    press("Enter")
    expect(page.locator("#task .prose")).to_be_visible()
    tab_to(page, chip(page, "http-0008"))
    press("Enter")
    expect(page.locator(SELECTED)).to_be_focused()
    press("Tab")
    press("Enter")
    expect(page.locator("dialog :focus")).to_have_text("Close")
    press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    expect(focus).to_have_text("Open full record http-0008")


def test_markup_nul_and_lone_surrogates_stay_text(page, bench):
    person = bench.person([*outage(), log(ODD), request(4, 500, ODD, id='"><i>')])
    person.read_requests()
    person.read_logs()
    person.answer("log-api-0002", ODD, diagnosis=ODD, uncertainty=ODD)
    page.goto(person.address)

    expect(page.locator("#diagnosis .prose")).to_contain_text([SPELT, SPELT])
    chip(page, "log-api-0002").click()
    expect(page.locator(SELECTED)).to_contain_text(SPELT)
    audit(page)
    chip(page, "<img").click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    audit(page)
    for address in (person.address, f"/captures/{person.capture_id}"):
        page.goto(f"{address}?record=log-api-0002&full=1")
        expect(page.locator("dialog dd").filter(has_text=SPELT)).to_have_count(1)
        expect(page.locator("main :is(img, script)")).to_have_count(0)
    page.goto("/runs")
    expect(page.locator(".reason")).to_contain_text("<img src=x")


def test_a_mismatch_is_announced_first_and_no_check_is_shown_as_passed(page, bench):
    address = hasty(bench)
    bench.damage("UPDATE events SET payload = payload || ' ' WHERE seq = 1")

    page.goto(address)

    expect(page.locator("#verdict > :first-child")).to_have_role("alert")
    expect(page.get_by_role("alert")).to_contain_text("Its events were changed")
    expect(verdict(page)).to_have_text("Tampered")
    expect(page.locator("#evidence-failing .good, #activity .good")).to_have_count(0)
    audit(page)


def test_a_damaged_run_is_shown_whatever_garbage_is_in_it(page, bench):
    saved = run(bench.lab, "daily-recovery", "hasty")
    receipt, result = map(json.loads, (saved.record.events[0].payload, saved.record.run.result))
    nested = json.loads("[" * 400 + "]" * 400)
    record = {"id": "http-0008", "kind": "http", "startedAt": 5, "response": [], "x": nested}

    def event(**changes):
        forged = json.dumps({**receipt, **changes}).encode()
        return "UPDATE events SET payload = %s WHERE seq = 1", forged

    def answer(**fields):
        return "UPDATE runs SET result = %s", json.dumps({**result, "answer": fields}).encode()

    for damage in (
        event(input=[ODD], tool=ODD, body={"observations": [record], "nextCursor": 5}),
        event(status=400, body={"error": {"code": [1]}, "x": nested}),
        answer(diagnosis={"a": None}, uncertainty=None, evidenceIds=5, availability={ODD: ODD}),
        ("UPDATE runs SET started_at = 'infinity', agent_kind = '', capture_id = %s", MARKUP),
        (r"UPDATE assessments SET body = '\xff'",),
        (r"UPDATE runs SET result = '\xff'",),
        (r"UPDATE events SET payload = '\x00'",),
        ("DELETE FROM files",),
    ):
        bench.damage(*damage)

        assert page.goto(f"/runs/{saved.header.id}?record=http-0008&full=1").ok, damage
        expect(page.locator("[role=alert]")).to_contain_text("Seal mismatch")
    audit(page)
    page.goto("/runs")
    expect(page.locator("tbody")).to_contain_text("Tampered")
