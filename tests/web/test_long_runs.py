"""A run too long for one page says so, and all of it can still be reached and is still sealed."""

import html
import re

import pytest

from agentlab.cases.from_capture import case_for_capture
from agentlab.store import saved_run as saved
from agentlab.web.offline import run_html
from tests.support.browser import Person
from tests.support.captures import failing, ready, write_capture
from tests.support.runs import as_person
from tests.support.workbench import rewrite_an_event, workbench


@pytest.fixture
def long(lab, monkeypatch):
    """Five reads of one record each and an answer, at two steps to a page."""
    monkeypatch.setattr("agentlab.web.run.selection.STEPS_AT_A_TIME", 2)
    capture = write_capture(lab.settings.captures, [ready(0), *map(failing, range(1, 6))])
    case = case_for_capture(capture.name, lab.settings)
    with workbench(lab) as browser, Person(lab, str(browser.base_url), case) as person:
        query = {"limit": 1}
        for _ in range(5):
            page = person.get("/daily/get-http-observations", params=query).json()
            query["cursor"] = page["nextCursor"]
        person.answer("http-0002")
        yield browser, person.address


def listed(page):
    return [int(seq) for seq in re.findall(r'<li id="step-(\d+)"', page)]


def test_every_step_of_a_long_run_is_reached_from_its_page(lab, sql, long):
    browser, address = long
    run_id = address.removeprefix("/runs/")
    everything = [step["seq"] for step in browser.get(f"/api{address}").json()["steps"]]
    page = browser.get(address).text
    assert f"to {len(everything)} of {len(everything)}" in page
    assert "The agent received 5 of the 6 requests" in page

    seen = listed(page)
    while earlier := re.search(r'href="([^"]*)" data-select>Earlier', page):
        page = browser.get(html.unescape(earlier[1])).text
        seen += listed(page)

    assert len(everything) > 5
    assert sorted(set(seen)) == everything == listed(run_html(lab, run_id))
    cited = browser.get(address, params={"record": "http-0002"}).text
    assert listed(cited) == [1, 2] and 'id="record-2-1" class="record" aria-current' in cited

    rewrite_an_event(sql, run_id)

    changed = browser.get(address).text
    assert 1 not in listed(changed) and "Seal mismatch" in changed


def test_a_running_run_is_parsed_only_where_it_differs_from_its_last_view(lab, sql, monkeypatch):
    parsed, read = [], saved.read_event
    monkeypatch.setattr(saved, "read_event", lambda each: parsed.append(each.seq) or read(each))
    with workbench(lab) as browser, as_person(lab) as (started, tools):
        for steps in ([1], [1, 2], [1, 2, 3]):
            tools.get("/get-deployment-state").raise_for_status()
            assert listed(browser.get(f"/runs/{started.id}").text) == steps == parsed

        rewrite_an_event(sql, started.id)
        browser.get(f"/runs/{started.id}").raise_for_status()

    assert parsed == [1, 2, 3, 1, 2, 3]
