import json

import pytest

from agentlab.core.errors import BadInput
from agentlab.trials.inspection import promote_in_trial
from agentlab.trials.lifecycle import reset_trial
from agentlab.trials.report import report_trial
from agentlab.trials.verification import verify_trial
from tests.support.runs import as_person, run

TO_A = {"targetDeploymentId": "A"}


def latest(lab):
    return report_trial(lab, "latest").runs[-1]


def tally(tools):
    """Every response from here on, each of which knows its request."""
    seen = []
    tools.event_hooks["response"].append(lambda response: seen.append(response) or response.read())
    return seen


def on_the_wire(seen):
    sent = sum(len(each.request.url.query) + len(each.request.content) for each in seen)
    return len(seen), sent, sum(len(each.content) for each in seen)


def test_calls_are_counted_by_kind_and_fate_and_http_by_what_really_travelled(lab):
    keyed = {**TO_A, "idempotencyKey": "once"}
    with as_person(lab) as (_, tools):
        seen = tally(tools)
        tools.get("")
        tools.get("/get-logs", params={"deploymentId": "B"})
        tools.get("/get-logs", params={"deploymentId": "Zoë"})
        for order in ({**TO_A, "expectedRevision": 1}, keyed, keyed):
            tools.post("/rollback-deployment", json=order)
        verify_trial(lab, "latest")
        before, frozen = list(seen), latest(lab)
        tools.get("")
        tools.get("/get-deployment-state")

    calls = frozen.costs.tool_calls
    assert calls.model_dump(exclude={"seconds"}) == {
        "total": 5,
        "reads": 2,
        "writes": 3,
        "checks": 0,
        "failures": 2,
        "retriesAfterRejection": 1,
        "revisionConflicts": 1,
        "exactReplays": 1,
    }
    assert 0 < calls.seconds <= frozen.wall_seconds
    assert tuple(dict(frozen.costs.http).values()) == on_the_wire(before)
    assert frozen.costs.visible.output_bytes == on_the_wire(before[1:])[2]
    assert (latest(lab).costs, latest(lab).after.total) == (frozen.costs, 1)


def test_mcp_counts_its_whole_exchange_as_http_and_only_its_text_as_seen(lab, staged):
    with as_person(lab, staged) as (_, tools):
        seen, url = tally(tools), str(tools.base_url).replace("/api/tools/", "/mcp")
        accept = {"Accept": "application/json, text/event-stream"}
        for method, params in (("tools/list", {}), ("tools/call", {"name": "list_orders"})):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            tools.post(url, json=message, headers=accept).raise_for_status()

    costs = latest(lab).costs
    text = seen[1].json()["result"]["content"][0]["text"]
    assert "Café" in text
    assert (costs.tool_calls.total, costs.visible.output_bytes) == (1, len(text.encode()))
    assert tuple(dict(costs.http).values()) == on_the_wire(seen)


def test_the_commands_take_a_trial_through_its_stages(lab, staged, agentlab):
    with as_person(lab, staged) as (_, tools):
        token = tools.headers["Authorization"].split()[1]
        access = {"AGENTLAB_URL": str(tools.base_url), "AGENTLAB_TOKEN": token}
        assert agentlab("trial", "next", "latest").code == 1
        printed = agentlab("tool", "call", "refund", '{"order_id": "A", "cents": 5}', **access)
        assert "+ 5" in agentlab("trial", "diff", "latest").stdout
        verified = agentlab("trial", "verify", "latest")
        assert (verified.code, "trial next" in verified.stdout) == (0, True)
        assert agentlab("trial", "next", "latest", "--json").json["prompt"].startswith("Stage 2")

    first = report_trial(lab, "latest").runs[0].costs
    assert first.visible.output_bytes == len(printed.stdout.encode())
    assert (first.tool_calls.total, first.http.round_trips) == (1, 2)
    assert "stage 2 of 2" in agentlab("trial", "report", "latest").stdout


def change_in_the_database(lab, sql):
    [(state,)] = sql.execute("SELECT state FROM trials")
    sql.execute(
        "UPDATE trials SET state = %s", [json.dumps({**json.loads(state), "logs": []}).encode()]
    )


@pytest.mark.parametrize(
    "meddle", [lambda lab, _: promote_in_trial(lab, "latest"), change_in_the_database]
)
def test_a_change_outside_the_tools_keeps_a_run_out_of_comparisons(lab, sql, meddle):
    with as_person(lab) as (first, tools):
        meddle(lab, sql)
        tools.get("/get-deployment-state")
        second = reset_trial(lab, "latest").run_id
        tools.post("/rollback-deployment", json=TO_A)
        verify_trial(lab, "latest")

    report = report_trial(lab, "latest", run=second, against=first.id)

    assert (report.comparison.run.mixed, report.comparison.other.mixed) == (False, True)
    assert report.comparison.differences is None


def test_only_runs_of_one_case_version_are_compared(lab):
    reference, stranger = run(lab, "plain-rollback").header, run(lab, "missing-config").header
    with as_person(lab) as (_, tools):
        tools.post("/rollback-deployment", json=TO_A)
        with pytest.raises(BadInput, match="not finished"):
            report_trial(lab, "latest", against=reference.id)
        verify_trial(lab, "latest")

    compared = report_trial(lab, "latest", against=reference.id).comparison

    assert compared.other.agent.kind == "rule-based"
    assert compared.differences["toolCalls"]["reads"] == -compared.other.costs.tool_calls.reads < 0
    with pytest.raises(BadInput, match=r"plain-rollback version .* and missing-config"):
        report_trial(lab, "latest", against=stranger.id)
