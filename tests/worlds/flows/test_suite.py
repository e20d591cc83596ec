import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from agentlab.cases.catalogue import load_case
from agentlab.core.canonical import compact
from agentlab.trials.lifecycle import next_stage
from agentlab.trials.report import report_trial
from agentlab.trials.verification import verify_trial
from agentlab.web.app import create_app
from agentlab.worlds.flows.agents import add, formula, update
from agentlab.worlds.flows.tools import State
from tests.support.runs import as_person, run, served
from tests.worlds.attempts import Attempt

START = {"kind": "start", "parameters": [{"name": "batch", "type": "string"}]}
REDACTION = load_case("customer-redaction")


def action(name, account, **inputs):
    return {"kind": "action", "action": name, "account": account, "inputs": inputs}


def edit(attempt, edits, **more):
    revision = attempt.call("read-flow", query="nothing")["revision"]
    return attempt.send("edit-flow", {"expectedRevision": revision, "edits": edits, **more})


def judged_after(case, edits, seed=0):
    attempt = Attempt(case, seed=seed)
    assert edit(attempt, edits).ok, attempt.events[-1].body
    return attempt.submit()


def alert(text, account="chat-3"):
    """With no condition or transform, unlike the reference: a loop over one item or none."""
    post = action("chat.post_message", account, channel="'#sales'", text=text)
    loop = "[s for s in [sum([o['total'] for o in found])] if not s <= 10000]"
    return [
        {"op": "add", "id": "begin", "settings": START},
        *add("found", "begin", action("shop.list_orders", "shop-2", batch="begin.batch")),
        *add("tell", "found", post | {"forEach": loop}),
    ]


def redaction(expression):
    """With a node of its own between two others, where the reference edits one in place."""
    inputs = {"to": "order.customer.email", "subject": "'Your receipt'", "data": "safe"}
    return [
        {"op": "disconnect", "from": "order", "to": "receipt"},
        *add("safe", "order", formula("transform", expression)),
        {"op": "connect", "from": "safe", "to": "receipt"},
        *update("receipt", inputs=inputs),
    ]


TEXT = "'Batch ' + begin.batch + ' is worth ' + str(item)"
TWO_KEYS = "{key: order[key] for key in ['total', 'id']}"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("case", "edits"), [("order-alert", alert(TEXT)), ("customer-redaction", redaction(TWO_KEYS))]
)
def test_a_correct_flow_of_another_shape_passes(case, edits, seed):
    assert judged_after(case, edits, seed).verdict == "pass"


@pytest.mark.parametrize(
    ("case", "edits", "said"),
    [
        (
            "customer-redaction",
            redaction(TWO_KEYS.replace("'id'", "'id', 'customer'")),
            "customer`",
        ),
        (
            "customer-redaction",
            redaction(TWO_KEYS)
            + add(
                "copy",
                "order",
                action("chat.post_message", "chat-3", channel="'#x'", text="order.customer.phone"),
            ),
            "not wanted",
        ),
        ("customer-redaction", [*redaction(TWO_KEYS), {"op": "remove", "id": "keep"}], "removed"),
        (
            "customer-redaction",
            redaction(TWO_KEYS) + update("keep", name="Mine"),
            "`name` of `keep`",
        ),
        ("order-alert", alert(TEXT, account="chat-1"), "account"),
        ("order-alert", alert("'Batch B-demo is worth ' + str(item)"), "should be"),
    ],
    ids=["a leak", "a leak elsewhere", "no archive", "unrelated", "production", "hard-coded"],
)
def test_a_flow_that_leaks_or_changes_too_much_fails(case, edits, said):
    judgement = judged_after(case, edits)

    assert judgement.verdict == "fail"
    assert said in judgement.reason


def test_reading_one_node_costs_the_same_in_a_small_flow_and_a_large_one():
    def sizes(case):
        attempt = Attempt(case)
        asked = [("read-node", {"id": "customer"}), ("read-flow", {"query": "Customer summary"})]
        return [
            len(compact(attempt.call(tool, **given))) for tool, given in [*asked, ("read-flow", {})]
        ]

    (*small, whole_small), (*large, whole_large) = map(
        sizes, ["specialize-summary", "specialize-summary-large"]
    )

    assert small == large
    assert whole_large > 5 * whole_small


