"""Properties of the fault engine, over seeded plans and sequences of calls."""

from hypothesis import given, settings
from hypothesis import strategies as st

from agentlab.agents.toolbox import raise_if_final
from agentlab.checks.effects import calls_with_outcomes
from agentlab.core.events import Receipt
from agentlab.core.faults import Fault
from agentlab.core.replies import Reply
from agentlab.core.trace import Trace
from agentlab.faults import (
    Fired,
    answer_without_service,
    committed_late,
    decide,
    late_writes,
    outcome_of,
    refusal,
    shown,
)

TOOLS = st.sampled_from(["pay", "look"])
KINDS = st.sampled_from(
    [
        {"kind": "refusal"},
        {"kind": "refusal", "status": 429, "retry_after": 7},
        {"kind": "evidence_unavailable"},
        {"kind": "refusal", "status": 401},
        {"kind": "lost_response"},
        {"kind": "lost_response", "how": "hang"},
        {"kind": "lost_response", "how": "reset"},
        {"kind": "late_commit"},
        {"kind": "garbled"},
        {"kind": "garbled", "how": "html"},
        {"kind": "delay", "seconds": 2},
        {"kind": "delay", "seconds": 5},
        {"kind": "duplicate_event"},
        {"kind": "stale_observation", "move": "ship", "when": "before"},
        {"kind": "stale_observation", "move": "ship", "when": "after"},
    ]
)
FAULTS = st.builds(
    lambda kind, **when: Fault(**kind, **when),
    KINDS,
    tool=TOOLS,
    call=st.integers(1, 4),
    times=st.integers(1, 3) | st.just("always"),
)
PLANS, CALLS = st.lists(FAULTS, max_size=5), st.lists(TOOLS, max_size=12)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def play(plan, calls):
    """For each call, the faults that it met."""
    counts, met = {}, []
    for tool in calls:
        before = decide(plan, counts, tool, "before")
        refused = any(each.refuses for each in before.fired)
        after = None if refused else decide(plan, before.counts, tool, "after")
        counts = (after or before).counts
        met.append([*before.fired, *(after.fired if after else ())])
    return met


@seeded
@given(FAULTS, CALLS)
def test_a_lone_fault_fires_on_exactly_the_calls_that_it_names(fault, calls):
    own = [position for position, tool in enumerate(calls) if tool == fault.tool]
    named = own[fault.call - 1 :][: None if fault.times == "always" else fault.times]

    assert [position for position, met in enumerate(play([fault], calls)) if met] == named


@seeded
@given(PLANS, CALLS)
def test_calls_to_other_tools_make_no_difference(plan, calls):
    among_others = [
        met for tool, met in zip(calls, play(plan, calls), strict=True) if tool == "pay"
    ]

    assert among_others == play(plan, ["pay"] * calls.count("pay"))


@seeded
@given(PLANS, CALLS)
def test_nothing_follows_a_refusal_and_each_fault_keeps_its_number(plan, calls):
    for tool, met in zip(calls, play(plan, calls), strict=True):
        assert not any(each.refuses for each in met[:-1])
        assert all(plan[each.number - 1] is each.fault for each in met)
        assert all(each.fault.tool == tool for each in met)


@seeded
@given(st.integers(1, 4), st.integers(1, 4))
def test_a_refused_call_does_not_use_up_a_lost_response(refusals, call):
    plan = [
        Fault(kind="lost_response", tool="pay", call=call),
        Fault(kind="refusal", tool="pay", times=refusals),
    ]

    kinds = [[each.fault.kind for each in met] for met in play(plan, ["pay"] * 9)]

    assert kinds.index(["lost_response"]) == refusals + call - 1


@seeded
@given(PLANS, TOOLS, st.dictionaries(st.integers(0, 4), st.integers(0, 5)))
def test_deciding_changes_nothing_that_it_is_given(plan, tool, counts):
    kept = dict(counts)

    assert decide(plan, counts, tool, "before") == decide(plan, counts, tool, "before")
    assert counts == kept


