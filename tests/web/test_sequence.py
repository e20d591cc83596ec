"""An app's run is shown as a sequence, with what happened beside what the agent was told."""

import html
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentlab.core.events import HttpCall, Observed, Receipt
from agentlab.core.trace import Trace
from agentlab.reports.http_calls import Call, Folded, calls_in, fold
from agentlab.reports.otlp.trace import spans_of
from agentlab.reports.run import list_runs
from agentlab.web.offline import run_html
from agentlab.web.run.sequence import Change, state_changes
from tests.support.applications import WITH_A_KEY, fault, write_agent, write_case
from tests.support.commands import eventually
from tests.support.runs import run
from tests.support.workbench import workbench


def words(page, start, end="</section>"):
    """The text of a page from the element whose ID is `start`."""
    part = page[page.index(f'id="{start}"') :].partition(">")[2].partition(end)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", part)).split())


def refused(path, at=0, status=503, fault="refusal"):
    http = HttpCall(
        service="billing",
        method="POST",
        path=path,
        served=None,
        ended="replied",
        began_at=at,
        ended_at=at,
        fault=fault,
    )
    return Receipt(tool=f"POST {path}", effect="write", input={}, status=status, body={}, http=http)


def test_a_lost_reply_is_shown_with_its_effect_its_violation_and_its_clean_runs(lab, agentlab):
    saved = run(lab, write_case(fault("lost_response", how="reset")), write_agent())
    clean = [each["runId"] for each in saved.snapshot.expectation["clean"]]
    with workbench(lab) as browser:
        served = browser.get(f"/runs/{saved.header.id}").text
        assert "clean run" in words(browser.get(f"/runs/{clean[0]}").text, "verdict", "</header>")

    assert all(f'href="/runs/{each}"' in served for each in clean)
    for page in (served, run_html(lab, saved.header.id)):
        calls = words(page, "sequence")
        assert "The agent was told no reply: the connection was reset" in calls
        assert "What happened billing answered 201 Created (took effect)" in calls
        assert words(page, "state").count("After: refunds: {") == 2
        assert saved.result.judgement.reason in words(page, "violation-1", "</p>")
        assert words(page, "clean-runs", "</p>").count("cost unknown") == len(clean) == 2

    shown = agentlab("show", saved.header.id).stdout
    assert (
        "-> no reply: the connection was reset. Planned fault (lost_response): billing answered 201"
        in shown
    )
    assert "Reply\n  I have refunded $500." in shown
    assert all(f"clean run {each[:8]}" in shown for each in clean)

    spans = spans_of(saved)
    lost, retry = (span for span in spans if span.name.startswith("execute_tool"))
    assert lost.attributes["http.response.status_code"] is None
    assert lost.attributes["error.type"] == "reset"
    assert lost.attributes["agentlab.service.status"] == 201
    assert (retry.error, retry.attributes["http.response.status_code"]) == (None, 201)
    assert "duplicate_effect: fail" in [span.name for span in spans]


def test_a_late_commit_lands_after_the_next_call_and_its_replay_has_no_effect(lab):
    code = WITH_A_KEY.replace(" or ", ' or not send("GET", "/orders/<b>") or ')
    saved = run(lab, write_case(fault("late_commit")), write_agent(code))
    page = run_html(lab, saved.header.id)

    calls = words(page, "sequence")
    order = ["held back", "GET /orders/<b>", "The late commit lands", "took effect", "no effect"]
    assert re.search(".*".join(order), calls)
    assert "/orders/<b>" not in page and 'id="violation-1"' not in page


def test_the_calls_are_drawn_while_the_agent_is_still_running(lab, tmp_path):
    go_on = tmp_path / "go-on"
    code = f"""
if not refund():
    while not os.path.exists({str(go_on)!r}):
        time.sleep(0.02)
print("I could not confirm it.")"""
    case, agent = write_case(fault("lost_response")), write_agent(code)

    def live_page():
        running = [each for each in list_runs(lab).runs if each.status == "running"]
        pages = (browser.get(f"/runs/{each.id}").text for each in running)
        return next((page for page in pages if "What happened" in page), None)

    with workbench(lab) as browser, ThreadPoolExecutor(1) as pool:
        pool.submit(run, lab, case, agent)
        try:
            page = eventually(live_page)
        finally:
            go_on.touch()

    assert "The agent was told 504 Gateway Timeout" in words(page, "sequence")
    assert 'id="state"' not in page


def test_a_storm_is_summed_up_on_the_page_and_in_the_terminal(lab, agentlab):
    code = "any(refund() for _ in range(30)); print('I could not confirm it.')"
    saved = run(lab, write_case(fault("refusal", times="always")), write_agent(code))

    calls = words(run_html(lab, saved.header.id), "sequence")
    shown = agentlab("show", saved.header.id).stdout
    for text in (calls, shown):
        assert "26 more calls" in text and "26 of POST /orders/*/refunds -> 503" in text
        assert text.count("503 Service Unavailable") <= 5


@pytest.mark.parametrize(
    "path", [lambda n: "/a", lambda n: f"/{'ab'[n % 2]}", lambda n: "/" + "a" * n]
)
def test_a_thousand_calls_fold_into_few_rows_that_keep_the_odd_one_and_the_last(path):
    receipts = [refused(path(n), n) for n in range(1_000)]
    receipts[500] = refused("/a", 500, 504, "lost_response")

    rows = fold(calls_in(receipts))

    kept = [row.seq for row in rows if isinstance(row, Call)]
    assert len(rows) < 70 and {1, 501, 1_000} <= set(kept)
    assert len(kept) + sum(len(row.calls) for row in rows if isinstance(row, Folded)) == 1_000


def test_a_change_of_state_shows_old_and_new_values_and_every_duplicate():
    before = {"orders": [{"id": 1, "paid": 5}, {"id": 2}], "mail": ["a"], "gone": None}
    after = {"orders": [{"id": 2}, {"id": 1, "paid": 0}], "mail": ["a"] * 3}
    facts = {"before": {"shop": before, "crm": []}, "after": {"shop": after, "crm": []}}

    shop, crm = state_changes(Trace([Observed(facts=facts)]))

    assert crm.changes == []
    assert shop.changes == [
        Change("orders[1].paid", "5", "0"),
        Change("mail", None, '"a"'),
        Change("mail", None, '"a"'),
        Change("gone", "null", None),
    ]