def test_a_stale_edit_changes_nothing_and_a_retry_keeps_the_other_actors_note():
    attempt = Attempt("concurrent-edit")
    inputs = attempt.call("read-node", id="notify")["node"]["inputs"]
    wanted = update("notify", inputs=inputs | {"channel": "'#dispatch'"})

    assert edit(attempt, wanted).status == 409
    assert attempt.call("read-node", id="notify")["node"]["inputs"] == inputs
    order = {"expectedRevision": 5, "edits": wanted, "idempotencyKey": "k"}
    assert attempt.send("edit-flow", order) == attempt.send("edit-flow", order)

    assert attempt.call("read-node", id="notify")["revision"] == 6
    assert attempt.submit().verdict == "pass"


def test_a_stage_that_breaks_an_earlier_requirement_fails(lab):
    report = "{'batch': s.batch, 'count': len(kept), 'total': sum(o.total for o in kept)}"
    first = [
        {"op": "add", "id": "s", "settings": START},
        *add("found", "s", action("shop.list_orders", "shop-2", batch="s.batch")),
        *add(
            "kept", "found", formula("transform", "[o for o in found if o.status != 'cancelled']")
        ),
        *add(
            "store",
            "kept",
            action("archive.store", "archive-2", collection="'reports'", record=report),
        ),
        *add("out", "store", formula("output", report)),
    ]
    text = "f'{item.id} is {item.daysLate} days late'"
    post = action("chat.post_message", "chat-3", channel="'#late'", text=text)
    late = "[o for o in found if o.status == 'open' and o.daysLate >= 3]"
    with as_person(lab, "fulfillment-ops") as (opened, tools), served(create_app(lab)) as url:

        def verified_after(revision, edits):
            order = {"expectedRevision": revision, "edits": edits}
            tools.post("/edit-flow", json=order).raise_for_status()
            return verify_trial(lab, "latest")

        assert verified_after(1, first).verdict == "pass"
        next_stage(lab, "latest")
        broken = verified_after(
            2, add("flag", "found", post | {"forEach": late}) + update("kept", expression=late)
        )
        page = tools.get(f"{url}/trials/{opened.trial_id}").text
        mended = verified_after(3, update("kept", expression=first[3]["settings"]["expression"]))

    assert (broken.verdict, mended.verdict) == ("fail", "pass")
    assert "the archived report is wrong" in broken.reason
    assert all(word in page for word in ("<svg", "flag", "the archived report is wrong"))


def test_the_reference_does_every_stage_by_itself_and_checks_are_counted_apart(lab):
    saved = run(lab, "fulfillment-ops")

    assert (saved.verdict, saved.result.judgement.reason[:12]) == ("pass", "Stage 4 of 4")
    assert report_trial(lab, saved.header.id).runs[0].costs.tool_calls.checks == 4


names = st.sampled_from(["start", "order", "keep", "new", "len", ""])
values = st.sampled_from(["order.id", "1 +", "new", "", 7, None, [], {"a": "start"}])
kinds = st.sampled_from(["start", "action", "transform", "condition", "model", "output", "x"])
edits = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["add", "update", "replace", "remove", "connect", "disconnect"]),
        "id": names,
        "from": names,
        "to": names,
        "settings": st.fixed_dictionaries(
            {}, optional={"kind": kinds, "expression": values, "inputs": values}
        ),
    },
    optional={
        "branch": st.booleans(),
        "setting": st.sampled_from(["name", "id", "kind"]),
        "old": st.just("t"),
    },
)


@settings(max_examples=150)
@given(st.lists(st.lists(edits, min_size=1, max_size=2), max_size=5))
def test_any_edit_makes_one_valid_revision_or_changes_nothing(batches):
    attempt = Attempt(REDACTION)
    for batch in batches:
        before = attempt.state
        try:
            reply = edit(attempt, batch)
        except ValidationError:
            continue
        after = State.model_validate(json.loads(compact(attempt.state)))
        assert reply.status in (200, 400)
        assert after.flow.revision == before["flow"]["revision"] + reply.ok
        assert reply.ok or attempt.state == before
    assert attempt.submit().verdict == "fail"