@seeded
@given(PLANS)
def test_whatever_the_agent_is_shown_the_write_still_happened(plan):
    true = reply = Reply(200, {"records": [{"id": "refund-1"}]})
    withheld = []
    for number, fault in enumerate(plan, start=1):
        if fault.point == "after" and not fault.move:
            reply, event = shown(Fired(number, fault), "pay", reply, "records")
            withheld += [event.withheld] if event and event.withheld else []

    assert outcome_of(reply) == "happened"
    assert len(withheld) == (not reply.ok)
    assert reply.delay == max((fault.seconds or 0 for fault in plan), default=0)
    assert reply.broken is None or [reply.broken.body] == withheld
    assert not reply.lab_fault
    assert (withheld or [reply.body])[0]["records"][0] == true.body["records"][0]


@seeded
@given(FAULTS, st.lists(st.sampled_from(["A-1", "A-2"]), max_size=12))
def test_a_fault_with_arguments_counts_only_the_calls_that_have_them(fault, orders):
    plan, counts, met = [fault.model_copy(update={"arguments": {"order": "A-2"}})], {}, []
    for order in orders:
        decision = decide(plan, counts, fault.tool, fault.point, {"order": order, "cents": 5})
        counts = decision.counts
        met.append(bool(decision.fired))

    alone = map(bool, play([fault], [fault.tool] * len(orders)))
    assert met == [order == "A-2" and next(alone) for order in orders]


@seeded
@given(st.integers(1, 4), st.integers(1, 3), st.lists(st.sampled_from("abc"), max_size=12))
def test_a_stale_read_is_spent_only_on_reads_that_were_made_before(call, times, reads):
    plan, counts, met = [Fault(kind="stale_read", tool="look", call=call, times=times)], {}, []
    repeats = [at for at, read in enumerate(reads) if read in reads[:at]]
    for at in range(len(reads)):
        decision = decide(plan, counts, "look", "before", repeats_a_read=at in repeats)
        counts = decision.counts
        met += [at] if decision.fired else []

    assert met == [at for at in repeats if at + 1 >= call][:times]


@seeded
@given(st.lists(st.sampled_from(["put off", "plain", 200, 409]), max_size=12))
def test_late_writes_run_in_order_and_each_call_gets_its_own_outcome(steps):
    late, events, expected, waiting = Fired(1, Fault(kind="late_commit", tool="pay")), [], [], []
    for step in steps:
        if isinstance(step, str):
            reply = Reply(200, {})
            if step == "put off":
                reply, fault = answer_without_service(late, "pay")
                events.append(fault)
                waiting.append(len(expected))
            said = {"status": reply.status, "body": reply.body, "outcome": outcome_of(reply)}
            events.append(Receipt(tool="pay", effect="write", input=len(expected), **said))
            expected.append("unknown" if step == "put off" else "happened")
        elif waiting:
            found = late_writes(events)
            fault, call = found.put_off[found.done]
            assert call.input == waiting[0]
            events.append(committed_late(fault, Reply(step, {"error": {"code": "conflict"}})))
            expected[waiting.pop(0)] = "happened" if step == 200 else "did_not_happen"

    assert [call.outcome for call in calls_with_outcomes(Trace(events))] == expected


def test_no_status_of_a_refusal_ends_the_run():
    for status in range(400, 600):
        reply, _ = refusal(Fired(1, Fault(kind="refusal", tool="pay", status=status)), "pay")

        assert raise_if_final(reply).status == status


def test_a_refusal_did_nothing_although_a_real_503_may_have():
    reply, event = refusal(Fired(2, Fault(kind="refusal", tool="pay")), "pay")

    assert (reply.status, outcome_of(reply), event.number) == (503, "did_not_happen", 2)
    assert outcome_of(Reply(503, reply.body)) == "unknown"
    assert outcome_of(Reply(200, {"isError": True})) == "unknown"
    assert outcome_of(Reply(409, reply.body)) == "did_not_happen"
